#!/bin/sh
# Runs Debian's unpacked iptables under the name that this file was linked as.
lib=$(echo /run/tools/debian/usr/lib/*-linux-gnu)
LD_LIBRARY_PATH=$lib XTABLES_LIBDIR=$lib/xtables exec /run/tools/debian/usr/sbin/xtables-nft-multi "${0##*/}" "$@"

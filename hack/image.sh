#!/usr/bin/env bash
# Builds the image without a Docker engine.
#
#   hack/image.sh OUT.tar [ARCHITECTURE...]     the default is this machine's
source "$(dirname "$0")/lib.sh"
out=$1 architectures=${*:2}

rootfs=$(mktemp -d)
trap 'rm -rf "$rootfs"' EXIT
folders=()
for architecture in ${architectures:-$(go env GOARCH)}; do
  say "Building $IMAGE:$VERSION for $architecture (a few minutes the first time)"
  GOARCH=$architecture "$ROOT/hack/rootfs.sh" "$rootfs/$architecture"
  folders+=("$architecture=$rootfs/$architecture")
done
pack "$IMAGE:$VERSION" /tidewire "$out" -serves "${folders[@]}"

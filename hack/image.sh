#!/usr/bin/env bash
# Builds the image without a Docker engine.
#
#   hack/image.sh OUT.tar
source "$(dirname "$0")/lib.sh"

rootfs=$(mktemp -d)
trap 'rm -rf "$rootfs"' EXIT
say "Building $IMAGE:$VERSION (a few minutes the first time)"
"$ROOT/hack/rootfs.sh" "$rootfs"
pack "$IMAGE:$VERSION" /tidewire "$1" "$(go env GOARCH)=$rootfs"

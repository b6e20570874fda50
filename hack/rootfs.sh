#!/usr/bin/env bash
# Writes the image's files to DIR. The Dockerfile and the Docker-free build both get them here.
#
#   hack/rootfs.sh DIR
source "$(dirname "$0")/lib.sh"
dir=$(realpath -m "$1")
cd "$ROOT"

mkdir -p "$dir/etc/ssl/certs"
GOOS=linux static_build -o "$dir/" ./cmd/tidewire ./cmd/tidewire-operator
GOOS='' GOARCH='' CGO_ENABLED=0 go run -trimpath ./hack/cacerts >"$dir/etc/ssl/certs/ca-certificates.crt"

#!/usr/bin/env bash
# Packs a folder as a one-layer image, in an OCI archive that also has Docker's manifest.json.
#
#   hack/pack.sh DIR ENTRYPOINT NAME:TAG OUT.tar
source "$(dirname "$0")/lib.sh"
dir=$1 entrypoint=$2 name=$3 out=$4

layout=$(mktemp -d)
trap 'rm -rf "$layout"' EXIT
mkdir -p "$layout/blobs/sha256"

archive() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=go=u,go-w --directory "$@"; }

# store < CONTENT: prints its digest.
store() {
  local digest
  digest=$(tee "$layout/new" | sha256sum | cut -d' ' -f1)
  mv "$layout/new" "$layout/blobs/sha256/$digest"
  echo "$digest"
}

# describe TYPE DIGEST
describe() {
  echo "\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$2\", \"size\": $(wc -c <"$layout/blobs/sha256/$2")"
}

layer=$(archive "$dir" . | store)
config=$(
  store <<EOF
{"os": "linux", "architecture": "$(go env GOARCH)",
 "config": {"User": "65532:65532", "Entrypoint": ["$entrypoint"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}}
EOF
)
manifest=$(
  store <<EOF
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(describe config.v1+json "$config")},
 "layers": [{$(describe layer.v1.tar "$layer")}]}
EOF
)
cat >"$layout/index.json" <<EOF
{"schemaVersion": 2, "manifests": [{$(describe manifest.v1+json "$manifest"),
 "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "${name##*:}"}}]}
EOF
echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
echo "[{\"Config\": \"blobs/sha256/$config\", \"RepoTags\": [\"$name\"], \"Layers\": [\"blobs/sha256/$layer\"]}]" >"$layout/manifest.json"
archive "$layout" oci-layout index.json manifest.json blobs >"$out"

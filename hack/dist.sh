#!/usr/bin/env bash
# Writes everything that ships to dist/, stamped with VERSION and naming IMAGE.
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
use_cluster
dist=${DIST:-$ROOT/dist}
platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}

hack/tools.sh kubernetes sbom
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"
rm -f "$dist"/{tidewire-*,install.yaml,SHA256SUMS}

architectures=()
for platform in $platforms; do
  [[ $platform != linux/* ]] || architectures+=("${platform#*/}")
done
hack/image.sh "$dist/tidewire-image.tar" "${architectures[@]}"

# Every architecture links the same modules, so one list serves for all.
say "Listing what the image holds"
hack/rootfs.sh "$work/rootfs"
SYFT_CHECK_FOR_APP_UPDATE=false "$TOOLS/sbom/bin/syft" scan "dir:$work/rootfs" --quiet --source-name tidewire --source-version "$VERSION" \
  --output "spdx-json=$dist/tidewire-$VERSION.spdx.json"

say "Packaging the chart and install.yaml"
cp -r charts/tidewire "$work"
sed -i "s|repository: localhost/tidewire|repository: $IMAGE|" "$work/tidewire/values.yaml"
helm package "$work/tidewire" --version "$VERSION" --app-version "$VERSION" --destination "$dist" >/dev/null
{
  cat config/default/namespace.yaml
  helm template tidewire "$dist/tidewire-$VERSION.tgz" --namespace tidewire-system
} >"$dist/install.yaml"

for platform in $platforms; do
  say "Building tidewire for $platform"
  GOOS=${platform%/*} GOARCH=${platform#*/} static_build -o "$dist/tidewire-$VERSION-${platform/\//-}" ./cmd/tidewire
done

cd "$dist"
sha256sum tidewire-* install.yaml >SHA256SUMS
ls -1

# Publishes what `make dist` writes, when a tag such as v0.2.0 is pushed.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
          cache: false
      - uses: mamba-org/setup-micromamba@v2

      - name: Name the release
        run: |
          version=$(<VERSION)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the file VERSION says $version"
            exit 1
          fi
          # A registry takes only lower case.
          {
            echo "VERSION=$version"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"

      - name: Build
        run: make dist

      - name: Publish the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          skopeo copy --all oci-archive:dist/tidewire-image.tar "docker://$IMAGE:$VERSION"
          .tools/kubernetes/bin/helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          .tools/kubernetes/bin/helm push "dist/tidewire-$VERSION.tgz" "$CHARTS"

      - name: Publish the files, with this version's part of the changelog
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="$VERSION" '/^## / { inside = ($2 == version); next } inside' CHANGELOG.md >"$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --title "Tidewire $VERSION" \
            --notes-file "$RUNNER_TEMP/notes.md"

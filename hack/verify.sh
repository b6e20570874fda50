#!/usr/bin/env bash
# Fails if go.mod is untidy, or if generating changes any file.
source "$(dirname "$0")/lib.sh"
cd "$ROOT"

checksums() { git ls-files -z --cached --others --exclude-standard | xargs -0 sha256sum 2>&1 | sort -k2 || true; }

go mod tidy -diff || die "go.mod is untidy: run go mod tidy"
before=$(checksums)
hack/generate.sh
diff <(echo "$before") <(checksums) || die "these generated files were out of date: commit their new contents"

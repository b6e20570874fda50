# shellcheck shell=bash disable=SC2034
# Sourced by every script in hack/.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=$(realpath -m "$ROOT/.tools")
VERSION=${VERSION:-$(<"$ROOT/VERSION")}

say() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# need COMMAND HOW_TO_GET_IT
need() { command -v "$1" >/dev/null || die "$1 is missing: $2"; }

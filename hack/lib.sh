# shellcheck shell=bash disable=SC2034
# Sourced by every script in hack/.
set -euo pipefail
# PostgreSQL and the image's programs run as other users.
umask 022

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=$(realpath -m "$ROOT/.tools")
VERSION=${VERSION:-$(<"$ROOT/VERSION")}
IMAGE=${IMAGE:-localhost/tidewire}

say() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# need COMMAND HOW_TO_GET_IT
need() { command -v "$1" >/dev/null || die "$1 is missing: $2"; }

# Everything that ships or is linted is compiled with the same flags, so that it is compiled once.
static_build() {
  CGO_ENABLED=0 go build -trimpath -buildvcs=false \
    -ldflags "-s -w -X github.com/tidewire/tidewire/internal/status.Version=$VERSION" "$@"
}

# pack NAME:TAG ENTRYPOINT OUT.tar [-serves] ARCHITECTURE=DIR...
pack() { CGO_ENABLED=0 go -C "$ROOT" run -trimpath ./hack/pack -name "$1" -entrypoint "$2" -o "$(realpath -m "$3")" "${@:4}"; }

export CLUSTER=${CLUSTER:-test}
STATE=$ROOT/.run/$CLUSTER
# Inside the node, .tools and the state are mounted at short paths that every user can enter.
NODE_PATH=/run/node/bin:/run/tools/kubernetes/bin:/run/tools/node/bin:/run/tools/debian/usr/bin:/run/tools/postgres-18/bin:/usr/sbin:/usr/bin:/sbin:/bin

# Points kubectl and helm at the local cluster, never at the user's current context.
use_cluster() { export KUBECONFIG=$STATE/kubeconfig PATH=$TOOLS/kubernetes/bin:$PATH; }

# The API server refuses owner references to a kind until it has seen that kind, and looks only every 30 s. It first looks
# when the operator's pod is made, so a CRD that comes before the chart saves that wait. Helm then needs --take-ownership.
install_crd() {
  kubectl apply --server-side --field-manager=helm --filename "$ROOT/charts/tidewire/files/crd.yaml" >/dev/null
}

#!/usr/bin/env bash
# Runs Ginkgo with the variables that test/e2e reads. CONTRIBUTING.md describes them.
#
#   hack/e2e.sh GINKGO_COMMAND...
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
hack/tools.sh kubernetes npm prometheus

if [[ ${E2E_KUBECONFIG:-} ]]; then
  [[ ${E2E_IMAGE:-} == *:* ]] || die "set E2E_IMAGE to a NAME:TAG that the cluster can pull"
  [[ ${E2E_DATABASE_URL:-} ]] || die "set E2E_DATABASE_URL to postgres://postgres:PASSWORD@HOST:PORT, a server that pods can reach"
  E2E_KUBECONFIG=$(realpath "$E2E_KUBECONFIG")
  exec "$@" --label-filter="${LABELS:+($LABELS) && }"'!node' ./test/e2e
fi

use_cluster
hack/tools.sh browser demo gateway-api sbom keda enforcer traefik
# The node's network has no way out, so nothing can be fetched later.
go mod download
images=$ROOT/.run/$CLUSTER-images
mkdir -p "$images"
hack/image.sh "$images/current.tar" && VERSION=$VERSION-next hack/image.sh "$images/next.tar" &
building=$!

# A cluster that was already running is left running.
if ! hack/cluster.sh status 2>/dev/null; then
  trap 'hack/cluster.sh down' EXIT
  hack/cluster.sh up
fi
install_crd
wait "$building"
hack/cluster.sh load "$images/current.tar"
hack/cluster.sh load "$images/next.tar"
rm -r "$images"
# The tag is the same, so an operator from an earlier run would go on with the old code.
kubectl --namespace tidewire-system delete pods --all >/dev/null

hack/cluster.sh exec env E2E_LOCAL=1 E2E_KUBECONFIG="$STATE/kubeconfig" E2E_DATABASE_URL="$(<"$STATE/database-url")" \
  E2E_IMAGE="$IMAGE:$VERSION" E2E_NEXT_IMAGE="$IMAGE:$VERSION-next" "$@" ${LABELS:+"--label-filter=$LABELS"} ./test/e2e

#!/usr/bin/env bash
# Runs Tidewire on a local cluster, with the app in hack/demo, until it is interrupted.
export CLUSTER=demo
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
use_cluster

! hack/cluster.sh status 2>/dev/null || die "the demo is already running; if its terminal is gone: CLUSTER=demo hack/cluster.sh down"
hack/tools.sh demo
build=$ROOT/.run/demo-build
mkdir -p "$build"
hack/image.sh "$build/image.tar"
static_build -o "$build/demo" ./hack/demo
npm --prefix hack/demo run --silent build -- --outdir="$build/page"

stop() {
  trap '' INT TERM HUP PIPE
  say "Stopping" || true
  [[ -z ${app:-} ]] || kill "$app" 2>/dev/null || true
  hack/cluster.sh down
}
trap stop EXIT
trap 'exit 0' INT TERM HUP
EXPOSE="3000 3001" hack/cluster.sh up
install_crd
hack/cluster.sh load "$build/image.tar"

say "Installing the operator"
helm install tidewire charts/tidewire --namespace tidewire-system --create-namespace --take-ownership --wait \
  --set-string "image.repository=$IMAGE,image.tag=$VERSION" >/dev/null

say "Applying hack/demo/realtimecluster.yaml"
kubectl label namespace default pod-security.kubernetes.io/enforce=restricted >/dev/null
kubectl create secret generic chat-db --from-file=uri="$STATE/database-url"
kubectl apply --filename hack/demo/realtimecluster.yaml
kubectl wait --for=condition=Ready realtimecluster/chat --timeout=5m
kubectl get realtimecluster/chat

page=http://127.0.0.1:$(<"$STATE/port/3000")
console=http://127.0.0.1:$(<"$STATE/port/3001")
DATABASE_URL=$(<"$STATE/database-url") \
  hack/cluster.sh exec "$build/demo" --page "$build/page" --console-url "$console" &>"$STATE/log/demo.log" &
app=$!
until (exec 3<>"/dev/tcp/127.0.0.1/${page##*:}" && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && read -r <&3) 2>/dev/null; do
  kill -0 "$app" 2>/dev/null || die "the demo app did not start: $(<"$STATE/log/demo.log")"
  sleep 0.2
done

cat <<EOF

  Page:     $page
  Console:  $console

  In another shell:

    export KUBECONFIG=${STATE@Q}/kubeconfig PATH=${TOOLS@Q}/kubernetes/bin:"\$PATH"
    kubectl get realtimeclusters,pods
    kubectl rollout restart deployment/chat

  Ctrl-C stops everything.
EOF
wait "$app"

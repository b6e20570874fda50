# shellcheck shell=bash
# What runs on the node. The working folder is the cluster's state.

NODE_IP=10.244.0.1
SERVICE_RANGE=10.96.0.0/16
AS_NOBODY=(setpriv --reuid 65534 --regid 65534 --clear-groups)

# run NAME COMMAND...
declare -A pids
run() {
  "${@:2}" &>"log/$1.log" &
  pids[$1]=$!
}

# await NAME COMMAND...: retries COMMAND while NAME runs.
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    [[ -d /proc/${pids[$1]} && $SECONDS -lt $deadline ]] || die "$1 is not ready: $(tail -n 10 "log/$1.log")"
    sleep 0.3
  done
}

# expose NAME [PORT]: forwards a free port of the host's to PORT, or to the same number.
expose() {
  mkdir -p port
  run "expose-$1" /run/node/bin/expose /run/host-net "port/$1" "${@:2}"
  await "expose-$1" test -s "port/$1"
}

# kubeconfig FILE USER GROUP
kubeconfig() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >>tokens.csv
  cat >"$1" <<EOF
apiVersion: v1
kind: Config
current-context: tidewire
contexts: [{name: tidewire, context: {cluster: tidewire, user: tidewire}}]
users: [{name: tidewire, user: {token: "$token"}}]
clusters:
  - name: tidewire
    cluster:
      server: https://127.0.0.1:$(<port/api)
      certificate-authority-data: $(base64 --wrap=0 api.crt)
EOF
}

create_credentials() (
  umask 077
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=tidewire -keyout api.key -out api.crt \
    -addext "subjectAltName=IP:127.0.0.1,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  kubeconfig kubeconfig admin system:masters
  kubeconfig controllers.conf system:kube-controller-manager node
  kubeconfig scheduler.conf system:kube-scheduler node
  kubeconfig proxy.conf system:kube-proxy node
  kubeconfig kubelet.conf system:node:node system:nodes
  echo "postgres://postgres:$(openssl rand -hex 16)@$NODE_IP:5432/postgres?sslmode=disable" >database-url
)

postgres_server() {
  install -d -o 65534 /var/lib/postgres
  cd /var/lib/postgres || exit
  sed -E 's|.*:(\w+)@.*|\1|' /run/node/database-url >password
  "${AS_NOBODY[@]}" initdb --pgdata data --username postgres --pwfile password --auth scram-sha-256 --encoding UTF8 --no-locale --no-sync
  rm password
  echo "host all all $NODE_IP/24 scram-sha-256" >>data/pg_hba.conf
  exec "${AS_NOBODY[@]}" postgres -D data -h '*' -k '' -c fsync=off -c max_connections=300
}

start_control_plane() {
  run etcd etcd --data-dir /var/lib/etcd --unsafe-no-fsync
  # The same port inside and outside, so that one kubeconfig works in both places.
  run apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" --secure-port "$(<port/api)" \
    --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode Node,RBAC \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --service-cluster-ip-range "$SERVICE_RANGE" \
    --kubelet-preferred-address-types Hostname --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --feature-gates WatchList=false,SizeBasedListCostEstimate=false # both need a newer etcd
  await apiserver kubectl get --raw /readyz
  run controllers kube-controller-manager --kubeconfig controllers.conf --leader-elect=false --secure-port 0 \
    --use-service-account-credentials --service-account-private-key-file accounts.key --root-ca-file api.crt \
    --flex-volume-plugin-dir /var/lib/flex
  run scheduler kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0
}

schedulable() { [[ $(kubectl get node node -o 'jsonpath={.metadata.name}{.spec.taints}') == node ]]; }

start_node() {
  await containerd ctr --namespace k8s.io images import pause.tar
  run kubelet kubelet --config /run/config/kubelet.yaml --kubeconfig kubelet.conf --node-ip "$NODE_IP" --max-open-files "$(ulimit -Hn)"
  await kubelet kubectl get node node
  # At 0, the conntrack flags leave the machine's settings alone.
  # If it waited for CPU behind the pods, Services would lead to pods that have gone.
  run proxy nice -n -15 kube-proxy --kubeconfig proxy.conf --proxy-mode iptables --cluster-cidr 10.244.0.0/24 --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  run coredns coredns -conf /run/config/Corefile
  await kubelet schedulable
  await controllers kubectl get serviceaccount default
}

start_services() {
  local port
  expose api
  for port in $EXPOSE; do expose "$port" "$port"; done
  create_credentials
  run postgres postgres_server
  run containerd containerd --config /run/config/containerd.toml
  start_control_plane
  start_node
  await postgres pg_isready --host "$NODE_IP"
}

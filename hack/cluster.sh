#!/usr/bin/env bash
# A single-node Kubernetes and a PostgreSQL, with no Docker, in Linux namespaces of their own.
#
#   hack/cluster.sh up | down | status
#   hack/cluster.sh load IMAGE.tar     import an image
#   hack/cluster.sh exec COMMAND...    run on the node's network, where pod and Service addresses work
#   hack/cluster.sh kill CONTAINER_ID  SIGKILL a container
#   hack/cluster.sh iptables ARG...    change the node's own packet filter
#
# CLUSTER names the cluster (default: test). Its kubeconfig and logs are in .run/$CLUSTER.
# Each port in EXPOSE is forwarded from a free one on 127.0.0.1, named in .run/$CLUSTER/port/PORT.
source "$(dirname "$0")/lib.sh"
source "$ROOT/hack/node/cgroups.sh"
export CALLER_UID=${CALLER_UID:-$EUID} CALLER_GID=${CALLER_GID:-$(id -g)} # the caller's, also after sudo

# The node's first process, if it runs. A process id alone could have been reused.
node_pid() {
  local pid
  pid=$(cat "$STATE/pid" 2>/dev/null) && grep -qsaF "$STATE" "/proc/$pid/cmdline" && echo "$pid"
}

enter() { nsenter --target "$(node_pid)" --all env -i PATH="$NODE_PATH" "$@"; }

prepare() {
  [[ $(uname) == Linux ]] || die "the local cluster needs Linux; the README shows how to use a cluster of your own"
  "$ROOT/hack/tools.sh" kubernetes node postgres-18
  mkdir -p "$STATE/bin"
  (cd "$ROOT" && static_build -o "$STATE/bin/" ./hack/expose ./hack/get ./hack/pause)
  mkdir "$STATE/pause"
  mv "$STATE/bin/pause" "$STATE/pause"
  pack localhost/pause:1 /pause "$STATE/pause.tar" "$(go env GOARCH)=$STATE/pause"
}

start() {
  cgroups_create "tidewire-$$" >"$STATE/cgroups"
  mkdir "$STATE/log"
  env -i PATH="$PATH:/usr/sbin:/sbin" VERSION="$VERSION" EXPOSE="${EXPOSE:-}" \
    setsid unshare --net --mount --pid --uts --ipc --fork --kill-child \
    "$ROOT/hack/node/init.sh" "$STATE" </dev/null &>"$STATE/log/node.log" 3</proc/self/ns/net &
  until [[ -e $STATE/ready ]]; do
    kill -0 $! 2>/dev/null || die "the cluster did not start: $(tail -n 20 "$STATE/log/node.log")"
    sleep 0.2
  done
  chown "$CALLER_UID" "$STATE"/{kubeconfig,database-url}
}

# The kernel ends a PID namespace's processes with its first one, and then drops its mounts and network.
stop() {
  local pid
  if pid=$(node_pid); then
    kill -KILL "$pid"
    while [[ -e /proc/$pid/ns/net ]]; do sleep 0.1; done
  fi
  [[ ! -f $STATE/cgroups ]] || cgroups_remove <"$STATE/cgroups"
  find "$STATE" -mindepth 1 -maxdepth 1 ! -name log -exec rm -rf {} +
  chown -R "$CALLER_UID:$CALLER_GID" "$STATE"
}

# as_root STEP...: only the steps that need it run as root, so that builds and caches stay the user's.
as_root() {
  ((EUID != 0)) || { "$@"; return; }
  need sudo "the local cluster creates namespaces and cgroups, which takes root"
  sudo --preserve-env env PATH="$PATH" HOME="$HOME" "$0" as-root "$@"
}

reset() {
  stop
  rm -rf "$STATE/log"
}

on_network() {
  exec nsenter --target "$(node_pid)" --net --setuid "$CALLER_UID" --setgid "$CALLER_GID" \
    env KUBECONFIG="$STATE/kubeconfig" "$@"
}

running() { node_pid >/dev/null || die "the cluster '$CLUSTER' is not running: hack/cluster.sh up starts it"; }

case ${1:-} in
up)
  ! node_pid >/dev/null || die "the cluster '$CLUSTER' is already running: CLUSTER=$CLUSTER hack/cluster.sh down stops it"
  mkdir -p "$STATE"
  as_root reset
  prepare
  say "Starting Kubernetes and PostgreSQL"
  trap 'as_root stop' EXIT
  as_root start
  trap - EXIT
  ;;
down) [[ ! -d $STATE ]] || as_root stop ;;
status) running ;;
load) running && as_root enter ctr --namespace k8s.io images import - <"$2" >/dev/null ;;
exec) running && as_root on_network "${@:2}" ;;
kill) running && as_root enter ctr --namespace k8s.io tasks kill --signal KILL "$2" ;;
iptables) running && as_root enter iptables "${@:2}" ;;
as-root) "${@:2}" ;;
*) die "usage: $0 up | down | status | load IMAGE.tar | exec COMMAND... | kill CONTAINER_ID | iptables ARG..." ;;
esac

#!/usr/bin/env bash
# The node's first process, started by cluster.sh with the host's network namespace open as descriptor 3.
source "$(dirname "$0")/../lib.sh"
source "$ROOT/hack/node/cgroups.sh"
source "$ROOT/hack/node/services.sh"
STATE=$1
(($$ == 1)) || die "run hack/cluster.sh up instead"

if [[ ! -f $STATE/pid ]]; then
  # /proc is still the host's, so this is the id that the host knows.
  read -r pid _ </proc/self/stat
  echo "$pid" >"$STATE/pid"
  cgroups_join <"$STATE/cgroups"
  exec unshare --cgroup "$0" "$STATE"
fi

isolate_files() {
  exec 4<"$STATE" 5<"$TOOLS" 6<"$ROOT/hack/node"
  mount -t proc proc /proc
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir /run/{node,tools,config}
  touch /run/host-net
  mount --no-canonicalize --bind /proc/1/fd/3 /run/host-net
  mount --no-canonicalize --bind /proc/1/fd/4 /run/node
  mount --no-canonicalize --bind /proc/1/fd/5 /run/tools
  mount --no-canonicalize --bind /proc/1/fd/6 /run/config
  exec 3<&- 4<&- 5<&- 6<&-
  cd /run/node
  mkdir -p var/lib log/node
  mount --bind var/lib /var/lib
  mount --bind log/node /var/log
  echo "127.0.0.1 localhost node" >hosts
  mount --bind hosts /etc/hosts
  cgroups_mount
}

# PostgreSQL runs as nobody and finds its files by their full path, so a closed folder on the way is covered by an open one.
open_tools() {
  local dir=$TOOLS
  until "${AS_NOBODY[@]}" test -e "$dir"; do dir=$(dirname "$dir"); done
  "${AS_NOBODY[@]}" test -x "$dir" || mount -t tmpfs -o mode=755 tmpfs "$dir"
  mkdir -p "$TOOLS"
  mount --bind /run/tools "$TOOLS"
}

# Only /proc/sys/net belongs to a namespace. The rest turns read-only, with stand-ins for what the kubelet insists on.
isolate_sysctls() {
  local dir setting
  for dir in /proc/sys/*; do
    [[ $dir == /proc/sys/net ]] || mount -o bind,ro "$dir" "$dir"
  done
  mkdir sysctl
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"sysctl/${setting##*/}"
    mount -o bind,ro "sysctl/${setting##*/}" "/proc/sys/${setting%=*}"
  done
}

create_network() {
  ip link set lo up
  # Without an address of its own, a bridge borrows a pod's, and changes it when that pod goes.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/24" dev cni0
  ip link set cni0 up
  ip route add "$SERVICE_RANGE" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  [[ -d /proc/sys/net/bridge ]] || die "Services need the br_netfilter module: sudo modprobe br_netfilter"
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
  for name in ip{,6}tables{,-save,-restore}; do ln -s /run/config/iptables.sh "bin/$name"; done
}

hostname node
isolate_files
open_tools
isolate_sysctls
mount --make-rshared /
export PATH=$NODE_PATH HOME=/run/node KUBECONFIG=/run/node/kubeconfig
create_network
start_services
touch ready

# As the first process, bash reaps orphans while it waits.
sleep infinity &
wait $!

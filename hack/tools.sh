#!/usr/bin/env bash
# Installs the programs that the demo and the tests run, pinned, into .tools.
#
#   hack/tools.sh GROUP...
#
#   postgres     PostgreSQL 15 and 18 (or one: postgres-15, postgres-18)
#   mysql        MySQL 8.4 and MariaDB 10.11
#   kubernetes   the control plane, kubectl and Helm
#   node         what the local cluster needs beyond that to run pods
#   gateway-api  HTTPRoute's CRD, to check the sample against
#   keda         ScaledObject's CRD, likewise
#   enforcer     kube-network-policies, to enforce NetworkPolicies in the local cluster
#   traefik      Traefik, to put in front of relays
#   prometheus   Prometheus and promtool, to check the alerts and the dashboard
#   lint         golangci-lint and ShellCheck
#   actionlint   actionlint, for the workflows
#   sbom         Syft, which lists what the image holds
#   caddy        Caddy, to run the route in the manual
#   npm          the JavaScript clients and examples, into their own node_modules, and the Node.js that AdonisJS needs
#   demo         the demo page's JavaScript, likewise
#   js           ESLint, TypeScript and esbuild, into hack/js/node_modules
#   browser      Chromium, system-wide
#   peers        nginx, PgBouncer, sqlite3, Action Cable and Puma, system-wide
#   all          every group but enforcer, which is compiled, and so is best left until Tidewire's libraries are
source "$(dirname "$0")/lib.sh"

# once DIR PINS COMMAND...: runs COMMAND unless it has already filled DIR for these PINS.
once() {
  local stamp=$1/.installed pins=$2
  [[ -f $stamp && $(<"$stamp") == "$pins" ]] && return
  say "Installing ${1#"$ROOT"/}"
  rm -rf "$1"
  "${@:3}"
  echo "$pins" >"$stamp"
}

# conda NAME PACKAGE=VERSION...
conda() { once "$TOOLS/$1" "${*:2}" conda_create "$TOOLS/$1" "${@:2}"; }

conda_create() {
  need micromamba "see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  MAMBA_ROOT_PREFIX=$TOOLS/mamba micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >&2
}

# unpack_debs DIR PACKAGE...: unpacks, since installing containerd would start it as a service.
# Debian serves one version of each package per release, so the release is the pin.
unpack_debs() {
  need apt-get "${*:2} must come from Debian or Ubuntu; CONTRIBUTING.md shows how to use a cluster of your own"
  local apt=(apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$1"/{lists/partial,cache}
  "${apt[@]}" update
  (cd "$1/cache" && "${apt[@]}" download "${@:2}")
  for deb in "$1"/cache/*.deb; do dpkg --extract "$deb" "$1"; done
  rm -rf "$1"/{lists,cache}
}

# copy_from_module MODULE@VERSION PATH DIR
copy_from_module() {
  (cd / && go mod download "$1")
  mkdir "$3"
  cp --no-preserve=mode "$(go env GOMODCACHE)/$1/$2" "$3"
}

# build_from_module PACKAGE@VERSION FILE: builds with this module's versions of the libraries that both use, which are compiled already.
build_from_module() {
  local dir=${2%/*}
  mkdir "$dir"
  cp "$ROOT"/go.{mod,sum} "$dir"
  (cd "$dir" && go get "$1" && static_build -o "$2" "${1%@*}")
}

# system PACKAGE CHECK...: notes PACKAGE as missing unless CHECK succeeds.
missing=()
system() { PATH=$PATH:/usr/sbin "${@:2}" &>/dev/null || missing+=("$1"); }

install_missing() {
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    die "missing: ${missing[*]}. On Debian: sudo apt-get install --no-install-recommends ${missing[*]}"
  fi
  say "Installing ${missing[*]} from Debian"
  local apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
  "${apt[@]}" update
  DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >"$TOOLS/apt.log"
}

# npm_packages DIR...
npm_packages() {
  need npm "install Node.js 20 or later, from https://nodejs.org"
  for dir; do
    [[ -f $dir/package-lock.json ]] || continue
    once "$dir/node_modules" "$(sha256sum <"$dir/package-lock.json")" npm ci --prefix "$dir" --no-audit --no-fund --loglevel=error
  done
}

group() {
  local each
  case $1 in
  all)
    for each in postgres mysql kubernetes node gateway-api keda traefik prometheus lint actionlint sbom caddy npm demo js browser peers; do
      group "$each"
    done
    ;;
  postgres)
    group postgres-15
    group postgres-18
    ;;
  postgres-15) conda "$1" postgresql=15.18 ;;
  postgres-18) conda "$1" postgresql=18.6 ;;
  mysql)
    conda "$1" mysql-server=8.4.2
    local debs=(mariadb-server-core libaio1 libnuma1 liburing2)
    once "$TOOLS/mariadb" "${debs[*]}" unpack_debs "$TOOLS/mariadb" "${debs[@]}"
    ;;
  kubernetes) conda "$1" kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0 ;;
  node)
    conda "$1" kubernetes-node=1.34.3 runc=1.4.1 cni-plugins=1.3.0 coredns=1.8.4
    local debs=(containerd iptables libip4tc2 libip6tc2 libxtables12 libnftnl11 libmnl0 libnetfilter-conntrack3 libnfnetlink0)
    once "$TOOLS/debian" "${debs[*]}" unpack_debs "$TOOLS/debian" "${debs[@]}"
    system iproute2 command -v ip
    system openssl command -v openssl
    ;;
  gateway-api)
    local module=sigs.k8s.io/gateway-api@v1.4.1
    once "$TOOLS/$1" $module copy_from_module $module config/crd/standard/gateway.networking.k8s.io_httproutes.yaml "$TOOLS/$1"
    ;;
  keda)
    local module=github.com/kedacore/keda/v2@v2.18.3
    once "$TOOLS/$1" $module copy_from_module $module config/crd/bases/keda.sh_scaledobjects.yaml "$TOOLS/$1"
    ;;
  enforcer)
    local package=sigs.k8s.io/kube-network-policies/cmd@v0.8.0
    once "$TOOLS/$1" $package build_from_module $package "$TOOLS/$1/kube-network-policies"
    ;;
  traefik) conda "$1" traefik=3.7.1 ;;
  prometheus) once "$TOOLS/$1" "$1" unpack_debs "$TOOLS/$1" "$1" ;; # conda-forge's has no promtool
  lint) conda "$1" golangci-lint=2.12.2 shellcheck=0.11.0 ;;
  actionlint) conda "$1" actionlint=1.7.12 ;;
  sbom) conda "$1" syft=1.44.0 ;;
  caddy) conda "$1" caddy=2.11.2 ;;
  npm)
    conda nodejs nodejs=24.16.0
    npm_packages "$ROOT"/{test/clients,examples/*}
    ;;
  demo) npm_packages "$ROOT/hack/demo" ;;
  js) npm_packages "$ROOT/hack/js" ;;
  browser) system chromium command -v chromium ;;
  peers)
    system nginx command -v nginx
    system pgbouncer command -v pgbouncer
    system sqlite3 command -v sqlite3
    system puma command -v puma
    system ruby-actioncable ruby -e 'gem "actioncable"'
    ;;
  *) die "unknown group '$1'; the top of $0 lists them" ;;
  esac
}

(($#)) || die "usage: $0 GROUP..."
need flock "install util-linux"
mkdir -p "$TOOLS"
exec 9>"$TOOLS/lock"
flock 9
for name; do group "$name"; done
install_missing

#!/usr/bin/env bash
# Runs Ginkgo on every package whose tests need no cluster. Many specs wait, so JOBS suites run side by side.
# On two cores, a third suite only starves the others.
# LABELS may hold a filter of Ginkgo labels. If REPORTS names a folder, each run leaves a JSON report there.
#
#   hack/test.sh GINKGO_COMMAND...
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
ginkgo=("$@")

# Each of these has a run of its own, the longest first. All other packages share one.
long=(test/relay/store test/relay/stores test/relay/rails test/relay/browser controllers test/relay/delivery
  test/relay/transmit test/relay/access test/relay/admin test/relay/limits)
packages=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.Dir}}{{end}}' ./... | xargs -d '\n' realpath --relative-to=.)
mapfile -t short < <(grep -vxFf <(printf '%s\n' test/e2e "${long[@]}") <<<"$packages")
# Specs with this label need the machine's whole CPU, so they come afterwards.
mapfile -t alone < <(git grep --untracked --files-with-matches 'Label("alone")' -- '*_test.go' | xargs dirname | sort -u)

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# run NAME LABEL_FILTER PACKAGE...: prints the output only at the end, so that runs do not interleave.
run() {
  local name=$1 filter=$2 started=$SECONDS outcome=passed reports=()
  shift 2
  [[ ! ${REPORTS:-} ]] || reports=(--output-dir="$REPORTS" --json-report="$name.json")
  "${ginkgo[@]}" --label-filter="${LABELS:+($LABELS) && }$filter" "${reports[@]}" "${@/#/./}" &>"$logs/$name" || outcome=failed
  [[ $outcome == passed ]] || echo "$name" >>"$logs/failed"
  echo "==> $name $outcome in $((SECONDS - started)) s" >>"$logs/$name"
  flock "$logs" cat "$logs/$name"
}

# queue NAME PACKAGE...
queue() {
  while (($(jobs -pr | wc -l) >= ${JOBS:-2})); do sleep 0.5; done
  run "$1" '!alone' "${@:2}" &
}

# Otherwise the first runs would each compile these.
go build -race ./cmd/tidewire ./test/support/...
queue short "${short[@]}"
for package in "${long[@]}"; do queue "${package##*/}" "$package"; done
wait
run alone alone "${alone[@]}"
[[ ! -e $logs/failed ]] || die "these runs failed: $(xargs <"$logs/failed")"

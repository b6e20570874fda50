#!/usr/bin/env bash
# Runs each fuzz target for FUZZTIME. Go fuzzes only one at a time, so they take turns.
source "$(dirname "$0")/lib.sh"
cd "$ROOT"

git grep --untracked --only-matching --extended-regexp '^func Fuzz\w+' -- '*_test.go' | while IFS=: read -r file declaration; do
  target=${declaration#func } package=./$(dirname "$file")
  say "Fuzzing $target in $package"
  go test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZTIME:-10s}"
done

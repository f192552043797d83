#!/usr/bin/env bash
# Runs go test with the given arguments, then says which tests were left out
# because this machine lacks something (see testbed.Missing).
set -euo pipefail

# A caller that makes several runs names one file, and so gets one list at the end.
if [[ -z ${K3S_BUDGET_LEFT_OUT:-} ]]; then
  K3S_BUDGET_LEFT_OUT=$(mktemp)
  export K3S_BUDGET_LEFT_OUT
  trap 'rm -f "$K3S_BUDGET_LEFT_OUT"' EXIT
fi

# No cached results: Go cannot see changes in the programs that tests start.
status=0
go test -count=1 "$@" || status=$?

if [[ -s $K3S_BUDGET_LEFT_OUT ]]; then
  printf '\nLeft out on this machine:\n'
  sort "$K3S_BUDGET_LEFT_OUT" | uniq -c
fi
exit "$status"

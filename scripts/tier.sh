#!/usr/bin/env bash
# Runs one of the two tiers of tests, which together hold each test once.
#
#   tier.sh full ARG...   the tests that have the line testbed.Full(t)
#   tier.sh main ARG...   all the others
#
# The arguments go to go test.
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1:-} in
full) select=-run ;;
main) select=-skip ;;
*) echo "usage: tier.sh main|full [ARG...]" >&2; exit 2 ;;
esac
shift

# shellcheck disable=SC2016 # the dollars are awk's
marked=$(find . -name '*_test.go' -exec awk '
  /^func / { name = $2; sub(/\(.*/, "", name) }
  /^\t+(testbed\.)?Full\(t\)/ {
    if (name !~ /^Test/) { print FILENAME ":" FNR ": Full(t) belongs in the Test function itself" >"/dev/stderr"; exit 1 }
    print name
  }' {} + | paste -sd '|' -)

exec scripts/test.sh "$select" "^($marked)\$" "$@"

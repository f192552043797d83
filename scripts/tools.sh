#!/usr/bin/env bash
# Fetches the programs that the tests, the linters and packaging need into a cache, and
# links each one into the cache's bin directory. Nothing is installed on the
# machine and root is not needed.
#
#   tools.sh            fetch whatever is not cached yet
#   tools.sh SET...     fetch only these sets (see the list at the end)
#   tools.sh --bin      print the directory of links
#
# A set that cannot be fetched is reported and left out. With CI=true it is fatal.
set -euo pipefail

cache=${K3S_BUDGET_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/k3s-budget}
if [[ $cache != /* ]]; then
  echo "the tool cache must be an absolute path, since tests run in many directories: $cache" >&2
  exit 2
fi
if [[ ${1:-} == --bin ]]; then
  echo "$cache/bin"
  exit
fi
scripts=$(cd "$(dirname "$0")" && pwd)
only=" $* "
known=" "
left_out=0

mkdir -p "$cache/bin" "$cache/sets"
if command -v flock >/dev/null; then
  exec 9>"$cache/lock"
  flock 9
fi

# conda DIR NAME=VERSION...
conda() {
  local dir=$1
  shift
  command -v micromamba >/dev/null || { echo "micromamba is not installed"; return 1; }
  micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$@"
}

# debian DIR NAME=VERSION...
# Only the upstream version is pinned: Debian drops a revision from its archive
# once a security update replaces it.
debian() {
  local dir=$1 pin version deb
  shift
  command -v apt-get >/dev/null || { echo "apt-get is not installed"; return 1; }
  mkdir -p "$dir/debs" || return
  for pin; do
    version=$(apt-cache madison "${pin%=*}" |
      awk -v want="${pin#*=}" '!found && index($3, want) == 1 && substr($3, length(want) + 1) ~ /^[-+~]/ { print $3; found = 1 }')
    [[ $version ]] || { echo "apt does not offer $pin; it needs Debian 12's package lists (apt-get update)"; return 1; }
    (cd "$dir/debs" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${pin%=*}=$version") || return
  done
  for deb in "$dir"/debs/*.deb; do dpkg-deb -x "$deb" "$dir" || return; done
  rm -r "$dir/debs"
}

# gomodule DIR PACKAGE@VERSION
gomodule() {
  GOBIN=$1 CGO_ENABLED=0 GOOS='' GOARCH='' go install "$2"
}

# ownmodule DIR NAME CHECKSUM builds the module in scripts/NAME, with cgo.
ownmodule() {
  command -v "$(go env CC)" >/dev/null || { echo "no C compiler is installed"; return 1; }
  CGO_ENABLED=1 GOOS='' GOARCH='' GOWORK=off go build -C "$scripts/$2" -buildvcs=false -o "$1/$2" .
}

# want SET SOURCE "PINS" "PATHS" makes each of PATHS appear in bin, under its
# base name or, written as PATH:NAME, under NAME.
# The directory is named after its pins, so changing one fetches afresh, and it
# counts only once marked complete, so an interrupted run is simply redone.
want() {
  local set=$1 source=$2 pins=$3 paths=$4 dir path link why
  known+="$set "
  [[ $only == "  " || $only == *" $set "* ]] || return 0
  dir=$cache/sets/$set-$(cksum <<<"$source $pins" | cut -d' ' -f1)
  if [[ ! -e $dir/.complete ]]; then
    for path in $paths; do rm -f "$cache/bin/${path##*[/:]}"; done
    rm -rf "$dir"
    # shellcheck disable=SC2086 # pins is a list of words
    if ! why=$("$source" "$dir" $pins 2>&1); then
      echo "left out $set: $why" >&2
      left_out=1
      return
    fi
    touch "$dir/.complete"
    echo "fetched $set: $pins" >&2
  fi
  for path in $paths; do
    link=$cache/bin/${path##*[/:]}
    path=${path%:*}
    [[ -e $dir/$path ]] || { echo "$dir has no $path; delete it and try again" >&2; exit 1; }
    [[ $link -ef $dir/$path ]] || ln -sfn "$dir/$path" "$link"
  done
}

want kubernetes conda "kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3" \
  "bin/kube-apiserver bin/kube-controller-manager bin/kube-scheduler bin/kubelet bin/kube-proxy bin/kubectl"
want kine ownmodule "kine $(cat "$scripts"/kine/{go.mod,go.sum,*.go} | cksum | cut -d' ' -f1)" "kine"
want etcd conda "etcd=3.4.16" "bin/etcd"
want coredns conda "coredns=1.8.4" "bin/coredns"
want runtime debian "containerd=1.6.20 runc=1.1.5 containernetworking-plugins=1.1.1" \
  "usr/bin/containerd usr/bin/containerd-shim-runc-v2 usr/bin/ctr usr/sbin/runc usr/lib/cni"
want iptables debian "iptables=1.8.9 libip4tc2=1.8.9 libip6tc2=1.8.9 libxtables12=1.8.9" \
  "usr/sbin/xtables-legacy-multi"
want helm3 conda "kubernetes-helm=3.19.0" "bin/helm:helm3"
want helm4 conda "kubernetes-helm=4.2.0" "bin/helm:helm4"
want gitops conda "flux=2.8.8 kustomize=5.8.1" "bin/flux bin/kustomize"
want prometheus debian "prometheus=2.42.0" "usr/bin/prometheus usr/bin/promtool"
want victoria-metrics debian "victoria-metrics=1.79.5" "usr/bin/victoria-metrics"
want golangci-lint conda "golangci-lint=2.12.2" "bin/golangci-lint"
want actionlint conda "actionlint=1.7.12" "bin/actionlint"
want nfpm gomodule "github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0" "nfpm"

for set; do
  [[ $known == *" $set "* ]] || { echo "no set is called $set; there are:${known% }" >&2; exit 2; }
done
if ((left_out)) && [[ ${CI:-} == true ]]; then
  echo "with CI=true nothing may be left out" >&2
  exit 1
fi

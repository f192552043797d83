# This workflow passes actionlint, but has not run on GitHub.
#
# The full tier needs root and cgroup v1 or hybrid, and GitHub's runners have only
# cgroup v2. Register a disposable Debian 12 machine that was booted with
# systemd.unified_cgroup_hierarchy=0, and give its runner sudo. Only a maintainer
# starts this workflow, so that no pull request runs as root there.
name: Full tier

on: workflow_dispatch

permissions:
  contents: read

jobs:
  test-full:
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade tests build the first release from its commit.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: sudo env "PATH=$PATH:/usr/sbin:/sbin" .ci/run test-full

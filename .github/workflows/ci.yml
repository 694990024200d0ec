# Untested: this has not been run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # scripts/with-peers installs Debian's packages as root, and makes user and network namespaces, which a
    # container may do only if it is privileged. Tests that kill processes need an init to reap them.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    env:
      XDG_CACHE_HOME: /root/.cache
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the tools that the image lacks
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends python3-venv procps zstd
          rustup component add clippy rustfmt
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            /usr/local/cargo/registry
            /root/.cache/convoke-ci
          key: ci-${{ hashFiles('Cargo.lock', '.ci/run', 'scripts/with-peers') }}
      - run: .ci/run

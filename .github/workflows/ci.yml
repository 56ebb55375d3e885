name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  # On Debian 12, whose packages the Makefile installs and whose glibc the release is for.
  debian:
    strategy:
      fail-fast: false
      matrix:
        target: [test-race, lint, chaos, test-install]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: golang:1.26-bookworm
      # These two make namespaces of their own.
      options: --init ${{ (matrix.target == 'chaos' || matrix.target == 'test-install') && '--cap-add SYS_ADMIN --cap-add NET_ADMIN --security-opt apparmor=unconfined --security-opt systempaths=unconfined' || '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # make lint compares with the last release.
      - run: git config --global --add safe.directory "$PWD"
      - run: make ${{ matrix.target }}

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make build test-compose

  dist:
    if: github.ref_type == 'tag'
    needs: [debian, compose]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    container: golang:1.26-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

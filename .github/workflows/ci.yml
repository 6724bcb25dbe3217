name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    # .ci/run installs Debian's packages.
    container: python:${{ matrix.python }}-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests run the released code, from the history.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

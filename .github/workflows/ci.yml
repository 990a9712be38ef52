name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy
      - run: rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/heapwise
            ~/.cache/heapwise-ci
            ~/.cache/mesa_shader_cache
          key: ci-${{ hashFiles('Cargo.lock', '.ci/run') }}
          restore-keys: ci-
      - run: .ci/run

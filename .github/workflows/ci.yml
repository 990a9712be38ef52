name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    runs-on: ubuntu-latest
    # .ci/run takes Chromium and RADV from Debian 12.
    container: buildpack-deps:bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          components: rustfmt, clippy
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/heapwise
            ~/.cache/heapwise-ci
            ~/.cache/mesa_shader_cache
          key: ci-${{ hashFiles('Cargo.lock', '.ci/*') }}
          restore-keys: ci-
      - run: .ci/run

  suite:
    name: suite (${{ matrix.api }})
    strategy:
      fail-fast: false
      matrix:
        include:
          # It has no GPU, so its adapter is WARP, Microsoft's software driver.
          - { os: windows-latest, api: Dx12 }
          - { os: macos-latest, api: Metal }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    env:
      HEAPWISE_REQUIRE: cpu,wgpu
    steps:
      # Test data and shaders must keep their line ends.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - name: Check that wgpu runs on ${{ matrix.api }}
        run: |
          cargo run --locked -p heapwise-cli -- devices | tee devices.txt
          grep -A1 '^wgpu:0' devices.txt | grep -F '(${{ matrix.api }})'
      # The Python module links only as maturin links it.
      - run: cargo test --locked --workspace --exclude heapwise-python --no-fail-fast
      - name: Test the checks for dropped work and for a full heap
        if: ${{ !cancelled() }}
        run: cargo test --locked -p heapwise-backend-wgpu --lib -- --ignored

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          manylinux: "2_28"
          args: --release --locked --manifest-path python/Cargo.toml --out dist
      - name: Install the wheel and compute with it
        run: |
          python -m pip install dist/*.whl
          python -c 'import heapwise as hw; assert float(hw.sum(hw.asarray([1.0, 2.0]))) == 3'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error

# Other systems and processors: the browser, Windows, macOS and 64-bit Arm.
# shellcheck shell=bash

use_cross_toolchain() {
    export PATH="$cross/bin:$PATH" CARGO_TARGET_DIR=target/cross
}

test_web_page() {
    use_cross_toolchain
    examples/browser/build --dev
    "${pytest[@]}" examples/browser
}

check_windows_and_macos() {
    use_cross_toolchain
    # ring's build script needs each system's C headers. A check links nothing, so it is left out,
    # by the name of the library that it would make.
    local version target arguments=()
    version=$(cargo pkgid --locked ring)
    version=${version##*@}
    for target in x86_64-pc-windows-msvc aarch64-apple-darwin; do
        arguments+=(--target "$target" --config "target.$target.ring_core_${version//./_}_.rustc-link-lib=[]")
    done
    cargo clippy --locked --workspace --all-targets --keep-going "${arguments[@]}" -- -D warnings
}

test_neon() {
    export PATH="$arm/bin:$PATH" CARGO_TARGET_DIR=target/arm
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-conda-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-execve-aarch64 -cpu cortex-a72"
    export QEMU_LD_PREFIX="$arm/aarch64-conda-linux-gnu/sysroot"
    QEMU_SET_ENV=LD_LIBRARY_PATH=$(dirname "$(aarch64-conda-linux-gnu-gcc -print-file-name=libgcc_s.so.1)")
    export QEMU_SET_ENV
    # Under emulation, the whole quick tier takes five minutes.
    export HEAPWISE_SAMPLE=cpu
    # conda-forge's last standard library for this target is 1.94, where these were not yet stable.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zcrate-attr=feature(cfg_select,if_let_guard)'
    cargo test --locked --ignore-rust-version --target aarch64-unknown-linux-gnu \
        -Zprofile-rustflags \
        --config 'profile.dev.package.heapwise-core.rustflags=["-Zcrate-attr=feature(push_mut)"]' \
        -p heapwise-backend-cpu --test conformance
}

# The checks that run none of our code.
# shellcheck shell=bash

lint() {
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps --exclude heapwise-cli
    "$python/bin/ruff" format --no-cache --check
    "$python/bin/ruff" check --no-cache
    "$python/bin/mypy"
    "$linters/bin/shellcheck" --external-sources --check-sourced .ci/run
    PATH="$linters/bin:$PATH" actionlint
}

compare_spirv_with_its_source() {
    mkdir -p target/spirv
    PATH="$glsl/bin:$PATH" tests/kernels/compile.sh target/spirv
    for module in tests/kernels/*.spv; do
        cmp "$module" "target/spirv/${module##*/}"
    done
}

check_each_backend_alone() {
    for features in "" cuda onnx vulkan wgpu; do
        cargo check --locked -p heapwise --features "$features"
    done
}

package_crates() {
    cargo package --locked --quiet --no-verify --allow-dirty --workspace \
        --exclude=heapwise-{browser,examples,fuzz,gpusim,minimal-backend,python}
}

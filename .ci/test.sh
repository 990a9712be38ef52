# The tests on this machine: on its CPU, on lavapipe, and on compilers for GPUs that it lacks.
# shellcheck shell=bash

heapwise=target/debug/heapwise

build_tests() {
    cargo test --locked --workspace --no-run
    cargo build --locked --workspace --all-targets
    ln -sf ../../target/debug/libheapwise_python.so python/heapwise/_native.abi3.so
}

use_lavapipe() {
    export LD_LIBRARY_PATH="$drivers/lib"
    export VK_DRIVER_FILES="$drivers/share/vulkan/icd.d/lvp_icd.x86_64.json"
    export HEAPWISE_REQUIRE=cpu,vulkan,wgpu,nvrtc,gpusim,cuda-stubs
    # Most kernels run once, so optimising them costs more than it saves.
    export GALLIVM_PERF=nopt
}

use_validated_lavapipe() {
    use_lavapipe
    export VK_LAYER_PATH="$drivers/share/vulkan/explicit_layer.d"
    export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
    export VK_LAYER_VALIDATE_SYNC=1 VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
    # Any message is printed, and then ends the process with SIGTRAP.
    export VK_LAYER_REPORT_FLAGS=error,warn
    export VK_LAYER_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK
    # wgpu's SPIR-V, which we cannot change, gives workgroup arrays a stride. wgpu hides this one too.
    export VK_LAYER_MESSAGE_ID_FILTER=VUID-StandaloneSpirv-None-10684
}

test_workspace() {
    use_validated_lavapipe
    # The two have the same kernels, which take lavapipe minutes to compile from cold.
    export HEAPWISE_SAMPLE=wgpu HEAPWISE_REST=vulkan
    # Those are `test_shader_compilers`.
    cargo test --locked --workspace --no-fail-fast -- \
        --skip chromium:: --skip dxc:: --skip radv:: --skip spirv_val::
}

# The unit tests that need a driver or a tool, less those that need a GPU or another CPU.
test_ignored_units() {
    use_validated_lavapipe
    export PATH="$PATH:$glsl/bin"
    local name skipped=()
    for name in $(git grep -h -A2 '#\[ignore = "needs a GPU' -- '*.rs' | sed -n 's/.*fn \(\w*\)(.*/\1/p'); do
        skipped+=(--skip "$name")
    done
    grep -qw avx512_bf16 /proc/cpuinfo || skipped+=(--skip bf16_unit::)
    cargo test --locked --workspace --lib --bins --test modules -- --ignored "${skipped[@]}"
}

# `test_workspace` runs the rest of the simulated GPUs.
test_promises_on_simulated_gpus() {
    use_lavapipe
    cargo test --locked --workspace --test awkward_gpus -- --ignored promises::
}

# Only on request. `test_workspace` has a case of this mode for each table.
test_worst_arithmetic() {
    use_lavapipe
    for backend in vulkan wgpu; do
        "$heapwise" conform --device "$backend" --worst-arithmetic
    done
}

test_shader_compilers() {
    export PATH="$PATH:$glsl/bin" HEAPWISE_REQUIRE=chromium,dxc,radv,spirv-val
    export LD_LIBRARY_PATH="$drivers/lib:$radv/usr/lib/x86_64-linux-gnu"
    HEAPWISE_RADV=$(ls "$radv"/usr/share/vulkan/icd.d/radeon_icd*.json)
    export HEAPWISE_RADV HEAPWISE_DXC="$dxc/libdxcompiler.so"
    cargo test --locked --workspace --test compilers -- --skip translate::
}

# The loader ignores a layer that it cannot find. Our own SPIR-V must pass with no filter.
check_validation_layer() {
    use_validated_lavapipe
    unset VK_LAYER_MESSAGE_ID_FILTER
    VK_LOADER_DEBUG=layer "$heapwise" conform --device vulkan decoder:: >target/layers.log 2>&1 ||
        { cat target/layers.log; exit 1; }
    grep -m1 'Inserted device layer "VK_LAYER_KHRONOS_validation"' target/layers.log
}

test_python_package() {
    use_validated_lavapipe
    PYTHONPATH=python "${pytest[@]}" python/tests
}

test_subgroups_of_4_and_16() {
    use_validated_lavapipe
    for bits in 128 512; do
        for backend in vulkan wgpu; do
            LP_NATIVE_VECTOR_WIDTH=$bits "$heapwise" conform --device "$backend" known::results
        done
    done
}

//! Matrix units of each shape, and the SPIR-V that only our own translation gives.

use std::collections::HashSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use heapwise_backend::{
    DType, DeviceInfo, DeviceKind, Layout, Linear, LinearPart, Plan, Step, View,
};
use heapwise_shaders::{Arithmetic, Capabilities, Module, host, lower, spirv};
use rspirv::dr::{self, Operand};
use rspirv::spirv::{ExecutionMode, Op};

use crate::{decoder, devices, validate};

/// `[m, n, k]` and the size of a subgroup: Intel's Xe2 and Alchemist, and others.
const SHAPES: [([u32; 3], u32); 7] = [
    ([8, 16, 16], 32),
    ([8, 16, 16], 16),
    ([8, 8, 16], 32),
    ([8, 8, 16], 8),
    ([16, 8, 8], 32),
    ([16, 16, 32], 16),
    ([16, 16, 16], 64),
];

/// The kernels of a prefill that use cooperative matrices.
fn cooperative_modules(device: &Capabilities) -> Vec<Arc<Module>> {
    let schedule = lower(device, &decoder(device, DType::F16, 512, 512));
    let modules = schedule.dispatches.into_iter().map(|dispatch| dispatch.module);
    modules.filter(|module| module.name.ends_with("cooperative")).collect()
}

/// The kernel that multiplies a batch of 16 rows by large weights.
fn batch_module(device: &Capabilities, weights: DType) -> Arc<Module> {
    let view = |slot, dtype, rows| View { slot, dtype, layout: Layout::dense(&[rows, 4096]) };
    let (weight, out) = (view(1, weights, 4096), view(2, DType::F16, 16));
    let parts = vec![LinearPart { weight, addend: None, out }];
    let steps = vec![Step::Linear(Linear::new(view(0, DType::F16, 16), parts))];
    let plan = Plan { slots: vec![32 << 20; 3], steps, ..Plan::default() };
    lower(device, &plan).dispatches.remove(0).module
}

/// Each shape, without sums in f16 and with them.
fn devices_of_each_shape() -> impl Iterator<Item = Capabilities> {
    let plain = SHAPES.map(|(shape, subgroup)| devices::with_matrices(shape, subgroup));
    plain.clone().into_iter().chain(plain.map(devices::with_half_sums))
}

fn translated(module: &Module) -> dr::Module {
    dr::load_words(spirv::words(module).unwrap()).unwrap()
}

#[test]
fn each_shape_gets_products_and_attention_on_matrices_of_that_shape() {
    for (shape @ [m, n, k], subgroup) in SHAPES {
        let device = devices::with_matrices(shape, subgroup);
        let modules = cooperative_modules(&device);
        assert_eq!(modules.len(), 5, "{shape:?}");
        for module in &modules[..2] {
            validate(&device, module);
            assert!(module.needs_own_spirv());
            let declared = translated(module).types_global_values;
            let value = |id: &Operand| {
                let constant = declared.iter().find(|own| own.result_id == id.id_ref_any());
                constant.unwrap().operands[0].unwrap_literal_bit32()
            };
            let types =
                declared.iter().filter(|own| own.class.opcode == Op::TypeCooperativeMatrixKHR);
            // Its rows, its columns and its role.
            let types = types.map(|own| [2, 3, 4].map(|at| value(&own.operands[at])));
            assert_eq!(HashSet::from_iter(types), HashSet::from([[m, k, 0], [k, n, 1], [m, n, 2]]));
        }
    }
}

#[test]
fn each_shape_gets_a_skinny_gemm_and_a_valid_attention() {
    for device in devices_of_each_shape() {
        for weights in [DType::BF16, DType::Q4_K] {
            let module = batch_module(&device, weights);
            assert_eq!(module.name, "matmul/skinny", "{device:?}");
            validate(&device, &module);
        }
        cooperative_modules(&device).iter().for_each(|module| validate(&device, module));
    }
}

#[test]
fn a_device_claims_only_the_units_that_kernels_use() {
    let mut without_passthrough = devices::h100();
    without_passthrough.custom_matrices_only = true;
    let mut without_memory = devices::h100();
    without_memory.workgroup_bytes = 16 << 10;
    let mut with_f16_sums = devices::h100();
    with_f16_sums.matrices.retain(|shape| shape.accumulator == DType::F16);
    let unused = [devices::varying(32, 64), without_passthrough, without_memory, with_f16_sums];
    let used = [devices::h100(), devices::with_matrices([8, 16, 16], 32)];
    for (device, is_used) in
        unused.map(|own| (own, false)).into_iter().chain(used.map(|own| (own, true)))
    {
        let mut info = DeviceInfo::new("test", 0, "GPU".into(), DeviceKind::Discrete);
        host::describe(&mut info, &device, 1 << 30);
        assert_eq!(!cooperative_modules(&device).is_empty(), is_used, "{device:?}");
        assert_eq!(info.fast_dtypes == [DType::F16], is_used, "{device:?}");
        assert_eq!(info.features.contains(&"cooperative matrices".into()), is_used);
    }
}

#[test]
fn native_f16_conversions_come_with_their_float_controls() {
    for arithmetic in [Arithmetic::ExactF16, Arithmetic::Unspecified] {
        let mut device = devices::h100();
        device.arithmetic = arithmetic;
        let module = translated(&cooperative_modules(&device)[0]);
        let is_exact = arithmetic == Arithmetic::ExactF16;
        for mode in [ExecutionMode::DenormPreserve, ExecutionMode::RoundingModeRTE] {
            let asks = |own: &dr::Instruction| own.operands[1..] == [mode.into(), 16u32.into()];
            assert_eq!(module.execution_modes.iter().any(asks), is_exact);
        }
        let converts = module.all_inst_iter().any(|own| own.class.opcode == Op::FConvert);
        assert_eq!(converts, is_exact);
    }
}

#[test]
#[ignore = "needs spirv-val"]
fn the_spirv_of_each_shape_is_valid_for_vulkan() {
    for mut device in devices_of_each_shape() {
        device.arithmetic = Arithmetic::ExactF16;
        let batches = [DType::BF16, DType::Q4_K].map(|weights| batch_module(&device, weights));
        for module in cooperative_modules(&device).into_iter().chain(batches) {
            let mut command = Command::new("spirv-val");
            command.args(["--target-env", "vulkan1.2", "-"]).stdin(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let words = spirv::words(&module).unwrap();
            child.stdin.take().unwrap().write_all(bytemuck::cast_slice(&words)).unwrap();
            assert!(child.wait().unwrap().success(), "{} on {device:?}", module.name);
        }
    }
}

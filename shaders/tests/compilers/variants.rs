//! Lists the shaders that a kind of device gets.

use std::collections::HashSet;
use std::sync::Arc;

use heapwise_backend::{DType, DeviceInfo, DeviceKind, Plan, Step};
use heapwise_shaders::{Capabilities, Code, Module, lower, supports, tilings};

use crate::decoder::decoder;

/// One kernel's WGSL, for some dtypes, layouts and tile.
pub struct Variant {
    pub kernel: &'static str,
    pub wgsl: String,
}

impl Variant {
    pub fn of(module: &Arc<Module>) -> Self {
        let Code::Trusted(wgsl) = &module.code else { panic!("it is not ours") };
        Self { kernel: module.name, wgsl: wgsl.clone() }
    }

    /// A shader with a buffer `data` and a thread number `thread`, which may be wrong on purpose.
    pub fn with_body(header: &str, body: &str) -> Self {
        let wgsl = format!(
            "{header}
            @group(0) @binding(0) var<storage, read_write> data: array<f32>;
            @compute @workgroup_size(64)
            fn main(@builtin(local_invocation_index) thread: u32) {{ {body} }}"
        );
        Self { kernel: "sample", wgsl }
    }
}

/// A real model's steps, in decode and in prefill.
fn model_plans(capabilities: &Capabilities) -> [Plan; 4] {
    [(DType::F16, 1), (DType::F16, 512), (DType::F32, 5), (DType::BF16, 512)]
        .map(|(dtype, tokens)| decoder(capabilities, dtype, tokens, 4096))
}

/// The plan with each tile that autotuning may choose, and first with none chosen.
fn in_each_tiling(plan: Plan, offered: impl Fn(&Step) -> Vec<u32>) -> Vec<Plan> {
    let offered: Vec<_> = plan.steps.iter().map(offered).collect();
    let others = (1..offered.iter().map(Vec::len).max().unwrap_or(0)).map(|nth| {
        let steps = offered.iter().enumerate();
        let tilings = steps.filter_map(|(step, own)| Some((step, *own.get(nth)?))).collect();
        Plan { tilings, ..plan.clone() }
    });
    [plan.clone()].into_iter().chain(others).collect()
}

/// The shaders of the conformance suite on each of the `main` devices, and those of a model, in
/// every tiling, on the `others` too. Each comes once.
pub fn modules(main: &[Capabilities], others: &[Capabilities]) -> Vec<Arc<Module>> {
    let info = DeviceInfo::new("shaders", 0, "no device".into(), DeviceKind::Discrete);
    let (mut seen, mut modules) = (HashSet::new(), Vec::new());
    for capabilities in main.iter().chain(others) {
        let tiled = |plan| in_each_tiling(plan, |step| tilings(capabilities, step));
        let mut plans = Vec::from_iter(model_plans(capabilities).into_iter().flat_map(tiled));
        if main.contains(capabilities) {
            let asked = capabilities.clone();
            plans.extend(heapwise_conformance::plans(&info, move |step| supports(&asked, step)));
        }
        for dispatch in plans.iter().flat_map(|plan| lower(capabilities, plan).dispatches) {
            if seen.insert(dispatch.module.key) {
                modules.push(dispatch.module);
            }
        }
    }
    modules
}

/// The WGSL of [`modules`].
pub fn variants(main: &[Capabilities], others: &[Capabilities]) -> Vec<Variant> {
    modules(main, others).iter().map(Variant::of).collect()
}

/// Fails if a compiler refused any variant, and keeps the first of each kernel for a look.
pub fn assert_accepted(
    compiler: &str,
    variants: &[Variant],
    verdicts: impl IntoIterator<Item = Result<(), String>>,
) {
    let verdicts = Vec::from_iter(verdicts);
    assert!(!variants.is_empty() && verdicts.len() == variants.len());
    let (mut kernels, mut report, mut refused) = (HashSet::new(), String::new(), 0);
    for (Variant { kernel, wgsl }, verdict) in variants.iter().zip(verdicts) {
        let Err(reason) = verdict else { continue };
        refused += 1;
        if kernels.insert(kernel) {
            let name = format!("{compiler}-{}.wgsl", kernel.replace('/', "-"));
            let path = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
            std::fs::write(&path, wgsl).unwrap();
            report += &format!("\n{path}: {reason}\n");
        }
    }
    assert!(refused == 0, "{compiler} refused {refused} of {} variants:{report}", variants.len());
    println!("{compiler} took {} variants", variants.len());
}

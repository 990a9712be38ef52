//! Compiles, without a GPU, every kernel that the conformance suite would run.

use std::collections::BTreeSet;
use std::fs;

use heapwise_backend::{DeviceInfo, DeviceKind, DeviceOptions};

use super::{DiskCache, Nvrtc, Variant, image_of, in_parallel};
use crate::memory;
use crate::schedule::{self, Schedule, Target};

fn variants_of_the_suite(capability: u32) -> BTreeSet<Variant> {
    let target = Target { capability, multiprocessors: 80, tensor_cores: capability >= 75 };
    let mut info = DeviceInfo::new("cuda", 0, format!("sm_{capability}"), DeviceKind::Discrete);
    memory::describe(&mut info, 16 << 30);
    let plans = heapwise_conformance::plans(&info, move |step| schedule::supports(target, step));
    let schedules: Vec<_> = plans.iter().map(|plan| Schedule::new(target, plan).unwrap()).collect();
    schedules.iter().flat_map(Schedule::variants).cloned().collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles_for_an_old_and_a_new_gpu() {
    let mut compiled = BTreeSet::new();
    // sm_75 takes every branch that sm_70 does, and is the oldest that NVRTC 13 knows.
    for capability in [75, 90] {
        let nvrtc = Nvrtc::new(capability).unwrap();
        let mut variants = variants_of_the_suite(capability);
        if capability < 90 {
            // Expressions make most variants. They are the same text on both GPUs, so some will do.
            let mut turns = (0..8).cycle();
            let has_formula = |kernel: &str| kernel == "map" || kernel.starts_with("reduce");
            variants.retain(|variant| !has_formula(variant.kernel) || turns.next() == Some(0));
        }
        println!("sm_{capability}: {} variants", variants.len());
        compiled.extend(variants.iter().map(|variant| format!("{}.cu", variant.kernel)));
        let disk = DiskCache::new(&DeviceOptions::default(), "cuda/tests");
        let compile = |variant| image_of(&variant, &nvrtc, &disk).map(drop);
        in_parallel(variants, compile).unwrap_or_else(|error| panic!("sm_{capability}: {error}"));
    }
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let kernels: BTreeSet<_> = names.filter(|name| name.ends_with(".cu")).collect();
    assert_eq!(compiled, kernels, "the suite must reach every kernel");
}

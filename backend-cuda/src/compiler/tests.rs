//! Compiles, without a GPU, every kernel that the conformance suite would run.

use std::collections::BTreeSet;
use std::fs;

use heapwise_core::backend::BackendError;
use heapwise_core::{DeviceInfo, DeviceKind};

use super::{Nvrtc, Variant, in_parallel};
use crate::memory;
use crate::schedule::{self, Schedule, Target};

fn variants_of_the_suite(capability: u32) -> BTreeSet<Variant> {
    let target = Target { capability, multiprocessors: 80, tensor_cores: capability >= 80 };
    let mut info = DeviceInfo::new("cuda", 0, format!("sm_{capability}"), DeviceKind::Discrete);
    memory::describe(&mut info, 16 << 30);
    let plans = heapwise_conformance::plans(&info, schedule::supports);
    let schedules: Vec<_> = plans.iter().map(|plan| Schedule::new(target, plan).unwrap()).collect();
    schedules.iter().flat_map(Schedule::variants).cloned().collect()
}

#[test]
fn every_kernel_compiles_for_an_old_and_a_new_gpu() {
    let mut compiled = BTreeSet::new();
    // NVRTC 13 starts at sm_75, for which the kernels take the same branches as for sm_70.
    for capabilities in [&[70, 75][..], &[90]] {
        let found = capabilities.iter().map(|&capability| (capability, Nvrtc::new(capability)));
        let (capability, nvrtc) = match found.min_by_key(|(_, nvrtc)| nvrtc.is_err()).unwrap() {
            (_, Err(BackendError::Unavailable(reason))) => {
                return heapwise_conformance::skip("nvrtc", reason);
            }
            (capability, nvrtc) => (capability, nvrtc.unwrap()),
        };
        let variants = variants_of_the_suite(capability);
        println!("sm_{capability}: {} variants", variants.len());
        compiled.extend(variants.iter().map(|variant| format!("{}.cu", variant.kernel)));
        in_parallel(variants, |variant| nvrtc.compile(&variant).map(drop))
            .unwrap_or_else(|error| panic!("sm_{capability}: {error}"));
    }
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let kernels: BTreeSet<_> = names.filter(|name| name.ends_with(".cu")).collect();
    assert_eq!(compiled, kernels, "the suite must reach every kernel");
}

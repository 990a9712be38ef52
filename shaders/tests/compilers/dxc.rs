//! Microsoft's compiler, on naga's HLSL. `HEAPWISE_DXC` is the path of a Linux build of its
//! library, older than 1.7.2212.

use heapwise_conformance::{Trial, skip, trials};
use libloading::Library;
use naga::back::hlsl::ShaderModel;

use crate::dxc_com;
use crate::translate::{FOR_SHADER_MODEL_6, to_hlsl};
use crate::variants::{Variant, assert_accepted};

pub fn trials() -> Vec<Trial> {
    trials![every_variant_becomes_dxil, too_much_workgroup_memory_is_refused]
}

fn find() -> Library {
    let Some(path) = std::env::var_os("HEAPWISE_DXC") else {
        skip("dxc", "HEAPWISE_DXC is not set")
    };
    // SAFETY: The variable names DXC, whose initialisers are harmless.
    unsafe { Library::new(path) }.unwrap()
}

/// Compiles with wgpu's arguments, and validates the result.
fn compile(dxc: &Library, variant: &Variant) -> Result<(), String> {
    let (hlsl, entry) = to_hlsl(variant, ShaderModel::V6_2)?;
    let arguments = format!("-E {entry} -T cs_6_2 -HV 2018 -no-warnings -Ges -enable-16bit-types");
    // SAFETY: The variable names such a build.
    unsafe { dxc_com::compile(dxc, &hlsl, &arguments) }
}

fn every_variant_becomes_dxil() {
    let (dxc, variants) = (find(), &FOR_SHADER_MODEL_6);
    assert_accepted("dxc", variants, variants.iter().map(|variant| compile(&dxc, variant)));
}

fn too_much_workgroup_memory_is_refused() {
    let dxc = find();
    let with_floats = |count: u32| {
        let header = format!("var<workgroup> tile: array<f32, {count}>;");
        let body =
            "tile[thread] = data[thread]; workgroupBarrier(); data[thread] = tile[thread ^ 1];";
        compile(&dxc, &Variant::with_body(&header, body))
    };
    assert_eq!(with_floats(8192), Ok(()));
    let refusal = with_floats(8193).unwrap_err();
    assert!(refusal.contains("Shared Memory"), "{refusal}");
}

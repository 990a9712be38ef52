//! naga's writers of MSL and HLSL, set as wgpu sets them for our kernels.

use std::sync::LazyLock;

use heapwise_conformance::{Trial, trials};
use naga::back::hlsl::{self, ShaderModel};
use naga::back::msl;
use naga::valid::{Capabilities as Features, ModuleInfo, ValidationFlags, Validator};

use crate::targets;
use crate::variants::{Variant, assert_accepted, variants};

/// The suite as on AMD, and a model as on NVIDIA, Intel and WARP.
pub static FOR_SHADER_MODEL_6: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    let others = [(32, 32), (8, 32), (4, 4)].map(|(min, max)| targets::shader_model_6(min, max));
    variants(&[targets::shader_model_6(32, 64)], &others)
});

pub fn trials() -> Vec<Trial> {
    trials![
        every_variant_becomes_msl,
        every_variant_becomes_hlsl_5,
        every_variant_becomes_hlsl_6,
        what_a_language_lacks_is_refused,
    ]
}

fn parse(variant: &Variant, features: Features) -> Result<(naga::Module, ModuleInfo), String> {
    let wgsl = &variant.wgsl;
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| error.emit_to_string(wgsl))?;
    let info = Validator::new(ValidationFlags::all(), features).validate(&module);
    Ok((module, info.map_err(|error| error.emit_to_string(wgsl))?))
}

fn to_msl(variant: &Variant, lang_version: (u8, u8)) -> Result<String, String> {
    let (module, info) = parse(variant, msl::supported_capabilities())?;
    let options = msl::Options {
        lang_version,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let (text, written) = msl::write_string(&module, &info, &options, &Default::default())
        .map_err(|error| error.to_string())?;
    written.entry_point_names[0].as_ref().map_err(ToString::to_string)?;
    Ok(text)
}

/// The HLSL, and the name of its entry point.
pub fn to_hlsl(variant: &Variant, shader_model: ShaderModel) -> Result<(String, String), String> {
    let mut features = hlsl::supported_capabilities();
    if shader_model < ShaderModel::V6_0 {
        features -= Features::SUBGROUP | Features::SHADER_FLOAT16 | Features::SHADER_INT64;
    }
    let (module, info) = parse(variant, features)?;
    let constants = |register| Some(hlsl::BindTarget { space: 1, register, ..Default::default() });
    let options = hlsl::Options {
        shader_model,
        immediates_target: constants(0),
        special_constants_binding: constants(1),
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut text = String::new();
    let mut written = hlsl::Writer::new(&mut text, &options, &Default::default())
        .write(&module, &info, None)
        .map_err(|error| error.to_string())?;
    Ok((text, written.entry_point_names.remove(0).map_err(|error| error.to_string())?))
}

fn every_variant_becomes_msl() {
    let variants = variants(&[targets::metal()], &[]);
    // That of macOS 11, the first on Apple's own GPUs.
    let verdicts = variants.iter().map(|variant| to_msl(variant, (2, 3)).map(drop));
    assert_accepted("msl", &variants, verdicts);
}

fn every_variant_becomes_hlsl_5() {
    let variants = variants(&[targets::shader_model_5()], &[]);
    let verdicts = variants.iter().map(|variant| to_hlsl(variant, ShaderModel::V5_1).map(drop));
    assert_accepted("hlsl-5", &variants, verdicts);
}

fn every_variant_becomes_hlsl_6() {
    let variants = &FOR_SHADER_MODEL_6;
    let verdicts = variants.iter().map(|variant| to_hlsl(variant, ShaderModel::V6_2).map(drop));
    assert_accepted("hlsl-6", variants, verdicts);
}

fn what_a_language_lacks_is_refused() {
    let waves = Variant::with_body("", "data[thread] = subgroupAdd(data[thread]);");
    assert!(to_hlsl(&waves, ShaderModel::V6_2).is_ok());
    assert!(to_hlsl(&waves, ShaderModel::V5_1).unwrap_err().contains("SUBGROUP"));

    let matrices = Variant::with_body(
        "enable wgpu_cooperative_matrix;",
        "coopStore(coopLoad<coop_mat8x8<f32, C>>(&data[0], 8u), &data[64], 8u);",
    );
    assert!(to_msl(&matrices, (2, 3)).is_ok());
    assert!(to_msl(&matrices, (2, 2)).is_err(), "the writer itself must be able to refuse");
}

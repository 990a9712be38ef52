//! Takes a user's shader through naga.

use std::panic::{AssertUnwindSafe, catch_unwind};

use naga::back::{pipeline_constants, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationError, ValidationFlags, Validator};
use naga::{AddressSpace, GlobalVariable, Module, ResourceBinding, ShaderStage, WithSpan};

use super::reflect::no_such_entry;
use crate::Arithmetic;

pub fn from_wgsl(text: &str, entry: &str, arithmetic: Arithmetic) -> Result<Module, String> {
    guarded(|| {
        let mut module = Arithmetic::Unspecified.parse(text)?;
        let mut info = validate(&module).map_err(|error| error.emit_to_string(text))?;
        if arithmetic == Arithmetic::Worst {
            module = arithmetic.parse(text)?;
            info = validate(&module).map_err(|error| causes(&error))?;
        }
        keep_entry(&module, &info, entry)
    })
}

pub fn from_spirv(words: &[u32], entry: &str) -> Result<Module, String> {
    let translated = guarded(|| {
        let parser = naga::front::spv::Frontend::new(words.iter().copied(), &Default::default());
        let module = parser.parse().map_err(|error| causes(&error))?;
        keep_entry(&module, &validate(&module).map_err(|error| causes(&error))?, entry)
    });
    translated.map_err(|why| {
        format!("naga cannot translate it: {why}; `spirv_passthrough` hands it to the driver")
    })
}

/// Makes a uniform buffer of the push constants, for a device that has none.
pub fn constants_to_uniform(module: &mut Module, binding: u32) -> Result<(), String> {
    for (_, variable) in module.global_variables.iter_mut() {
        if variable.space == AddressSpace::Immediate {
            variable.space = AddressSpace::Uniform;
            variable.binding = Some(ResourceBinding { group: 0, binding });
        }
    }
    validate(module).map(drop).map_err(|error| {
        format!("its push constants do not suit a uniform buffer: {}", causes(&error))
    })
}

/// Each storage binding, and its size with one element in an array of any length.
pub fn least_bytes(module: &Module) -> Vec<(usize, u64)> {
    let variables = module.global_variables.iter().map(|(_, variable)| variable);
    let buffers = variables.filter(|own| matches!(own.space, AddressSpace::Storage { .. }));
    let size = |own: &GlobalVariable| module.types[own.ty].inner.size(module.to_ctx()).into();
    buffers.filter_map(|own| Some((own.binding?.binding as usize, size(own)))).collect()
}

/// SPIR-V 1.3 that cannot leave its buffers or read stale workgroup memory.
pub fn checked_spirv(module: &Module, entry: &str) -> Result<Vec<u32>, String> {
    // naga cannot skip an atomic. A clamp needs an element to land on, which `least_bytes` ensures.
    let check = BoundsCheckPolicy::Restrict;
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        bounds_check_policies: BoundsCheckPolicies {
            index: check,
            buffer: check,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::Polyfill,
        force_loop_bounding: true,
        emit_int_div_checks: true,
        use_storage_input_output_16: false,
        ..spv::Options::default()
    };
    let stage =
        spv::PipelineOptions { shader_stage: ShaderStage::Compute, entry_point: entry.into() };
    guarded(|| {
        let info = validate(module).map_err(|error| causes(&error))?;
        spv::write_vec(module, &info, &options, Some(&stage)).map_err(|error| causes(&error))
    })
}

/// What one entry point uses, with the default of each override.
fn keep_entry(module: &Module, info: &ModuleInfo, entry: &str) -> Result<Module, String> {
    let computes = module.entry_points.iter().filter(|point| point.stage == ShaderStage::Compute);
    let names: Vec<_> = computes.map(|point| point.name.as_str()).collect();
    if !names.contains(&entry) {
        return Err(no_such_entry(&names));
    }
    let entry = Some((ShaderStage::Compute, entry));
    let kept = pipeline_constants::process_overrides(module, info, entry, &Default::default());
    Ok(kept.map_err(|error| causes(&error))?.0.into_owned())
}

fn validate(module: &Module) -> Result<ModuleInfo, Box<WithSpan<ValidationError>>> {
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    validator.validate(module)
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The parsers panic on some modules that they should refuse.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the parser gave up on it".into()))
}

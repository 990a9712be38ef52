//! Checks the shaders and their choice with no device: naga validates them, and each must stay
//! within the features and limits of the device that it was written for.

mod decoder;
mod devices;
mod matrices;

use std::collections::HashSet;

use heapwise_backend::{DType, DeviceInfo, DeviceKind, Plan, Step};
use heapwise_shaders::{Capabilities, Module, ParamsPath, lower, supports};
use naga::valid::{Capabilities as Features, ValidationFlags, Validator};

use decoder::decoder;

fn validate(capabilities: &Capabilities, module: &Module) {
    // Browsers need this line, and naga refuses it.
    let source = wgsl(module).replace("enable subgroups;", "");
    assert_eq!(source != wgsl(module), capabilities.browser && module.uses_subgroups);
    let name = module.name;
    let parsed = naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&source)));
    let mut features = Features::default();
    features.set(Features::SHADER_FLOAT16, capabilities.shader_f16);
    features.set(Features::SUBGROUP, capabilities.subgroups.is_some() && module.uses_subgroups);
    features.set(Features::SUBGROUP_BARRIER, module.matrices.is_some());
    features.set(Features::COOPERATIVE_MATRIX, !capabilities.matrices.is_empty());
    features.set(Features::IMMEDIATES, module.params == ParamsPath::Immediate);
    Validator::new(ValidationFlags::all(), features)
        .validate(&parsed)
        .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&source)));

    let variables = parsed.global_variables.iter().map(|(_, variable)| variable);
    let shared = variables.filter(|variable| variable.space == naga::AddressSpace::WorkGroup);
    let size = |ty| parsed.types[ty].inner.size(parsed.to_ctx());
    let sizes: Vec<u32> = shared.map(|variable| size(variable.ty)).collect();
    if module.matrices.is_some() {
        assert!(sizes.iter().all(|size| size.is_multiple_of(16)), "{name} misaligns its matrices");
        assert!(!source.contains("atomic<"), "{name} has atomics, which naga gets wrong here");
    }
    let bytes: u32 = sizes.iter().map(|size| size.next_multiple_of(16)).sum();
    assert!(bytes <= capabilities.workgroup_bytes, "{name}: {bytes} bytes of workgroup memory");
    let threads = parsed.entry_points[0].workgroup_size[0];
    assert!(threads <= capabilities.workgroup_invocations, "{name}: {threads} threads");
    if module.uses_subgroups {
        assert!(threads.is_multiple_of(capabilities.subgroups.unwrap().max), "{name}: {threads}");
    }
    assert!(module.writes.len() <= capabilities.storage_bindings as usize, "{name}");
    if module.params == ParamsPath::Immediate {
        assert!(module.params_bytes <= capabilities.immediate_bytes, "{name}");
    }
}

/// Validates each shader of some plans once, and gives the names of their kernels.
fn validate_plans(capabilities: &Capabilities, plans: &[Plan]) -> HashSet<&'static str> {
    let (mut keys, mut names) = (HashSet::new(), HashSet::new());
    for dispatch in plans.iter().flat_map(|plan| lower(capabilities, plan).dispatches) {
        for written in dispatch.bindings.iter().filter(|binding| binding.writes) {
            let uses = dispatch.bindings.iter().filter(|binding| binding.slot == written.slot);
            assert_eq!(uses.count(), 1, "{} binds a written slot twice", dispatch.module.name);
        }
        if keys.insert(dispatch.module.key) {
            validate(capabilities, &dispatch.module);
            names.insert(dispatch.module.name);
        }
    }
    names
}

fn validate_suite(capabilities: Capabilities, kernels: usize) {
    let info = DeviceInfo::new("shaders", 0, "no device".into(), DeviceKind::Discrete);
    let asked = capabilities.clone();
    let plans = heapwise_conformance::plans(&info, move |kernel| supports(&asked, kernel));
    let names = validate_plans(&capabilities, &plans);
    assert_eq!(names.len(), kernels, "the suite reaches only {names:?}");
}

#[test]
fn the_suite_is_valid_under_the_defaults_of_webgpu() {
    validate_suite(Capabilities::default(), 26);
}

#[test]
fn the_ops_page_has_these_kernels() {
    let capabilities = devices::h100();
    heapwise_conformance::check_ops_page("vulkan, wgpu", move |step| supports(&capabilities, step));
}

#[test]
fn the_suite_is_valid_with_every_feature() {
    validate_suite(devices::h100(), 32);
}

#[test]
fn a_decoder_is_valid_on_every_kind_of_device() {
    for capabilities in [
        Capabilities::default(),
        devices::browser(),
        devices::h100(),
        devices::lavapipe(),
        devices::varying(8, 32),
        devices::varying(64, 128),
        devices::with_matrices([16; 3], 16),
        devices::with_matrices([16; 3], 64),
    ] {
        let plans = [(DType::F16, 1), (DType::F16, 512), (DType::F32, 5), (DType::BF16, 512)]
            .map(|(dtype, tokens)| decoder(&capabilities, dtype, tokens, 4096));
        assert!(validate_plans(&capabilities, &plans).contains("attention/merge"));
    }
}

fn kernels(capabilities: &Capabilities, plan: &Plan) -> Vec<&'static str> {
    lower(capabilities, plan).dispatches.iter().map(|dispatch| dispatch.module.name).collect()
}

#[test]
fn cooperative_matrices_need_f16_activations_and_one_subgroup_size() {
    let count = |capabilities, dtype| {
        let names = kernels(&capabilities, &decoder(&capabilities, dtype, 512, 512));
        names.iter().filter(|name| name.ends_with("cooperative")).count()
    };
    assert_eq!(count(devices::h100(), DType::F16), 5);
    // On a CPU, heads this wide would take too long to compile, so only the products have them.
    assert_eq!(count(devices::lavapipe(), DType::F16), 4);
    assert_eq!(count(devices::h100(), DType::BF16), 0);
    assert_eq!(count(devices::h100(), DType::F32), 0);
    assert_eq!(count(devices::varying(32, 64), DType::F16), 0);
}

#[test]
fn shuffles_stay_inside_the_smallest_subgroup() {
    for (min, max) in [(8, 32), (16, 16), (64, 64), (32, 128)] {
        let capabilities = devices::varying(min, max);
        let schedule = lower(&capabilities, &decoder(&capabilities, DType::F16, 1, 4096));
        let sources = schedule.dispatches.iter().map(|dispatch| wgsl(&dispatch.module));
        let calls = sources.flat_map(|source| source.split("subgroupShuffleXor(").skip(1));
        let distances =
            calls.map(|call| call.split_once(", ").unwrap().1.split_once("u)").unwrap().0);
        let distances = distances.map(|distance| distance.parse::<u32>().unwrap());
        assert_eq!(distances.max(), Some(min / 2));
    }
}

#[test]
fn threads_that_use_subgroups_are_numbered_by_them() {
    use naga::{Binding, BuiltIn};
    for capabilities in [devices::h100(), devices::varying(8, 32), devices::browser()] {
        let schedule = lower(&capabilities, &decoder(&capabilities, DType::F16, 1, 4096));
        let modules = schedule.dispatches.iter().map(|dispatch| &dispatch.module);
        let modules = Vec::from_iter(modules.filter(|module| module.uses_subgroups));
        assert!(!modules.is_empty());
        for module in modules {
            let source = wgsl(module).replace("enable subgroups;", "");
            let parsed = naga::front::wgsl::parse_str(&source).unwrap();
            let arguments = &parsed.entry_points[0].function.arguments;
            let takes = |own| arguments.iter().any(|it| it.binding == Some(Binding::BuiltIn(own)));
            assert!(takes(BuiltIn::SubgroupInvocationId), "{}", module.name);
            assert_eq!(takes(BuiltIn::SubgroupId), capabilities.subgroup_ids);
            assert_eq!(takes(BuiltIn::LocalInvocationIndex), !capabilities.subgroup_ids);
        }
    }
}

#[test]
fn a_rope_joins_its_attention_unless_the_result_would_overwrite_its_input() {
    let capabilities = devices::h100();
    let mut plan = decoder(&capabilities, DType::F16, 1, 512);
    assert!(kernels(&capabilities, &plan).contains(&"attention/rope_split"));
    let [.., Step::Rope(rope), Step::Attention(attention)] = &mut plan.steps[..5] else {
        panic!("the layer has changed");
    };
    attention.out.slot = rope.parts[0].x.slot;
    assert!(kernels(&capabilities, &plan).contains(&"fused/rope"));
}

fn wgsl(module: &heapwise_shaders::Module) -> &str {
    let heapwise_shaders::Code::Trusted(text) = &module.code else { panic!("it is not ours") };
    text
}

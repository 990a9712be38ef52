//! Mesa's compiler for AMD cards.
//!
//! `HEAPWISE_RADV` is the path of the driver's manifest. In Mesa 25, `RADV_FORCE_FAMILY` makes it show
//! a card that only compiles. That has no memory or semaphores, so our backend cannot open it. It is
//! used in a child process, since the driver reads its environment, and crashes on a bad shader.

use std::env;
use std::process::{Command, ExitCode};

use ash::{khr, vk};
use heapwise_conformance::{Trial, skip, trials};
use heapwise_shaders::{Capabilities, Module, ParamsPath, spirv};

use crate::spirv_val::with_unknown_import;
use crate::targets;
use crate::variants::modules;

/// The argument that makes this program a child. A [task](run_if_child) follows it.
const CHILD: &str = "--on-radv";

pub fn trials() -> Vec<Trial> {
    trials![
        every_variant_compiles_for_rdna_3,
        a_model_compiles on ["polaris10", "navi21", "gfx1201"],
        an_unknown_instruction_set_is_refused,
    ]
}

/// Runs a task on a card of a family. A failure gives the end of the child's log.
fn on_radv(family: &str, task: &str) -> Result<(), String> {
    let Some(manifest) = env::var_os("HEAPWISE_RADV") else {
        skip("radv", "HEAPWISE_RADV is not set")
    };
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([CHILD, task]).env("VK_DRIVER_FILES", manifest).env("RADV_FORCE_FAMILY", family);
    let output = child.env_remove("VK_INSTANCE_LAYERS").output().unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    let log = String::from_utf8_lossy(&output.stderr);
    let last = log.rfind("compiling ").map_or(&*log, |at| &log[at..]);
    if output.status.success() { Ok(()) } else { Err(format!("{}: {last}", output.status)) }
}

fn every_variant_compiles_for_rdna_3() {
    on_radv("navi31", "suite").unwrap();
}

fn a_model_compiles(family: &str) {
    on_radv(family, "model").unwrap();
}

fn an_unknown_instruction_set_is_refused() {
    let refusal = on_radv("navi31", "broken").unwrap_err();
    assert!(refusal.contains("compiling the broken"), "{refusal}");
}

/// If this process is a child, compiles the `suite` with a model, a `model` alone, or a sound shader
/// and then a `broken` one.
pub fn run_if_child() -> Option<ExitCode> {
    let task = env::args().skip_while(|argument| argument != CHILD).nth(1)?;
    let card = Card::open();
    let device = [card.capabilities.clone()];
    let all = if task == "suite" { modules(&device, &[]) } else { modules(&[], &device) };
    if task == "broken" {
        let words = spirv::words(&all[0]).unwrap();
        card.compile(&all[0], &words);
        eprintln!("compiling the broken one");
        card.compile(&all[0], &with_unknown_import(&words));
    } else {
        for (at, module) in all.iter().enumerate() {
            eprintln!("compiling variant {at}, of {}", module.name);
            card.compile(module, &spirv::words(module).unwrap());
        }
        println!("{} took {} variants", card.name, all.len());
    }
    Some(ExitCode::SUCCESS)
}

/// An open device. It and its objects last until the process ends.
struct Card {
    name: String,
    device: ash::Device,
    capabilities: Capabilities,
}

impl Card {
    fn open() -> Self {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default();
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        // SAFETY: The loader is never unloaded. The card has Vulkan 1.3 and a first queue family that
        // computes, and is asked only for the features that it reports.
        unsafe {
            let entry = Box::leak(Box::new(ash::Entry::load().unwrap()));
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&info, None).unwrap();
            let physical = instance.enumerate_physical_devices().unwrap()[0];
            let properties = instance.get_physical_device_properties(physical);
            let name = properties.device_name_as_c_str().unwrap().to_string_lossy().into_owned();
            assert!(name.starts_with("Null hardware"), "RADV_FORCE_FAMILY has no effect on {name}");

            let features = vk::PhysicalDeviceFeatures2::default().push_next(&mut v11);
            let mut features =
                features.push_next(&mut v12).push_next(&mut v13).push_next(&mut matrices);
            instance.get_physical_device_features2(physical, &mut features);
            features.features.robust_buffer_access = vk::FALSE;
            let offered = instance.enumerate_device_extension_properties(physical).unwrap();
            let wanted = khr::cooperative_matrix::NAME;
            let has_matrices =
                offered.iter().any(|own| own.extension_name_as_c_str() == Ok(wanted));
            let extensions = Vec::from_iter(has_matrices.then_some(wanted.as_ptr()));
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            let info = info.enabled_extension_names(&extensions).push_next(&mut features);
            let device = instance.create_device(physical, &info, None).unwrap();
            let capabilities = targets::amd(v12.shader_float16 == vk::TRUE, has_matrices);
            Self { name, device, capabilities }
        }
    }

    fn compile(&self, module: &Module, words: &[u32]) {
        let (device, stage_flags) = (&self.device, vk::ShaderStageFlags::COMPUTE);
        let storage = module.writes.iter().map(|_| vk::DescriptorType::STORAGE_BUFFER);
        let uniform = module.params == ParamsPath::Uniform;
        let kinds = storage.chain(uniform.then_some(vk::DescriptorType::UNIFORM_BUFFER));
        let bindings = Vec::from_iter((0..).zip(kinds).map(|(index, kind)| {
            let binding = vk::DescriptorSetLayoutBinding::default().binding(index);
            binding.descriptor_type(kind).descriptor_count(1).stage_flags(stage_flags)
        }));
        let size = self.capabilities.immediate_bytes;
        let immediates = [vk::PushConstantRange { stage_flags, offset: 0, size }];
        // SAFETY: The layout is the module's. If its words are wrong, a crash is the verdict.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&info, None).unwrap()];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let layout =
                device.create_pipeline_layout(&info.push_constant_ranges(&immediates), None);
            let info = vk::ShaderModuleCreateInfo::default().code(words);
            let shader = device.create_shader_module(&info, None).unwrap();
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(stage_flags);
            let info = vk::ComputePipelineCreateInfo::default().layout(layout.unwrap());
            let info = info.stage(stage.module(shader).name(c"main"));
            device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None).unwrap();
        }
    }
}

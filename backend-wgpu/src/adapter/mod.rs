//! Finds adapters, and says what to ask of each.

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod vulkan;

use std::sync::LazyLock;

use heapwise_backend::{
    BackendError, BackendResult, DType, DeviceInfo, DeviceKind, DeviceOptions, KernelSet,
    UploadPath,
};
use heapwise_shaders::{Capabilities, MatrixShape, SpirvCapability, SubgroupSizes, host};
use wgpu::Features;

const BROWSER: bool = cfg!(target_arch = "wasm32");

/// What an adapter is like when opened with some options.
pub struct Offer {
    pub info: DeviceInfo,
    pub capabilities: Capabilities,
    pub features: Features,
    pub limits: wgpu::Limits,
    /// Whether tensors on the device keep to what a browser offers.
    pub portable: bool,
}

/// The adapters that can run compute shaders, best first. Never empty.
pub async fn adapters() -> BackendResult<Vec<wgpu::Adapter>> {
    // One instance serves the process, since making one is slow.
    static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
        // wgpu's default flags would load the validation layer in every debug build.
        let mut flags = wgpu::InstanceFlags::empty();
        // Without it, Direct3D 12 tells an indirect dispatch that it has no workgroups.
        flags.set(wgpu::InstanceFlags::VALIDATION_INDIRECT_CALL, cfg!(windows));
        let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
        wgpu::Instance::new(wgpu::InstanceDescriptor { flags, ..defaults })
    });
    let mut adapters = if BROWSER {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        Vec::from_iter(INSTANCE.request_adapter(&options).await)
    } else {
        INSTANCE.enumerate_adapters(wgpu::Backends::PRIMARY).await
    };
    adapters.retain(|adapter| {
        host::has_minimum_limits(&capabilities(adapter, Features::empty(), &adapter.limits()))
    });
    if adapters.is_empty() {
        let reason = match BROWSER {
            true => "the browser gave no WebGPU adapter; use one with WebGPU, on a secure page",
            false => {
                "no Vulkan, Metal or Direct3D 12 adapter has WebGPU's limits; install a driver"
            }
        };
        return Err(BackendError::Unavailable(reason.into()));
    }
    adapters.sort_by_cached_key(|adapter| {
        host::rank(&offer(adapter, None, 0, &Default::default()).info)
    });
    Ok(adapters)
}

/// Describes an adapter, with the features and limits to request of it, or with those of a `device`
/// that is open already.
pub fn offer(
    adapter: &wgpu::Adapter,
    device: Option<&wgpu::Device>,
    index: usize,
    options: &DeviceOptions,
) -> Offer {
    let about = adapter.get_info();
    let kind = match about.device_type {
        wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => DeviceKind::Integrated,
        wgpu::DeviceType::Cpu => DeviceKind::Software,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => DeviceKind::OtherGpu,
    };
    // A browser may keep the name to itself.
    let name = if about.name.is_empty() { "WebGPU adapter".into() } else { about.name };
    let mut info = DeviceInfo::new("wgpu", index, name, kind);
    let driver = format!("{} {} ({:?})", about.driver, about.driver_info, about.backend);
    info.driver = driver.trim().into();

    let portable = options.kernels == KernelSet::Portable;
    let (mut features, mut limits) = match device {
        Some(device) => (device.features() & kernel_features(), device.limits()),
        None => (adapter.features() & kernel_features(), adapter.limits()),
    };
    if portable {
        (features, limits) =
            (Features::empty(), wgpu::Limits::default().or_worse_values_from(&limits));
    }
    let mut capabilities = capabilities(adapter, features, &limits);
    #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
    if let Some(hardware) = vulkan::Hardware::of(adapter) {
        info.reads_host_memory = true;
        info.heaps = hardware.heaps;
        capabilities.compute_units = hardware.compute_units.filter(|_| !portable);
        if !hardware.has_matrices {
            features.remove(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
            capabilities.matrices.clear();
        }
        if features.contains(Features::PASSTHROUGH_SHADERS | Features::IMMEDIATES) {
            capabilities.spirv_version = Some(hardware.spirv_version);
            capabilities.scalar_layout = hardware.has_scalar_layout && device.is_none();
            // wgpu enables them wherever the driver has them.
            capabilities.integer_dot_products = hardware.has_dot_products;
            if capabilities.shader_f16 {
                capabilities.arithmetic = hardware.driver.arithmetic();
            }
        }
    }
    info.heaps.extend(crate::heap::query(adapter).map(|own| own.heap));
    capabilities.software = kind == DeviceKind::Software;
    (capabilities.browser, capabilities.checks_loads) = (BROWSER, true);
    capabilities.custom_matrices_only = capabilities.spirv_version.is_none();
    // On Direct3D 12, naga only guesses them from the number of the thread.
    capabilities.subgroup_ids =
        matches!(about.backend, wgpu::Backend::Vulkan | wgpu::Backend::Metal);
    if options.worst_arithmetic {
        capabilities.assume_the_worst();
    }

    // WebGPU itself cannot map a buffer that kernels use.
    info.upload = host::choose_upload(
        &info,
        if portable { Some(UploadPath::Staged) } else { options.upload },
    );
    let max_binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    host::describe(&mut info, &capabilities, max_binding_bytes);
    Offer { info, capabilities, features, limits, portable }
}

/// Opens an adapter with the features that its offer has.
pub async fn open(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
    #[allow(unused_variables)] capabilities: &Capabilities,
) -> Result<(wgpu::Device, wgpu::Queue), String> {
    #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
    if capabilities.scalar_layout {
        return vulkan::open_with_scalar_layout(adapter, descriptor);
    }
    adapter.request_device(descriptor).await.map_err(|error| error.to_string())
}

/// The features that only custom kernels use, and what each allows them.
const EXTRAS: [(Features, &[SpirvCapability]); 5] = {
    use SpirvCapability::*;
    let subgroups = &[
        GroupNonUniformVote,
        GroupNonUniformBallot,
        GroupNonUniformShuffleRelative,
        GroupNonUniformQuad,
    ];
    [
        (Features::SHADER_I16, &[Int16]),
        (Features::SHADER_INT64, &[Int64]),
        (Features::SHADER_F64, &[Float64]),
        (Features::SUBGROUP, subgroups),
        (Features::PASSTHROUGH_SHADERS, &[]),
    ]
};

/// The features that kernels can use.
fn kernel_features() -> Features {
    // In a browser, wgpu panics on immediates even if the adapter has them.
    let native = Features::IMMEDIATES
        | Features::EXPERIMENTAL_COOPERATIVE_MATRIX
        | Features::TIMESTAMP_QUERY;
    let native = EXTRAS.iter().fold(native, |all, (feature, _)| all | *feature);
    Features::SHADER_F16 | Features::SUBGROUP | if BROWSER { Features::empty() } else { native }
}

fn capabilities(
    adapter: &wgpu::Adapter,
    features: Features,
    limits: &wgpu::Limits,
) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.storage_bindings = limits.max_storage_buffers_per_shader_stage;
    capabilities.workgroup_bytes = limits.max_compute_workgroup_storage_size;
    capabilities.workgroup_invocations =
        limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    capabilities.workgroup_sides = [
        limits.max_compute_workgroup_size_x,
        limits.max_compute_workgroup_size_y,
        limits.max_compute_workgroup_size_z,
    ];
    capabilities.workgroups = [limits.max_compute_workgroups_per_dimension; 3];
    let extras = EXTRAS.iter().filter(|(feature, _)| features.contains(*feature));
    capabilities.extras = extras.flat_map(|(_, allowed)| allowed.iter().copied()).collect();
    capabilities.shader_f16 = features.contains(Features::SHADER_F16);
    if features.contains(Features::IMMEDIATES) {
        capabilities.immediate_bytes = limits.max_immediate_size;
    }
    if features.contains(Features::SUBGROUP) {
        let about = adapter.get_info();
        let (min, max) = (about.subgroup_min_size, about.subgroup_max_size);
        capabilities.subgroups = Some(SubgroupSizes { min, max });
    }
    if features.contains(Features::SUBGROUP | Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
        let dtype = |scalar| match scalar {
            wgpu::CooperativeScalarType::F16 if capabilities.shader_f16 => Some(DType::F16),
            wgpu::CooperativeScalarType::F32 => Some(DType::F32),
            _ => None,
        };
        let shape = |product: wgpu::CooperativeMatrixProperties| {
            let (m, n, k) = (product.m_size, product.n_size, product.k_size);
            let (input, accumulator) = (dtype(product.ab_type)?, dtype(product.cr_type)?);
            (!product.saturating_accumulation).then_some(MatrixShape {
                m,
                n,
                k,
                input,
                accumulator,
            })
        };
        capabilities.matrices =
            adapter.cooperative_matrix_properties().into_iter().filter_map(shape).collect();
    }
    capabilities
}

//! The optional features that the backend uses: which a device offers, and how to enable them.

use std::ffi::CStr;

use ash::{ext, khr, vk};
use heapwise_backend::DType;
use heapwise_shaders::{Capabilities, MatrixShape, SpirvCapability, SubgroupSizes};

use super::Adapter;

/// The subgroup size that kernels are tuned for.
const PREFERRED_SUBGROUP: u32 = 32;

/// The workgroup that every device must be able to run.
const MIN_WORKGROUP: u32 = 256;

/// The features to enable. The default is none.
#[derive(Default)]
pub struct Features {
    pub capabilities: Capabilities,
    pub subgroup_control: SubgroupControl,
    /// Whether semaphores can count, which the copy queue needs.
    pub timelines: bool,
    pub extensions: Vec<&'static CStr>,
}

/// What a pipeline may ask of its subgroups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SubgroupControl {
    /// Nothing.
    #[default]
    None,
    /// That they are full, at a size of the driver's choice.
    Full,
    /// That they are full and of this size.
    Pinned(u32),
}

/// The structures that query and enable the features.
#[derive(Default)]
pub struct FeatureChain {
    storage16: vk::PhysicalDevice16BitStorageFeatures<'static>,
    float16: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
    subgroup_types: vk::PhysicalDeviceShaderSubgroupExtendedTypesFeatures<'static>,
    size_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    memory_model: vk::PhysicalDeviceVulkanMemoryModelFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    timelines: vk::PhysicalDeviceTimelineSemaphoreFeatures<'static>,
    storage8: vk::PhysicalDevice8BitStorageFeatures<'static>,
    scalar_layout: vk::PhysicalDeviceScalarBlockLayoutFeatures<'static>,
    dot_products: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    base: vk::PhysicalDeviceFeatures,
}

/// The extensions behind [`FeatureChain`], in its order, and the versions that took them in.
const EXTENSIONS: [(&CStr, u32); 9] = [
    (khr::shader_float16_int8::NAME, vk::API_VERSION_1_2),
    (khr::shader_subgroup_extended_types::NAME, vk::API_VERSION_1_2),
    (ext::subgroup_size_control::NAME, vk::API_VERSION_1_3),
    (khr::vulkan_memory_model::NAME, vk::API_VERSION_1_2),
    (khr::cooperative_matrix::NAME, u32::MAX),
    (khr::timeline_semaphore::NAME, vk::API_VERSION_1_2),
    (khr::_8bit_storage::NAME, vk::API_VERSION_1_2),
    (ext::scalar_block_layout::NAME, vk::API_VERSION_1_2),
    (khr::shader_integer_dot_product::NAME, vk::API_VERSION_1_3),
];

/// The subgroup operations that only custom kernels use.
const SUBGROUP_EXTRAS: [(vk::SubgroupFeatureFlags, SpirvCapability); 5] = [
    (vk::SubgroupFeatureFlags::VOTE, SpirvCapability::GroupNonUniformVote),
    (vk::SubgroupFeatureFlags::BALLOT, SpirvCapability::GroupNonUniformBallot),
    (vk::SubgroupFeatureFlags::SHUFFLE_RELATIVE, SpirvCapability::GroupNonUniformShuffleRelative),
    (vk::SubgroupFeatureFlags::CLUSTERED, SpirvCapability::GroupNonUniformClustered),
    (vk::SubgroupFeatureFlags::QUAD, SpirvCapability::GroupNonUniformQuad),
];

impl FeatureChain {
    /// Enables `features` and nothing more: robust buffer access would slow every load.
    pub fn enabling(features: &Features) -> Self {
        let f16 = features.capabilities.shader_f16.into();
        let controlled = (features.subgroup_control != SubgroupControl::None).into();
        let matrices = (!features.capabilities.matrices.is_empty()).into();
        let mut chain = Self::default();
        chain.float16.shader_float16 = f16;
        chain.storage16.storage_buffer16_bit_access = f16;
        chain.storage16.uniform_and_storage_buffer16_bit_access = f16;
        chain.subgroup_types.shader_subgroup_extended_types = f16;
        chain.size_control.subgroup_size_control = controlled;
        chain.size_control.compute_full_subgroups = controlled;
        chain.memory_model.vulkan_memory_model = matrices;
        chain.memory_model.vulkan_memory_model_device_scope = matrices;
        chain.matrices.cooperative_matrix = matrices;
        chain.timelines.timeline_semaphore = features.timelines.into();
        chain.scalar_layout.scalar_block_layout = features.capabilities.scalar_layout.into();
        chain.dot_products.shader_integer_dot_product =
            features.capabilities.integer_dot_products.into();
        for (capability, flag) in chain.extras() {
            *flag = features.capabilities.extras.contains(&capability).into();
        }
        chain
    }

    /// The features that only custom kernels use, and what each allows them.
    fn extras(&mut self) -> [(SpirvCapability, &mut vk::Bool32); 5] {
        [
            (SpirvCapability::Int8, &mut self.float16.shader_int8),
            (SpirvCapability::Int16, &mut self.base.shader_int16),
            (SpirvCapability::Int64, &mut self.base.shader_int64),
            (SpirvCapability::Float64, &mut self.base.shader_float64),
            (
                SpirvCapability::StorageBuffer8BitAccess,
                &mut self.storage8.storage_buffer8_bit_access,
            ),
        ]
    }

    /// Links, once, the structures that a device of this version knows with these extensions.
    pub fn link(&mut self, version: u32, extensions: &[&CStr]) -> vk::PhysicalDeviceFeatures2<'_> {
        let groups: [&mut dyn vk::ExtendsPhysicalDeviceFeatures2; 9] = [
            &mut self.float16,
            &mut self.subgroup_types,
            &mut self.size_control,
            &mut self.memory_model,
            &mut self.matrices,
            &mut self.timelines,
            &mut self.storage8,
            &mut self.scalar_layout,
            &mut self.dot_products,
        ];
        let first = vk::PhysicalDeviceFeatures2::default()
            .features(self.base)
            .push_next(&mut self.storage16);
        let known = |(name, promoted)| version >= promoted || extensions.contains(&name);
        let groups = groups.into_iter().zip(EXTENSIONS).filter(|&(_, extension)| known(extension));
        groups.fold(first, |chain, (group, _)| chain.push_next(group))
    }
}

impl Features {
    /// All that the device offers.
    pub fn offered(adapter: &Adapter) -> Self {
        let extensions = EXTENSIONS
            .into_iter()
            .filter(|&(name, promoted)| adapter.version() < promoted && adapter.has(name))
            .map(|(name, _)| name)
            .collect();
        let mut features = Self { extensions, capabilities: adapter.limits(), ..Self::default() };
        let mut chain = FeatureChain::default();
        let mut linked = chain.link(adapter.version(), &features.extensions);
        // SAFETY: The device has Vulkan 1.1, and knows every structure in the chain.
        unsafe { adapter.instance.raw.get_physical_device_features2(adapter.raw, &mut linked) };
        chain.base = linked.features;
        let extras = chain.extras().into_iter().filter(|(_, flag)| **flag == vk::TRUE);
        features.capabilities.extras.extend(extras.map(|(capability, _)| capability));
        features.capabilities.scalar_layout = chain.scalar_layout.scalar_block_layout == vk::TRUE;

        let all = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag == vk::TRUE);
        features.timelines = all(&[chain.timelines.timeline_semaphore]);
        // naga declares both kinds of 16-bit access in every shader that uses f16.
        features.capabilities.shader_f16 = all(&[
            chain.float16.shader_float16,
            chain.storage16.storage_buffer16_bit_access,
            chain.storage16.uniform_and_storage_buffer16_bit_access,
            chain.subgroup_types.shader_subgroup_extended_types,
        ]);
        let driver = adapter.driver();
        features.capabilities.integer_dot_products =
            all(&[chain.dot_products.shader_integer_dot_product]) && driver.favours_dot_products();
        if features.capabilities.shader_f16 {
            features.capabilities.arithmetic = driver.arithmetic();
        }

        let subgroups: vk::PhysicalDeviceSubgroupProperties = adapter.query(true);
        let operations = vk::SubgroupFeatureFlags::BASIC
            | vk::SubgroupFeatureFlags::ARITHMETIC
            | vk::SubgroupFeatureFlags::SHUFFLE;
        if !subgroups.supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
            || !subgroups.supported_operations.contains(operations)
        {
            return features;
        }
        let others = SUBGROUP_EXTRAS
            .iter()
            .filter(|(flag, _)| subgroups.supported_operations.contains(*flag));
        features.capabilities.extras.extend(others.map(|&(_, capability)| capability));
        let size_control = &chain.size_control;
        let controlled =
            all(&[size_control.subgroup_size_control, size_control.compute_full_subgroups]);
        let limits = controlled.then(|| adapter.query(true));
        let (control, sizes) = choose_subgroups(subgroups.subgroup_size, limits);
        if let (SubgroupControl::Pinned(size), Some(limits)) = (control, limits) {
            let most = size.saturating_mul(limits.max_compute_workgroup_subgroups);
            let invocations = &mut features.capabilities.workgroup_invocations;
            *invocations = most.min(*invocations);
        }
        features.subgroup_control = control;
        features.capabilities.subgroups = Some(sizes);
        features.capabilities.subgroup_ids = true;
        let matrices = [
            chain.matrices.cooperative_matrix,
            chain.memory_model.vulkan_memory_model,
            chain.memory_model.vulkan_memory_model_device_scope,
        ];
        if controlled && all(&matrices) && driver.has_matrix_units() {
            features.capabilities.matrices = matrix_shapes(adapter, &features.capabilities);
        }
        features
    }
}

/// How to control subgroups, and the sizes that a kernel may then meet.
fn choose_subgroups(
    reported: u32,
    limits: Option<vk::PhysicalDeviceSubgroupSizeControlProperties>,
) -> (SubgroupControl, SubgroupSizes) {
    let Some(limits) = limits else {
        // Such a driver may run fewer invocations than it reports.
        return (SubgroupControl::None, SubgroupSizes { min: reported.min(4), max: reported });
    };
    let (min, max) = (limits.min_subgroup_size, limits.max_subgroup_size);
    let size = PREFERRED_SUBGROUP.max(min).min(max);
    if limits.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
        && size.saturating_mul(limits.max_compute_workgroup_subgroups) >= MIN_WORKGROUP
    {
        return (SubgroupControl::Pinned(size), SubgroupSizes { min: size, max: size });
    }
    (SubgroupControl::Full, SubgroupSizes { min, max })
}

/// The device's cooperative matrix products of floats.
fn matrix_shapes(adapter: &Adapter, capabilities: &Capabilities) -> Vec<MatrixShape> {
    let instance = &adapter.instance;
    let extension = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
    // SAFETY: The device has the extension, since it has the extension's feature.
    let offered =
        unsafe { extension.get_physical_device_cooperative_matrix_properties(adapter.raw) };
    let dtype = |component| match component {
        vk::ComponentTypeKHR::FLOAT16 if capabilities.shader_f16 => Some(DType::F16),
        vk::ComponentTypeKHR::FLOAT32 => Some(DType::F32),
        _ => None,
    };
    let shape = |product: vk::CooperativeMatrixPropertiesKHR| {
        let [m, n, k] = [product.m_size, product.n_size, product.k_size];
        let usable = product.scope == vk::ScopeKHR::SUBGROUP
            && product.saturating_accumulation == vk::FALSE
            && (product.a_type, product.c_type) == (product.b_type, product.result_type);
        let (input, accumulator) = (dtype(product.a_type)?, dtype(product.c_type)?);
        usable.then_some(MatrixShape { m, n, k, input, accumulator })
    };
    offered.unwrap_or_default().into_iter().filter_map(shape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(min: u32, max: u32, most_subgroups: u32, pins: bool) -> (SubgroupControl, [u32; 2]) {
        let stages = if pins { vk::ShaderStageFlags::COMPUTE } else { Default::default() };
        let limits = vk::PhysicalDeviceSubgroupSizeControlProperties::default()
            .min_subgroup_size(min)
            .max_subgroup_size(max)
            .max_compute_workgroup_subgroups(most_subgroups)
            .required_subgroup_size_stages(stages);
        let (control, sizes) = choose_subgroups(max, Some(limits));
        (control, [sizes.min, sizes.max])
    }

    #[test]
    fn subgroups_are_pinned_as_near_to_32_as_the_device_allows() {
        assert_eq!(choice(8, 32, 64, true), (SubgroupControl::Pinned(32), [32, 32]));
        assert_eq!(choice(32, 64, u32::MAX, true), (SubgroupControl::Pinned(32), [32, 32]));
        assert_eq!(choice(64, 128, 16, true), (SubgroupControl::Pinned(64), [64, 64]));
        assert_eq!(choice(8, 8, 32, true), (SubgroupControl::Pinned(8), [8, 8]));
    }

    #[test]
    fn a_size_that_cannot_be_pinned_for_every_workgroup_is_reported_as_a_range() {
        assert_eq!(choice(32, 64, 32, false), (SubgroupControl::Full, [32, 64]));
        assert_eq!(choice(8, 16, 8, true), (SubgroupControl::Full, [8, 16]));
    }

    #[test]
    fn a_reported_size_is_only_an_upper_bound_without_size_control() {
        let expected = (SubgroupControl::None, SubgroupSizes { min: 4, max: 32 });
        assert_eq!(choose_subgroups(32, None), expected);
    }
}

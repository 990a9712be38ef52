//! Hides the features and extensions that the profile lacks.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::ptr;

use ash::vk::{self, TaggedStructure};

use super::dispatch::INSTANCES;
use super::{chain, settings, violation};
use crate::profile::Feature;

/// A `VkBool32` that is false on a GPU that lacks `feature`.
struct Flag {
    feature: Feature,
    s_type: vk::StructureType,
    offset: usize,
    field: &'static str,
}

macro_rules! flags {
    ($($feature:ident { $($structure:ident: $($field:ident).+,)* })*) => {
        &[$($(Flag {
            feature: Feature::$feature,
            s_type: vk::$structure::STRUCTURE_TYPE,
            offset: offset_of!(vk::$structure<'_>, $($field).+),
            field: stringify!($($field).+),
        },)*)*]
    };
}

const FLAGS: &[Flag] = flags! {
    ShaderFloat16 {
        PhysicalDeviceVulkan12Features: shader_float16,
        PhysicalDeviceShaderFloat16Int8Features: shader_float16,
    }
    StorageBuffer16BitAccess {
        PhysicalDeviceVulkan11Features: storage_buffer16_bit_access,
        PhysicalDeviceVulkan11Features: uniform_and_storage_buffer16_bit_access,
        PhysicalDevice16BitStorageFeatures: storage_buffer16_bit_access,
        PhysicalDevice16BitStorageFeatures: uniform_and_storage_buffer16_bit_access,
    }
    BufferDeviceAddress {
        PhysicalDeviceVulkan12Features: buffer_device_address,
        PhysicalDeviceBufferDeviceAddressFeatures: buffer_device_address,
        PhysicalDeviceBufferDeviceAddressFeaturesEXT: buffer_device_address,
    }
    ShaderInt64 {
        PhysicalDeviceFeatures2: features.shader_int64,
        PhysicalDeviceVulkan12Features: shader_buffer_int64_atomics,
        PhysicalDeviceVulkan12Features: shader_shared_int64_atomics,
        PhysicalDeviceShaderAtomicInt64Features: shader_buffer_int64_atomics,
        PhysicalDeviceShaderAtomicInt64Features: shader_shared_int64_atomics,
        PhysicalDeviceShaderImageAtomicInt64FeaturesEXT: shader_image_int64_atomics,
    }
    CooperativeMatrix {
        PhysicalDeviceCooperativeMatrixFeaturesNV: cooperative_matrix,
        PhysicalDeviceCooperativeMatrixFeaturesKHR: cooperative_matrix,
        PhysicalDeviceCooperativeMatrixFeaturesKHR: cooperative_matrix_robust_buffer_access,
    }
};

const EXTENSIONS: &[(Feature, &CStr)] = &[
    (Feature::StorageBuffer16BitAccess, c"VK_KHR_16bit_storage"),
    (Feature::BufferDeviceAddress, c"VK_KHR_buffer_device_address"),
    (Feature::BufferDeviceAddress, c"VK_EXT_buffer_device_address"),
    (Feature::ShaderInt64, c"VK_KHR_shader_atomic_int64"),
    (Feature::ShaderInt64, c"VK_EXT_shader_image_atomic_int64"),
    (Feature::CooperativeMatrix, c"VK_KHR_cooperative_matrix"),
    (Feature::CooperativeMatrix, c"VK_NV_cooperative_matrix"),
    (Feature::CooperativeMatrix, c"VK_NV_cooperative_matrix2"),
    (Feature::MemoryBudget, vk::EXT_MEMORY_BUDGET_NAME),
    (Feature::ExternalMemoryHost, c"VK_EXT_external_memory_host"),
];

impl Flag {
    /// The field as Vulkan spells it.
    fn name(&self) -> String {
        let mut words = self.field.rsplit(['.', ' ']).next().unwrap_or_default().split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
    }
}

/// Each flag in a chain that the profile lacks, with its place.
///
/// # Safety
///
/// The chain is valid, and outlives the iterator.
unsafe fn lacking(
    first: *const vk::PhysicalDeviceFeatures2<'_>,
) -> impl Iterator<Item = (&'static Flag, *mut vk::Bool32)> {
    // SAFETY: as the caller promises.
    unsafe { chain(first) }.flat_map(|(s_type, structure)| {
        let flags = FLAGS.iter().filter(move |flag| flag.s_type == s_type);
        let flags = flags.filter(|flag| settings().profile.lacks(flag.feature));
        flags.map(move |flag| (flag, structure.wrapping_byte_add(flag.offset).cast()))
    })
}

pub unsafe extern "system" fn get_physical_device_features(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceFeatures,
) {
    let mut all = vk::PhysicalDeviceFeatures2::default();
    // SAFETY: the arguments are the caller's, and each place lies in `all`.
    unsafe {
        INSTANCES.of(physical).next.get_physical_device_features()(physical, &mut all.features);
        lacking(&raw mut all).for_each(|(_, place)| place.write(vk::FALSE));
        out.write(all.features);
    }
}

pub unsafe extern "system" fn get_physical_device_features2(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceFeatures2<'_>,
) {
    // SAFETY: the arguments are the caller's, and each place lies in the chain that it wants filled.
    unsafe {
        INSTANCES.of(physical).next.get_physical_device_features2()(physical, out);
        lacking(out).for_each(|(_, place)| place.write(vk::FALSE));
    }
}

/// Whether the GPU has every feature that `info` enables. The loader checks the extensions.
///
/// # Safety
///
/// The pointers in `info` are valid.
pub unsafe fn check_enabled(info: &vk::DeviceCreateInfo<'_>) -> bool {
    let mut has_all = true;
    // SAFETY: each place lies in `all` or in the chain of `info`, and is only read.
    unsafe {
        let features = info.p_enabled_features.as_ref().copied().unwrap_or_default();
        let mut all = vk::PhysicalDeviceFeatures2::default().features(features);
        all.p_next = info.p_next.cast_mut();
        for (flag, _) in lacking(&all).filter(|&(_, place)| *place != vk::FALSE) {
            violation(format_args!("enabled {}, which the device lacks", flag.name()));
            has_all = false;
        }
    }
    has_all
}

/// Changes the driver's list into the GPU's.
fn rewrite(extensions: &mut Vec<vk::ExtensionProperties>) {
    let is_named = |extension: &vk::ExtensionProperties, name: &CStr| {
        extension.extension_name_as_c_str() == Ok(name)
    };
    // The layer answers this query itself, so an old lavapipe has it too. The loader keeps from a
    // driver any extension that the driver lacks.
    let budget = vk::EXT_MEMORY_BUDGET_NAME;
    if !extensions.iter().any(|extension| is_named(extension, budget)) {
        let added = vk::ExtensionProperties::default();
        extensions
            .extend(added.spec_version(vk::EXT_MEMORY_BUDGET_SPEC_VERSION).extension_name(budget));
    }
    for &(_, name) in EXTENSIONS.iter().filter(|(feature, _)| settings().profile.lacks(*feature)) {
        extensions.retain(|extension| !is_named(extension, name));
    }
}

pub unsafe extern "system" fn enumerate_device_extension_properties(
    physical: vk::PhysicalDevice,
    layer: *const c_char,
    count: *mut u32,
    out: *mut vk::ExtensionProperties,
) -> vk::Result {
    // SAFETY: the arguments are the caller's. `all` has room for `total` extensions, and `out` for
    // `count` unless it is null.
    unsafe {
        let next = INSTANCES.of(physical).next.enumerate_device_extension_properties();
        if layer.as_ref().is_some_and(|&first| first != 0) {
            return next(physical, layer, count, out);
        }
        let mut total = 0;
        let mut result = next(physical, ptr::null(), &mut total, ptr::null_mut());
        let mut all = vec![vk::ExtensionProperties::default(); total as usize];
        if result == vk::Result::SUCCESS {
            result = next(physical, ptr::null(), &mut total, all.as_mut_ptr());
        }
        if result != vk::Result::SUCCESS {
            return result;
        }
        all.truncate(total as usize);
        rewrite(&mut all);
        let mut given = all.len();
        if !out.is_null() {
            given = given.min(*count as usize);
            out.copy_from_nonoverlapping(all.as_ptr(), given);
        }
        count.write(given as u32);
        if given < all.len() { vk::Result::INCOMPLETE } else { vk::Result::SUCCESS }
    }
}

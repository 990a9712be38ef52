//! What a driver says of its arithmetic.

use ash::vk;
use heapwise_shaders::host::VulkanDriver;

/// What decides how far a driver is trusted.
pub fn describe_driver(
    identity: &vk::PhysicalDeviceDriverProperties<'_>,
    dots: &vk::PhysicalDeviceShaderIntegerDotProductProperties<'_>,
    floats: &vk::PhysicalDeviceFloatControlsProperties<'_>,
) -> VulkanDriver {
    let mixed = dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated;
    let signed = dots.integer_dot_product4x8_bit_packed_signed_accelerated;
    let independence = [floats.denorm_behavior_independence, floats.rounding_mode_independence];
    VulkanDriver {
        id: identity.driver_id.as_raw(),
        accelerates_mixed_dot_products: mixed == vk::TRUE,
        accelerates_signed_dot_products: signed == vk::TRUE,
        preserves_f16_subnormals: floats.shader_denorm_preserve_float16 == vk::TRUE,
        rounds_f16_to_even: floats.shader_rounding_mode_rte_float16 == vk::TRUE,
        independence: independence.map(|own| own.as_raw()),
    }
}

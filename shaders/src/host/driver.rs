//! How far to trust a Vulkan driver, by what it says of itself.

use crate::Arithmetic;

/// `VK_DRIVER_ID_AMD_PROPRIETARY` and `VK_DRIVER_ID_AMD_OPEN_SOURCE`, which share their code.
const AMD_DRIVERS: [i32; 2] = [1, 2];

/// `VK_DRIVER_ID_MESA_LLVMPIPE`.
const LAVAPIPE: i32 = 13;

/// `VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE`.
const NO_INDEPENDENCE: i32 = 2;

/// Some properties of a Vulkan device. Those that it does not report are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct VulkanDriver {
    /// `driverID`.
    pub id: i32,
    /// `integerDotProduct4x8BitPackedMixedSignednessAccelerated`.
    pub accelerates_mixed_dot_products: bool,
    /// `integerDotProduct4x8BitPackedSignedAccelerated`.
    pub accelerates_signed_dot_products: bool,
    /// `shaderDenormPreserveFloat16`.
    pub preserves_f16_subnormals: bool,
    /// `shaderRoundingModeRTEFloat16`.
    pub rounds_f16_to_even: bool,
    /// `denormBehaviorIndependence` and `roundingModeIndependence`.
    pub independence: [i32; 2],
}

impl VulkanDriver {
    /// Whether the cooperative matrices that it lists are hardware. AMD's own drivers list them on
    /// every card. The units came with RDNA 3, as did the dot product of mixed signs.
    pub fn has_matrix_units(&self) -> bool {
        !AMD_DRIVERS.contains(&self.id) || self.accelerates_mixed_dot_products
    }

    /// Whether to use its integer dot products, if it has them. lavapipe is where their kernel is tested.
    pub fn favours_dot_products(&self) -> bool {
        self.accelerates_signed_dot_products || self.id == LAVAPIPE
    }

    /// What its float controls can promise to SPIR-V that asks for them.
    pub fn arithmetic(&self) -> Arithmetic {
        let is_exact = self.preserves_f16_subnormals
            && self.rounds_f16_to_even
            && !self.independence.contains(&NO_INDEPENDENCE);
        if is_exact { Arithmetic::ExactF16 } else { Arithmetic::Unspecified }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amds_own_drivers_have_matrix_units_only_from_rdna_3() {
        let has_units = |id, accelerates_mixed_dot_products| {
            VulkanDriver { id, accelerates_mixed_dot_products, ..Default::default() }
                .has_matrix_units()
        };
        let (windows, amdvlk, radv, nvidia) = (1, 2, 3, 4);
        assert!(!has_units(windows, false) && !has_units(amdvlk, false));
        assert!(has_units(windows, true) && has_units(radv, false) && has_units(nvidia, false));
    }

    #[test]
    fn native_conversions_need_both_controls_for_f16_alone() {
        let both = VulkanDriver {
            preserves_f16_subnormals: true,
            rounds_f16_to_even: true,
            ..Default::default()
        };
        assert_eq!(both.arithmetic(), Arithmetic::ExactF16);
        for driver in [
            VulkanDriver { preserves_f16_subnormals: false, ..both },
            VulkanDriver { rounds_f16_to_even: false, ..both },
            VulkanDriver { independence: [1, NO_INDEPENDENCE], ..both },
        ] {
            assert_eq!(driver.arithmetic(), Arithmetic::Unspecified);
        }
    }
}

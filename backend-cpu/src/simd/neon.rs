//! NEON on 64-bit Arm.

use std::arch::aarch64::{
    float32x4_t, uint16x4_t, vcvt_f16_f32, vcvt_f32_f16, vreinterpret_f16_u16, vreinterpret_u16_f16,
};

use super::Isa;

pulp::simd_type! {
    /// Armv8 and later.
    pub struct Neon {
        neon: "neon",
    }
}

impl Isa for Neon {
    type Vector = float32x4_t;
    type Halves = uint16x4_t;

    const NAME: &'static str = "neon";
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        Self::vectorize(self, body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        self.neon.vdupq_n_f32(value)
    }

    #[inline(always)]
    fn add(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        self.neon.vaddq_f32(a, b)
    }

    #[inline(always)]
    fn mul(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        self.neon.vmulq_f32(a, b)
    }

    #[inline(always)]
    fn max(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        self.neon.vmaxq_f32(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        self.neon.vfmaq_f32(c, a, b)
    }

    #[inline(always)]
    fn interleave(self, a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] {
        [self.neon.vzip1q_f32(a, b), self.neon.vzip2q_f32(a, b)]
    }

    #[inline(always)]
    fn widen_f16(self, halves: uint16x4_t) -> float32x4_t {
        // SAFETY: `self` proves NEON, which includes conversion from and to half precision.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u16(halves)) }
    }

    #[inline(always)]
    fn widen_bf16(self, halves: uint16x4_t) -> float32x4_t {
        bytemuck::cast(self.neon.vshll_n_u16::<16>(halves))
    }

    #[inline(always)]
    fn narrow_f16(self, vector: float32x4_t) -> uint16x4_t {
        // SAFETY: as in `widen_f16`.
        unsafe { vreinterpret_u16_f16(vcvt_f16_f32(vector)) }
    }

    #[inline(always)]
    fn widen_i8(self, values: &[i8]) -> float32x4_t {
        let words: [i32; 4] = std::array::from_fn(|i| values[i].into());
        self.neon.vcvtq_f32_s32(bytemuck::cast(words))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: [u8; 16]) -> [u8; 16] {
        bytemuck::cast(self.neon.vqtbl1q_u8(bytemuck::cast(table), bytemuck::cast(indices)))
    }
}

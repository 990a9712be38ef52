//! What every CPU of the target has: arrays of four, which the compiler maps to SSE2 and the like.

use std::array::from_fn;

use super::{Float, Isa};

#[derive(Clone, Copy, Debug)]
pub struct Baseline;

impl Isa for Baseline {
    type Vector = [f32; 4];
    type Halves = [u16; 4];

    const NAME: &'static str = "baseline";
    const REGISTERS: usize = 16;

    #[inline]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn add(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] + b[i])
    }

    #[inline(always)]
    fn mul(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(always)]
    fn max(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline(always)]
    fn interleave(self, a: [f32; 4], b: [f32; 4]) -> [[f32; 4]; 2] {
        [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
    }

    #[inline(always)]
    fn widen_f16(self, halves: [u16; 4]) -> [f32; 4] {
        from_fn(|i| half::f16::from_bits(halves[i]).widen())
    }

    #[inline(always)]
    fn widen_bf16(self, halves: [u16; 4]) -> [f32; 4] {
        from_fn(|i| half::bf16::from_bits(halves[i]).widen())
    }

    #[inline(always)]
    fn narrow_f16(self, vector: [f32; 4]) -> [u16; 4] {
        from_fn(|i| half::f16::narrow(vector[i]).to_bits())
    }

    #[inline(always)]
    fn widen_i8(self, values: &[i8]) -> [f32; 4] {
        from_fn(|i| values[i].into())
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: [u8; 16]) -> [u8; 16] {
        indices.map(|index| table[usize::from(index % 16)])
    }

    #[inline(always)]
    fn fma(self, a: f32, b: f32, c: f32) -> f32 {
        a * b + c
    }

    #[inline(always)]
    fn fma_f64(self, a: f64, b: f64, c: f64) -> f64 {
        a * b + c
    }
}

//! The instruction sets that kernels are compiled for.
//!
//! A kernel is generic over [`Isa`]. Its inner loops run inside [`Isa::vectorize`], where the
//! compiler may use that set's instructions, so all that they call is `#[inline(always)]`. Loops
//! that keep sums in registers use explicit vectors; elementwise loops are plain, branch-free
//! Rust that the compiler vectorises.

mod baseline;
#[cfg(target_arch = "x86_64")]
pub mod bf16_unit;
pub mod blocks;
mod float;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
pub mod special;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::Pod;

pub use baseline::Baseline;
pub use float::Float;
pub(crate) use float::with_float;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

/// The most lanes in any vector.
pub const MAX_LANES: usize = 16;

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// Repeats `$body` for each `$index` below `$count`, a constant of at most 16. An array of vectors
/// stays in registers only if every loop over it is unrolled, which the compiler does not promise.
macro_rules! unroll {
    ($index:ident in ..$count:expr => $body:block) => {
        unroll!($index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    };
}
pub(crate) use unroll;

/// A proof that the CPU has an instruction set, and the operations written with it.
pub trait Isa: Copy + Send + Sync + 'static {
    /// [`LANES`](Self::LANES) of `f32`.
    type Vector: Pod;
    /// [`LANES`](Self::LANES) of a 16-bit float.
    type Halves: Pod;

    const NAME: &'static str;
    const REGISTERS: usize;
    const LANES: usize = size_of::<Self::Vector>() / size_of::<f32>();

    /// Calls `body`, which must be `#[inline(always)]`, compiled for this instruction set.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.mul_add(b, self.splat(-1.0), a)
    }

    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The larger; either, if one is NaN.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a * b + c`, fused if that is fast.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    /// `[a0, b0, a1, b1, ..]`, in two vectors.
    fn interleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// The even lanes of two vectors, and the odd ones.
    #[inline(always)]
    fn deinterleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2] {
        let (both, mut halves) = ([a, b], [a, b]);
        let (from, to): (&[f32], &mut [f32]) =
            (bytemuck::cast_slice(&both), bytemuck::cast_slice_mut(&mut halves));
        unroll!(lane in ..Self::LANES => {
            [to[lane], to[Self::LANES + lane]] = [from[2 * lane], from[2 * lane + 1]];
        });
        halves
    }

    /// The lanes of two vectors at the `u32` indices whose bits `indices` holds, which wrap around.
    #[inline(always)]
    fn permute(self, table: [Self::Vector; 2], indices: Self::Vector) -> Self::Vector {
        let table: &[f32] = bytemuck::cast_slice(&table);
        self.lanewise(indices, indices, |index, _| table[index.to_bits() as usize % table.len()])
    }

    fn widen_f16(self, halves: Self::Halves) -> Self::Vector;

    fn widen_bf16(self, halves: Self::Halves) -> Self::Vector;

    fn narrow_f16(self, vector: Self::Vector) -> Self::Halves;

    /// The first lanes of `values`.
    fn widen_i8(self, values: &[i8]) -> Self::Vector;

    /// The entries of a table at indices below 16.
    fn look_up(self, table: [u8; 16], indices: [u8; 16]) -> [u8; 16];

    #[inline(always)]
    fn splat_f16(self, bits: u16) -> Self::Vector {
        let halves = [bits; MAX_LANES];
        self.widen_f16(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&halves[..Self::LANES])))
    }

    /// [`mul_add`](Self::mul_add) of one lane, for loops that the compiler vectorises.
    #[inline(always)]
    fn fma(self, a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }

    #[inline(always)]
    fn fma_f64(self, a: f64, b: f64, c: f64) -> f64 {
        a.mul_add(b, c)
    }

    /// A function of each pair of lanes, which must be simple enough for the compiler to vectorise.
    #[inline(always)]
    fn lanewise(
        self,
        a: Self::Vector,
        b: Self::Vector,
        function: impl Fn(f32, f32) -> f32,
    ) -> Self::Vector {
        let (mut results, others) = ([a], [b]);
        let others: &[f32] = bytemuck::cast_slice(&others);
        for (result, &other) in bytemuck::cast_slice_mut(&mut results).iter_mut().zip(others) {
            *result = function(*result, other);
        }
        results[0]
    }

    /// The first lanes of `values`.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::Vector {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::LANES]))
    }

    /// Overwrites the first lanes of `values`.
    #[inline(always)]
    fn store(self, values: &mut [f32], vector: Self::Vector) {
        values[..Self::LANES].copy_from_slice(bytemuck::cast_slice(&[vector]));
    }

    /// `values`, which are no more than the lanes, and then zeros.
    #[inline(always)]
    fn load_first(self, values: &[f32]) -> Self::Vector {
        if values.len() == Self::LANES {
            return self.load(values);
        }
        let mut lanes = [0.0; MAX_LANES];
        lanes[..values.len()].copy_from_slice(values);
        self.load(&lanes)
    }

    /// The same for up to two vectors, as a table to [`permute`](Self::permute).
    #[inline(always)]
    fn load_pair(self, values: &[f32]) -> [Self::Vector; 2] {
        let (low, high) = values.split_at(values.len().min(Self::LANES));
        [self.load_first(low), self.load_first(high)]
    }

    /// Fills `values`, which are no more than the lanes.
    #[inline(always)]
    fn store_first(self, values: &mut [f32], vector: Self::Vector) {
        match values.len() == Self::LANES {
            true => self.store(values, vector),
            false => values.copy_from_slice(&bytemuck::cast_slice(&[vector])[..values.len()]),
        }
    }

    /// The sum of the lanes of each of four vectors.
    #[inline(always)]
    fn sums(self, [a, b, c, d]: [Self::Vector; 4]) -> [f32; 4] {
        let [low, high] = self.interleave(a, c);
        let even = self.add(low, high);
        let [low, high] = self.interleave(b, d);
        let [low, high] = self.interleave(even, self.add(low, high));
        let mixed = [self.add(low, high)];
        let quarters: &[[f32; 4]] = bytemuck::cast_slice(&mixed);
        let mut sums = quarters[0];
        for quarter in &quarters[1..] {
            for lane in 0..4 {
                sums[lane] += quarter[lane];
            }
        }
        sums
    }

    /// Transposes the square held in the first [`LANES`](Self::LANES) vectors.
    #[inline(always)]
    fn transpose(self, square: &mut [Self::Vector; MAX_LANES]) {
        unroll!(_round in ..Self::LANES.ilog2() => {
            let before = *square;
            unroll!(i in ..Self::LANES / 2 => {
                [square[2 * i], square[2 * i + 1]] =
                    self.interleave(before[i], before[i + Self::LANES / 2]);
            });
        });
    }
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Baseline(Baseline),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

/// Evaluates `$body` with `$isa` bound to the [`Isa`] of a [`Level`].
macro_rules! with_isa {
    ($level:expr, $isa:ident => $body:expr) => {
        match $level {
            $crate::simd::Level::Baseline($isa) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512($isa) => $body,
        }
    };
}
pub(crate) use with_isa;

impl Level {
    pub const BASELINE: Self = Self::Baseline(Baseline);

    /// All that this CPU has, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            Avx512::try_new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2::try_new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            Neon::try_new().map(Self::Neon),
            Some(Self::BASELINE),
        ];
        levels.into_iter().flatten()
    }

    pub fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::BASELINE)
    }

    pub fn name(self) -> &'static str {
        fn name<S: Isa>(_: S) -> &'static str {
            S::NAME
        }
        with_isa!(self, isa => name(isa))
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register, flag or memory.
    unsafe {
        use std::arch::asm;
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    fn conversions_match_the_half_crate<S: Isa>(isa: S) {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        let patterns: Vec<u16> = (0..=u16::MAX).collect();
        let mut wide = vec![0.0; patterns.len()];
        bf16::widen_all(isa, bytemuck::cast_slice(&patterns), &mut wide);
        assert!(patterns.iter().zip(&wide).all(|(&p, &w)| same(bf16::from_bits(p).to_f32(), w)));
        f16::widen_all(isa, bytemuck::cast_slice(&patterns), &mut wide);
        assert!(patterns.iter().zip(&wide).all(|(&p, &w)| same(f16::from_bits(p).to_f32(), w)));

        // Every tie of either type, and its neighbours.
        let near_ties = (0..1u32 << 20).flat_map(|high| {
            [u32::MAX, 0, 1].map(|step| f32::from_bits((high << 12).wrapping_add(step)))
        });
        let values: Vec<f32> = near_ties.collect();
        let mut narrow = vec![f16::ZERO; values.len()];
        f16::narrow_all(isa, &values, &mut narrow);
        assert!(values.iter().zip(&narrow).all(|(&v, &n)| same(f16::from_f32(v).into(), n.into())));
        let mut narrow = vec![bf16::ZERO; values.len()];
        bf16::narrow_all(isa, &values, &mut narrow);
        assert!(values.iter().zip(narrow).all(|(&v, n)| same(bf16::from_f32(v).into(), n.into())));
    }

    #[test]
    fn every_instruction_set_converts_exactly() {
        for level in Level::available() {
            with_isa!(level, isa => conversions_match_the_half_crate(isa));
        }
    }
}

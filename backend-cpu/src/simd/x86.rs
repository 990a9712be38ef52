//! AVX2 and AVX-512.

use std::arch::x86_64::{
    __m128i, __m256, __m256i, __m512, _MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph,
    _mm256_maskload_ps, _mm256_maskstore_ps, _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps,
};

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::Isa;

pulp::simd_type! {
    /// Haswell, Zen and later.
    pub struct Avx2 {
        ssse3: "ssse3",
        avx: "avx",
        avx2: "avx2",
        fma: "fma",
        f16c: "f16c",
    }

    /// Skylake-SP, Zen 4 and later.
    pub struct Avx512 {
        ssse3: "ssse3",
        avx512f: "avx512f",
        avx512bw: "avx512bw",
        avx512dq: "avx512dq",
        avx512vl: "avx512vl",
    }
}

impl Avx2 {
    /// A mask of at most so many lanes.
    #[inline(always)]
    fn first_lanes(self, count: usize) -> __m256i {
        let count = self.avx._mm256_set1_epi32(count.min(Self::LANES) as i32);
        self.avx2._mm256_cmpgt_epi32(count, cast([0, 1, 2, 3, 4, 5, 6, 7i32]))
    }
}

impl Avx512 {
    #[inline(always)]
    fn first_lanes(count: usize) -> u16 {
        !(u32::MAX << count.min(Self::LANES)) as u16
    }
}

impl Isa for Avx2 {
    type Vector = __m256;
    type Halves = __m128i;

    const NAME: &'static str = "avx2";
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        Self::vectorize(self, body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        self.avx._mm256_set1_ps(value)
    }

    #[inline(always)]
    fn add(self, a: __m256, b: __m256) -> __m256 {
        self.avx._mm256_add_ps(a, b)
    }

    #[inline(always)]
    fn sub(self, a: __m256, b: __m256) -> __m256 {
        self.avx._mm256_sub_ps(a, b)
    }

    #[inline(always)]
    fn mul(self, a: __m256, b: __m256) -> __m256 {
        self.avx._mm256_mul_ps(a, b)
    }

    #[inline(always)]
    fn max(self, a: __m256, b: __m256) -> __m256 {
        self.avx._mm256_max_ps(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        self.fma._mm256_fmadd_ps(a, b, c)
    }

    #[inline(always)]
    fn interleave(self, a: __m256, b: __m256) -> [__m256; 2] {
        let (low, high) = (self.avx._mm256_unpacklo_ps(a, b), self.avx._mm256_unpackhi_ps(a, b));
        [
            self.avx._mm256_permute2f128_ps::<0x20>(low, high),
            self.avx._mm256_permute2f128_ps::<0x31>(low, high),
        ]
    }

    #[inline(always)]
    fn deinterleave(self, a: __m256, b: __m256) -> [__m256; 2] {
        let (even, odd) =
            (self.avx._mm256_shuffle_ps::<0x88>(a, b), self.avx._mm256_shuffle_ps::<0xdd>(a, b));
        [
            cast(self.avx2._mm256_permute4x64_pd::<0xd8>(cast(even))),
            cast(self.avx2._mm256_permute4x64_pd::<0xd8>(cast(odd))),
        ]
    }

    #[inline(always)]
    fn permute(self, [low, high]: [__m256; 2], indices: __m256) -> __m256 {
        let indices = cast(indices);
        let low = self.avx2._mm256_permutevar8x32_ps(low, indices);
        let high = self.avx2._mm256_permutevar8x32_ps(high, indices);
        self.avx._mm256_blendv_ps(low, high, cast(self.avx2._mm256_slli_epi32::<28>(indices)))
    }

    #[inline(always)]
    fn load_first(self, values: &[f32]) -> __m256 {
        // SAFETY: `self` proves AVX, and only the lanes that `values` has are read.
        unsafe { _mm256_maskload_ps(values.as_ptr(), self.first_lanes(values.len())) }
    }

    #[inline(always)]
    fn store_first(self, values: &mut [f32], vector: __m256) {
        // A masked store is slow on Zen.
        if values.len() == Self::LANES {
            return self.store(values, vector);
        }
        // SAFETY: `self` proves AVX, and only the lanes that `values` has are written.
        unsafe { _mm256_maskstore_ps(values.as_mut_ptr(), self.first_lanes(values.len()), vector) }
    }

    #[inline(always)]
    fn widen_f16(self, halves: __m128i) -> __m256 {
        // SAFETY: `self` proves F16C.
        unsafe { _mm256_cvtph_ps(halves) }
    }

    #[inline(always)]
    fn widen_bf16(self, halves: __m128i) -> __m256 {
        cast(self.avx2._mm256_slli_epi32::<16>(self.avx2._mm256_cvtepu16_epi32(halves)))
    }

    #[inline(always)]
    fn narrow_f16(self, vector: __m256) -> __m128i {
        // SAFETY: `self` proves F16C.
        unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector) }
    }

    #[inline(always)]
    fn widen_i8(self, values: &[i8]) -> __m256 {
        let bytes: [u64; 2] = [pod_read_unaligned(cast_slice(&values[..8])), 0];
        self.avx._mm256_cvtepi32_ps(self.avx2._mm256_cvtepi8_epi32(cast(bytes)))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: [u8; 16]) -> [u8; 16] {
        cast(self.ssse3._mm_shuffle_epi8(cast(table), cast(indices)))
    }
}

impl Isa for Avx512 {
    type Vector = __m512;
    type Halves = __m256i;

    const NAME: &'static str = "avx512";
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        Self::vectorize(self, body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        self.avx512f._mm512_set1_ps(value)
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        self.avx512f._mm512_add_ps(a, b)
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        self.avx512f._mm512_mul_ps(a, b)
    }

    #[inline(always)]
    fn max(self, a: __m512, b: __m512) -> __m512 {
        self.avx512f._mm512_max_ps(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        self.avx512f._mm512_fmadd_ps(a, b, c)
    }

    #[inline(always)]
    fn interleave(self, a: __m512, b: __m512) -> [__m512; 2] {
        const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        [
            self.avx512f._mm512_permutex2var_ps(a, cast(LOW), b),
            self.avx512f._mm512_permutex2var_ps(a, cast(HIGH), b),
        ]
    }

    #[inline(always)]
    fn permute(self, [low, high]: [__m512; 2], indices: __m512) -> __m512 {
        self.avx512f._mm512_permutex2var_ps(low, cast(indices), high)
    }

    #[inline(always)]
    fn load_first(self, values: &[f32]) -> __m512 {
        // SAFETY: `self` proves AVX-512, and only the lanes that `values` has are read.
        unsafe { _mm512_maskz_loadu_ps(Self::first_lanes(values.len()), values.as_ptr()) }
    }

    #[inline(always)]
    fn store_first(self, values: &mut [f32], vector: __m512) {
        // SAFETY: `self` proves AVX-512, and only the lanes that `values` has are written.
        unsafe {
            _mm512_mask_storeu_ps(values.as_mut_ptr(), Self::first_lanes(values.len()), vector)
        }
    }

    #[inline(always)]
    fn widen_f16(self, halves: __m256i) -> __m512 {
        self.avx512f._mm512_cvtph_ps(halves)
    }

    #[inline(always)]
    fn widen_bf16(self, halves: __m256i) -> __m512 {
        cast(self.avx512f._mm512_slli_epi32::<16>(self.avx512f._mm512_cvtepu16_epi32(halves)))
    }

    #[inline(always)]
    fn narrow_f16(self, vector: __m512) -> __m256i {
        self.avx512f._mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector)
    }

    #[inline(always)]
    fn widen_i8(self, values: &[i8]) -> __m512 {
        let bytes = pod_read_unaligned(cast_slice(&values[..16]));
        self.avx512f._mm512_cvtepi32_ps(self.avx512f._mm512_cvtepi8_epi32(bytes))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: [u8; 16]) -> [u8; 16] {
        cast(self.ssse3._mm_shuffle_epi8(cast(table), cast(indices)))
    }
}

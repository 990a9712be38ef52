//! The units that multiply pairs of bf16 and add them to an f32: Intel's AMX, and AVX-512 BF16.
//!
//! Both take a subnormal input for zero, and flush a subnormal sum.

use std::arch::asm;
use std::arch::x86_64::{
    __cpuid, __cpuid_count, __m512, __m512bh, __m512i, _mm512_dpbf16_ps, _mm512_set1_epi32,
};
use std::mem::transmute;
use std::sync::LazyLock;

use bytemuck::{cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::unroll;

/// The rows and the columns of a product, and the pairs along k that are taken at once.
pub const SIDE: usize = 32;
pub const STEP: usize = 16;

/// A proof that the CPU has a unit, and that the system lets this process use it.
#[derive(Clone, Copy, Debug)]
pub struct Bf16Unit(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Amx,
    Avx512,
}

/// Linux saves the tiles only for a process that has asked. It refuses if a signal stack is too small.
static HAS_AMX: LazyLock<bool> = LazyLock::new(|| {
    const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    #[cfg(target_os = "linux")]
    fn is_allowed() -> bool {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: this request takes no pointer, and changes no memory.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    fn is_allowed() -> bool {
        false
    }
    has_avx512_bf16() && __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES && is_allowed()
});

fn has_avx512_bf16() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16")
}

impl Bf16Unit {
    /// The one that beats f32 on this CPU. Intel's AVX-512 BF16 does not.
    pub fn fastest() -> Option<Self> {
        static IS_AMD: LazyLock<bool> =
            LazyLock::new(|| __cpuid(0).ebx == u32::from_le_bytes(*b"Auth"));
        Self::available().find(|unit| matches!(unit.0, Kind::Amx) || *IS_AMD)
    }

    fn available() -> impl Iterator<Item = Self> {
        let kinds = [HAS_AMX.then_some(Kind::Amx), has_avx512_bf16().then_some(Kind::Avx512)];
        kinds.into_iter().flatten().map(Self)
    }

    /// Readies this thread for [`multiply`](Self::multiply), while `work` runs.
    pub fn ready(self, work: impl FnOnce()) {
        /// Palette 1, with eight tiles of 16 rows of 64 bytes.
        static CONFIG: [u8; 64] = {
            let (mut config, mut tile) = ([0; 64], 0);
            config[0] = 1;
            while tile < 8 {
                (config[16 + 2 * tile], config[48 + tile]) = (64, 16);
                tile += 1;
            }
            config
        };
        let Kind::Amx = self.0 else { return work() };
        // SAFETY: `self` proves AMX, the configuration is valid, and no other code holds tiles across a call.
        unsafe { asm!("ldtilecfg [{}]", in(reg) CONFIG.as_ptr(), options(nostack, readonly)) };
        work();
        // SAFETY: as above. With its tiles released, the thread is cheap to switch again.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }

    /// Writes `Σ strip[j, k] · panel[k, i]` to `sums[j, i]`, or adds it if `accumulate`, for `j` and `i`
    /// below [`SIDE`]. Each word is a pair. It calls `between` once for each [`STEP`] along `k`.
    #[inline(always)]
    pub fn multiply(
        self,
        (strip, stride): (&[u32], usize),
        panel: &[u32],
        accumulate: bool,
        sums: &mut [f32],
        between: impl FnMut(usize),
    ) {
        let depth = panel.len() / SIDE;
        assert!(
            panel.len().is_multiple_of(SIDE * STEP) && (SIDE - 1) * stride + depth <= strip.len()
        );
        let sums = &mut sums[..SIDE * SIDE];
        match self.0 {
            // SAFETY: `self` proves the unit, and the sizes were checked above.
            Kind::Amx => unsafe { with_tiles(strip, stride, panel, accumulate, sums, between) },
            // SAFETY: as above.
            Kind::Avx512 => unsafe {
                with_vectors(strip, stride, panel, accumulate, sums, between)
            },
        }
    }
}

/// Tiles 0 to 3 hold the quarters of the sums, 4 and 5 the strip, and 6 and 7 the panel.
///
/// # Safety
/// The CPU must have AMX, and the slices the sizes that [`Bf16Unit::multiply`] checks. Outside
/// [`Bf16Unit::ready`], the first instruction raises a signal.
#[inline(always)]
unsafe fn with_tiles(
    strip: &[u32],
    stride: usize,
    panel: &[u32],
    accumulate: bool,
    sums: &mut [f32],
    mut between: impl FnMut(usize),
) {
    const PITCH: usize = SIDE * size_of::<u32>();
    let sums = sums.as_mut_ptr();
    if accumulate {
        // SAFETY: the four tiles are the 32 rows of `sums`.
        unsafe {
            asm!(
                "tileloadd tmm0, [{sums} + {pitch}]",
                "tileloadd tmm1, [{sums} + {pitch} + 64]",
                "tileloadd tmm2, [{sums} + {pitch} + 2048]",
                "tileloadd tmm3, [{sums} + {pitch} + 2112]",
                sums = in(reg) sums, pitch = in(reg) PITCH, options(nostack, readonly),
            );
        }
    } else {
        // SAFETY: it touches only tiles.
        unsafe {
            asm!(
                "tilezero tmm0",
                "tilezero tmm1",
                "tilezero tmm2",
                "tilezero tmm3",
                options(nostack, nomem)
            )
        };
    }
    for (step, panel) in panel.chunks_exact(SIDE * STEP).enumerate() {
        let upper = strip.as_ptr().wrapping_add(step * STEP);
        // SAFETY: two tiles are 16 words of each row of the strip, and two are this piece of the panel.
        unsafe {
            asm!(
                "tileloadd tmm4, [{upper} + {stride}]",
                "tileloaddt1 tmm6, [{panel} + {pitch}]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloaddt1 tmm7, [{panel} + {pitch} + 64]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{lower} + {stride}]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                upper = in(reg) upper, lower = in(reg) upper.wrapping_add(16 * stride),
                stride = in(reg) stride * size_of::<u32>(),
                panel = in(reg) panel.as_ptr(), pitch = in(reg) PITCH, options(nostack, readonly),
            );
        }
        between(step);
    }
    // SAFETY: as for the loads of the sums.
    unsafe {
        asm!(
            "tilestored [{sums} + {pitch}], tmm0",
            "tilestored [{sums} + {pitch} + 64], tmm1",
            "tilestored [{sums} + {pitch} + 2048], tmm2",
            "tilestored [{sums} + {pitch} + 2112], tmm3",
            sums = in(reg) sums, pitch = in(reg) PITCH, options(nostack),
        );
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn with_vectors(
    strip: &[u32],
    stride: usize,
    panel: &[u32],
    accumulate: bool,
    sums: &mut [f32],
    mut between: impl FnMut(usize),
) {
    const ROWS: usize = 8;
    // SAFETY: both types are any 64 bytes.
    let pairs = |words: __m512i| unsafe { transmute::<__m512i, __m512bh>(words) };
    let panel: &[[[u32; 16]; 2]] = cast_slice(panel);
    for (group, out) in sums.chunks_exact_mut(ROWS * SIDE).enumerate() {
        let rows: [_; ROWS] =
            std::array::from_fn(|row| &strip[(group * ROWS + row) * stride..][..panel.len()]);
        let mut sums: [[__m512; 2]; ROWS] = if accumulate {
            pod_read_unaligned(cast_slice(out))
        } else {
            bytemuck::Zeroable::zeroed()
        };
        for (k, lanes) in panel.iter().enumerate() {
            let lanes = [pairs(cast(lanes[0])), pairs(cast(lanes[1]))];
            unroll!(row in ..ROWS => {
                let weights = pairs(_mm512_set1_epi32(rows[row][k] as i32));
                sums[row][0] = _mm512_dpbf16_ps(sums[row][0], weights, lanes[0]);
                sums[row][1] = _mm512_dpbf16_ps(sums[row][1], weights, lanes[1]);
            });
            if group == 0 && k.is_multiple_of(STEP) {
                between(k / STEP);
            }
        }
        cast_slice_mut::<_, u8>(out).copy_from_slice(bytemuck::bytes_of(&sums));
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;

    /// The conformance suite reaches only the fastest.
    #[test]
    #[ignore = "needs a CPU with AVX-512 BF16"]
    fn every_unit_multiplies_whole_numbers_exactly() {
        let (depth, stride) = (2 * STEP, 3 * STEP);
        let number = |index: usize| (index * index % 23) as f32 - 11.0;
        let halves =
            Vec::from_iter((0..2 * SIDE * stride).map(|index| bf16::from_f32(number(index))));
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(&halves);
        let expected = Vec::from_iter((0..SIDE * SIDE).map(|index| {
            let (row, lane) = (index / SIDE, index % SIDE);
            let term =
                |k: usize| number(2 * row * stride + k) * number(2 * (k / 2 * SIDE + lane) + k % 2);
            2.0 * (0..2 * depth).map(term).sum::<f32>()
        }));
        assert!(Bf16Unit::available().count() > 0);
        for unit in Bf16Unit::available() {
            let mut sums = vec![f32::NAN; SIDE * SIDE];
            for accumulate in [false, true] {
                unit.ready(|| {
                    unit.multiply(
                        (&words, stride),
                        &words[..depth * SIDE],
                        accumulate,
                        &mut sums,
                        drop,
                    )
                });
            }
            assert_eq!(sums, expected, "{unit:?}");
        }
    }
}

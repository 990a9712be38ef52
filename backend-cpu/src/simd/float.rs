//! The stored float types, and their conversion to and from `f32`.

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use half::{bf16, f16};

use super::{Isa, unroll};

/// Evaluates `$body` with the type `$T` standing for a float dtype.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            heapwise_backend::DType::F16 => {
                type $T = half::f16;
                $body
            }
            heapwise_backend::DType::BF16 => {
                type $T = half::bf16;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}
pub(crate) use with_float;

/// A type that floats are stored in.
pub trait Float: Pod {
    fn widen(self) -> f32;

    /// Rounds to nearest, ties to even.
    fn narrow(value: f32) -> Self;

    /// The first lanes of `values`.
    fn load<S: Isa>(isa: S, values: &[Self]) -> S::Vector;

    #[inline(always)]
    fn widen_all<S: Isa>(isa: S, from: &[Self], to: &mut [f32]) {
        let Some(last) = from.len().checked_sub(S::LANES) else {
            return Self::widen_few(from, to);
        };
        let (to, mut start) = (&mut to[..from.len()], 0);
        while start < last {
            isa.store(&mut to[start..], Self::load(isa, &from[start..]));
            start += S::LANES;
        }
        // The last vector overlaps the one before it.
        isa.store(&mut to[last..], Self::load(isa, &from[last..]));
    }

    /// Fewer than a vector, in two overlapping pieces of a fixed size.
    #[inline(always)]
    fn widen_few(from: &[Self], to: &mut [f32]) {
        #[inline(always)]
        fn ends<T: Float, const N: usize>(from: &[T], to: &mut [f32]) {
            for start in [0, from.len() - N] {
                let (from, mut piece) = (&from[start..][..N], [0.0; N]);
                unroll!(index in ..N => { piece[index] = from[index].widen() });
                to[start..][..N].copy_from_slice(&piece);
            }
        }
        match from.len() {
            0 => {}
            1 => to[0] = from[0].widen(),
            2..4 => ends::<Self, 2>(from, to),
            4..8 => ends::<Self, 4>(from, to),
            _ => ends::<Self, 8>(from, to),
        }
    }

    /// Fills `to`, which is not empty, with every `stride`th element of `from`.
    #[inline(always)]
    fn widen_strided<S: Isa>(isa: S, from: &[Self], stride: usize, to: &mut [f32]) {
        let from = &from[..(to.len() - 1) * stride + 1];
        match stride {
            0 => to.fill(from[0].widen()),
            1 => Self::widen_all(isa, from, to),
            2 if to.len() > S::LANES => {
                let pairs = |start: usize| {
                    let from = &from[start..][..2 * S::LANES];
                    isa.deinterleave(Self::load(isa, from), Self::load(isa, &from[S::LANES..]))
                };
                let last = to.len() - S::LANES;
                for start in (0..last).step_by(S::LANES) {
                    isa.store(&mut to[start..], pairs(2 * start)[0]);
                }
                isa.store(&mut to[last..], pairs(2 * last - 1)[1]);
            }
            _ => to
                .iter_mut()
                .zip(from.iter().step_by(stride))
                .for_each(|(to, from)| *to = from.widen()),
        }
    }

    #[inline(always)]
    fn narrow_all<S: Isa>(_isa: S, from: &[f32], to: &mut [Self]) {
        for (&from, to) in from.iter().zip(to) {
            *to = Self::narrow(from);
        }
    }
}

impl Float for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn load<S: Isa>(isa: S, values: &[Self]) -> S::Vector {
        isa.load(values)
    }

    #[inline(always)]
    fn narrow_all<S: Isa>(isa: S, from: &[f32], to: &mut [Self]) {
        Self::widen_all(isa, from, to);
    }
}

// The conversions of `half` branch, which keeps loops over them from being vectorised.
impl Float for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
        let quiet = bits | 0x0040_0000;
        Self::from_bits((if value.is_nan() { quiet } else { rounded } >> 16) as u16)
    }

    #[inline(always)]
    fn load<S: Isa>(isa: S, values: &[Self]) -> S::Vector {
        isa.widen_bf16(pod_read_unaligned(cast_slice(&values[..S::LANES])))
    }
}

impl Float for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        const REBIAS: u32 = (127 - 15) << 23;
        let bits = u32::from(self.to_bits());
        let magnitude = bits & 0x7fff;
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
        f32::from_bits((bits & 0x8000) << 16 | if magnitude < 0x0400 { subnormal } else { normal })
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32_const(value)
    }

    #[inline(always)]
    fn load<S: Isa>(isa: S, values: &[Self]) -> S::Vector {
        isa.widen_f16(pod_read_unaligned(cast_slice(&values[..S::LANES])))
    }

    #[inline(always)]
    fn narrow_all<S: Isa>(isa: S, from: &[f32], to: &mut [Self]) {
        let (mut from, mut to) = (from.chunks_exact(S::LANES), to.chunks_exact_mut(S::LANES));
        for (from, to) in (&mut from).zip(&mut to) {
            to.copy_from_slice(cast_slice(&[isa.narrow_f16(isa.load(from))]));
        }
        for (&from, to) in from.remainder().iter().zip(to.into_remainder()) {
            *to = Self::narrow(from);
        }
    }
}

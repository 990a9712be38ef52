//! Seeded random numbers. Each element is a function of the seed and its own index, so the backend,
//! the shards and the threads change nothing.

use std::f32::consts::TAU;
use std::ops::Range;

use heapwise_backend::Scalar::{F32, I64};
use heapwise_backend::{Layout, UnaryOp};

use super::create::generate;
use super::number::constant;
use super::number::sealed::Literal;
use crate::graph::{Formula, Term, map};
use crate::runtime::{Site, Takes};
use crate::{DType, Device, Result, Tensor};

/// The elements that share the high word of a counter.
const BLOCK: usize = 1 << 30;

/// The top `bits` of a word, as a fraction from 0 to under 1.
fn fraction(word: Term<'_>, bits: i64) -> Term<'_> {
    (word >> (32 - bits)).cast(F32) * ((1 << bits) as f32).recip()
}

fn draw(
    site: Site<'_>,
    (dtype, shape): (DType, &[usize]),
    seed: u64,
    from_words: impl for<'a> Fn(&'a Formula, [Term<'a>; 2]) -> Term<'a>,
) -> Result<Tensor> {
    generate(site, dtype, shape, |graph, out| {
        let flat = out.with_layout(Layout::dense(&[out.len()]));
        for (block, start) in (0..out.len()).step_by(BLOCK).enumerate() {
            graph.push(map(&flat.part(0, start, BLOCK.min(out.len() - start)), |f| {
                from_words(f, f.threefry(seed, [f.index(0), f.word(block as u32)]))
            }));
        }
    })
}

impl Tensor {
    /// Floats from 0 to under 1. A seed gives the same bits on every backend.
    pub fn random_uniform(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        seed: u64,
    ) -> Result<Self> {
        let site = Site::making("random_uniform", device, dtype, shape);
        site.require_dtype(Takes::Floats, dtype)?;
        // With more bits than the dtype holds, some would round up to 1.
        let bits = match dtype {
            DType::BF16 => 8,
            DType::F16 => 11,
            _ => 24,
        };
        draw(site, (dtype, shape), seed, |_, [word, _]| fraction(word, bits))
    }

    /// Normal floats of mean 0 and variance 1. A seed gives the same on every backend, but for
    /// the rounding of a logarithm and a cosine.
    pub fn random_normal(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        seed: u64,
    ) -> Result<Self> {
        let site = Site::making("random_normal", device, dtype, shape);
        site.require_dtype(Takes::Floats, dtype)?;
        draw(site, (dtype, shape), seed, |_, [first, second]| {
            let radius = ((-fraction(first, 24)).log1p() * -2.0).sqrt();
            radius * (fraction(second, 24) * TAU).unary(UnaryOp::Cos)
        })
    }

    /// Integers from a range of under 2^63. A seed gives the same on every backend.
    pub fn random_integers(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        range: Range<i64>,
        seed: u64,
    ) -> Result<Self> {
        let site = Site::making("random_integers", device, dtype, shape);
        site.require_dtype(Takes::Bits, dtype)?;
        let Some(count) = range.end.checked_sub(range.start).filter(|&count| count > 0) else {
            return Err(site.invalid(format_args!("{range:?} must hold 1 to {} numbers", i64::MAX)));
        };
        for end in [range.start, range.end - 1] {
            constant(&site, Literal::Integer(end), dtype)?;
        }
        draw(site, (dtype, shape), seed, |f, [low, high]| {
            let (number, count) = (((high >> 1).cast(I64) << 32) | low.cast(I64), f.long(count));
            number - number / count * count + f.long(range.start)
        })
    }
}

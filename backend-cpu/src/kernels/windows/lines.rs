//! Combines the taps of a window at many neighbouring places, with whole vectors.

use crate::simd::{Isa, MAX_LANES, math, unroll};

/// The most vectors that are summed at once, and how far past their places they may read and write.
const VECTORS: usize = 8;
pub const SLACK: usize = VECTORS * MAX_LANES;

/// What becomes of the taps.
#[derive(Clone, Copy)]
pub enum Combine<W> {
    Weighted(W),
    Mean,
    Max,
}

/// Runs of places, `pitch` apart, and the distance from a place to each of its taps.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub values: &'a [f32],
    pub offsets: &'a [usize],
    pub places: usize,
    pub count: usize,
    pub pitch: usize,
}

impl<'a> Lines<'a> {
    pub fn one(values: &'a [f32], offsets: &'a [usize], places: usize) -> Self {
        Self { values, offsets, places, count: 1, pitch: 0 }
    }

    /// Combines the taps of the window that would start at each place, into rows that are `stride` apart.
    pub fn combine<S: Isa>(self, isa: S, how: Combine<&[f32]>, sums: &mut [f32], stride: usize) {
        let Self { values, offsets, places, count, pitch } = self;
        isa.vectorize(
            #[inline(always)]
            || {
                for line in 0..count {
                    let mut done = 0;
                    while done < places {
                        let input = (&values[line * pitch + done..], offsets);
                        let sums = &mut sums[line * stride + done..];
                        done += match (places - done).div_ceil(S::LANES) {
                            ..=2 => combine_vectors::<S, 2>(isa, how, input, sums),
                            3..=4 => combine_vectors::<S, 4>(isa, how, input, sums),
                            5..=6 => combine_vectors::<S, 6>(isa, how, input, sums),
                            _ => combine_vectors::<S, VECTORS>(isa, how, input, sums),
                        };
                    }
                }
            },
        );
    }
}

/// Says how many places it has done.
#[inline(always)]
fn combine_vectors<S: Isa, const N: usize>(
    isa: S,
    how: Combine<&[f32]>,
    (input, offsets): (&[f32], &[usize]),
    to: &mut [f32],
) -> usize {
    let (size, mut sums) = (N * S::LANES, [isa.splat(0.0); N]);
    match how {
        Combine::Weighted(filter) => {
            for (&offset, &tap) in offsets.iter().zip(filter) {
                let from = &input[offset..][..size];
                unroll!(i in ..N => {
                    sums[i] = isa.mul_add(isa.load(&from[i * S::LANES..]), isa.splat(tap), sums[i]);
                });
            }
        }
        Combine::Mean => {
            for &offset in offsets {
                let from = &input[offset..][..size];
                unroll!(i in ..N => { sums[i] = isa.add(sums[i], isa.load(&from[i * S::LANES..])) });
            }
            let share = isa.splat((offsets.len() as f32).recip());
            unroll!(i in ..N => { sums[i] = isa.mul(sums[i], share) });
        }
        Combine::Max => {
            sums = [isa.splat(f32::NEG_INFINITY); N];
            for &offset in offsets {
                let from = &input[offset..][..size];
                unroll!(i in ..N => {
                    sums[i] = isa.lanewise(sums[i], isa.load(&from[i * S::LANES..]), math::max);
                });
            }
        }
    }
    unroll!(i in ..N => { isa.store(&mut to[i * S::LANES..], sums[i]) });
    size
}

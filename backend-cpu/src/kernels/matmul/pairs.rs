//! The microkernel that multiplies in bf16, and sums in f32. A word holds two neighbours along k.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use heapwise_backend::DType;

use super::tiled::{Microkernel, Rows};
use crate::kernels::Workspace;
use crate::kernels::tile::panel_width;
use crate::operand::Matrix;
use crate::simd::bf16_unit::{Bf16Unit, SIDE, STEP};
use crate::simd::{Float, Isa, LINE, MAX_LANES};

const DEPTH: usize = 512;

/// The words from one row of a strip to the next, padded to spread them over the cache's sets.
const STRIDE: usize = DEPTH / 2 + MAX_LANES;

#[derive(Clone, Copy)]
pub struct Pairs<S>(pub S, pub Bf16Unit);

/// Whether an instruction set has panels as wide as the unit's.
pub const fn suits<S: Isa>() -> bool {
    panel_width::<S>() == SIDE
}

/// The words of so many elements, padded to what the unit takes at once.
fn words(depth: usize) -> usize {
    depth.div_ceil(2).next_multiple_of(STEP)
}

impl<S: Isa> Microkernel for Pairs<S> {
    const DEPTH: usize = DEPTH;
    const ROWS: usize = SIDE;
    const STRIP: usize = SIDE * STRIDE;

    fn panel_len(depth: usize) -> usize {
        words(depth) * SIDE
    }

    fn pack(self, rows: Rows<'_>, panel: &mut [f32], mut workspace: Workspace<'_>) {
        let (isa, depth) = (self.0, rows.x.columns());
        let (panel, padding) = panel.split_at_mut(depth.div_ceil(2) * SIDE);
        padding.fill(0.0);
        if let (Some(x), None) = (rows.x.bf16_pairs(), rows.norm) {
            return Rows { x, norm: None }.transpose(isa, panel);
        }
        let floats = workspace.take(2 * panel.len());
        floats[depth * SIDE..].fill(0.0);
        rows.transpose(isa, &mut floats[..depth * SIDE]);
        let bits = |value: f32| u32::from(bf16::narrow(value).to_bits());
        isa.vectorize(
            #[inline(always)]
            || {
                let panel = cast_slice_mut::<_, [u32; SIDE]>(panel);
                for (to, [even, odd]) in
                    panel.iter_mut().zip(cast_slice::<_, [[f32; SIDE]; 2]>(floats))
                {
                    for lane in 0..SIDE {
                        to[lane] = bits(even[lane]) | bits(odd[lane]) << 16;
                    }
                }
            },
        );
    }

    fn read_strip(self, weights: Matrix<'_>, strip: &mut [f32], mut workspace: Workspace<'_>) {
        let (isa, depth) = (self.0, weights.columns());
        let pairs = weights.bf16_pairs();
        if pairs.is_none() || depth < 2 * words(depth) || weights.rows() < SIDE {
            strip.fill(0.0);
        }
        if let Some(pairs) = pairs {
            return pairs.read_exactly(isa, strip, STRIDE);
        }
        let floats = workspace.take(SIDE * 2 * STRIDE);
        weights.read(isa, floats, 2 * STRIDE);
        isa.vectorize(
            #[inline(always)]
            || {
                let strip = cast_slice_mut::<_, bf16>(strip);
                for start in (0..weights.rows()).map(|row| row * 2 * STRIDE) {
                    bf16::narrow_all(isa, &floats[start..][..depth], &mut strip[start..][..depth]);
                }
            },
        );
    }

    fn multiply<'p>(
        self,
        strip: &[f32],
        panels: impl ExactSizeIterator<Item = (&'p [f32], &'p mut [f32])>,
        _: [usize; 2],
        ahead: Option<Matrix<'_>>,
        accumulate: bool,
    ) {
        // The next strip is asked for evenly, so that the unit never waits for a burst of misses.
        let ahead = ahead.filter(|next| next.dtype() == DType::BF16);
        let lines = ahead.map_or(0, |next| (2 * next.columns()).div_ceil(LINE));
        let count = panels.len();
        for (index, (panel, sums)) in panels.enumerate() {
            let rows = ahead.map_or(0..0, |next| {
                next.rows() * index / count..next.rows() * (index + 1) / count
            });
            let share =
                ahead.filter(|_| !rows.is_empty()).map(|next| next.narrow(rows, 0..next.columns()));
            self.1.multiply(
                (cast_slice(strip), STRIDE),
                cast_slice(panel),
                accumulate,
                sums,
                |step| {
                    share
                        .iter()
                        .filter(|_| step < lines)
                        .for_each(|share| share.prefetch_column(step * LINE / 2));
                },
            );
        }
    }
}

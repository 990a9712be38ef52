//! The transformed filters. A part has those of a group of outputs and a piece of the channels, as
//! `[places, channels, outputs]`.

use heapwise_backend::View;

use super::{PLACES, place_len};
use crate::kernels::{Phase, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, unroll};

/// The outputs whose filters are transformed at a time: whole vectors, and whole strips.
pub const fn group<S: Isa>() -> usize {
    3 * S::LANES
}

#[derive(Clone)]
pub struct Filters {
    pub weight: View,
    pub channels: Split,
    /// `[groups, pieces, floats]`, if a [`FilterPhase`] makes all the parts beforehand.
    pub stored: Option<View>,
}

impl Filters {
    pub fn part_len<S: Isa>(&self) -> usize {
        PLACES * place_len(self.channels, group::<S>())
    }

    /// The part at `[group, piece]`: where it is stored, or else made in `spare`.
    pub fn part<'a, S: Isa>(
        &self,
        isa: S,
        slots: Slots<'a>,
        at: [usize; 2],
        spare: &'a mut [f32],
        workspace: Workspace<'_>,
    ) -> &'a [f32] {
        if let Some(stored) = &self.stored {
            return slots.row(stored, &at).as_slice();
        }
        self.transform(isa, self.taps::<S>(slots, at), spare, workspace);
        spare
    }

    fn taps<'a, S: Isa>(&self, slots: Slots<'a>, [index, piece]: [usize; 2]) -> Matrix<'a> {
        let outputs = Split { items: self.weight.shape[0], size: group::<S>() }.piece(index);
        let channels = self.channels.piece(piece);
        slots.matrix(&self.weight, &[]).narrow(outputs, 9 * channels.start..9 * channels.end)
    }

    /// `G g Gᵀ`, with vectors along the outputs.
    fn transform<S: Isa>(
        &self,
        isa: S,
        taps: Matrix<'_>,
        to: &mut [f32],
        mut workspace: Workspace<'_>,
    ) {
        // So many channels are transposed at a time, which then stay in L1.
        const CHANNELS: usize = 16;
        let (group, place_len) = (group::<S>(), place_len(self.channels, group::<S>()));
        let transposed = workspace.take(9 * CHANNELS * group);
        if taps.rows() < group {
            transposed.fill(0.0);
        }
        for channels in blocks(0..taps.columns() / 9, CHANNELS) {
            let some = taps.narrow(0..taps.rows(), 9 * channels.start..9 * channels.end);
            some.transposed().read(isa, transposed, group);
            isa.vectorize(
                #[inline(always)]
                || {
                    for (channel, from) in channels.zip(transposed.chunks_exact(9 * group)) {
                        for left in (0..group).step_by(S::LANES) {
                            let mut across = [[isa.splat(0.0); 4]; 3];
                            unroll!(y in ..3 => {
                                let mut row = [isa.splat(0.0); 3];
                                unroll!(x in ..3 => { row[x] = isa.load(&from[(3 * y + x) * group + left..]) });
                                across[y] = of_filter(isa, row);
                            });
                            let to = &mut to[channel * group + left..];
                            unroll!(x in ..4 => {
                                let down = of_filter(isa, [across[0][x], across[1][x], across[2][x]]);
                                unroll!(y in ..4 => { isa.store(&mut to[(4 * y + x) * place_len..], down[y]) });
                            });
                        }
                    }
                },
            );
        }
    }
}

#[inline(always)]
fn of_filter<S: Isa>(isa: S, [a, b, c]: [S::Vector; 3]) -> [S::Vector; 4] {
    let ends = isa.mul(isa.add(a, c), isa.splat(0.5));
    [a, isa.mul_add(b, isa.splat(0.5), ends), isa.mul_add(b, isa.splat(-0.5), ends), c]
}

/// Stores a part in each task.
pub struct FilterPhase<S> {
    pub isa: S,
    pub filters: Filters,
    pub out: View,
}

impl<S: Isa> Phase for FilterPhase<S> {
    fn tasks(&self) -> usize {
        self.out.shape[0] * self.out.shape[1]
    }

    fn run(&self, task: usize, slots: Slots<'_>, workspace: Workspace<'_>) {
        let at = [task / self.out.shape[1], task % self.out.shape[1]];
        let taps = self.filters.taps::<S>(slots, at);
        slots
            .row(&self.out, &at)
            .with_floats(|to| self.filters.transform(self.isa, taps, to, workspace));
    }
}

//! transposed_depthwise: out[b, k, window at (r, c)] += x[b, k, r, c] * weight[k, :]
//!
//! The outputs of one phase, which are a stride apart, meet the same taps. So they are a plain convolution,
//! with a place for each cell of the output, which is a stride high and a stride wide.
//!
//! Tiling: a task takes one tile of cells of many planes in turn. It sums each phase over a patch, and
//! then interleaves the phases.

use heapwise_backend::{Slide, TransposedDepthwise, Windows};

use super::lines::{Combine, Lines, SLACK};
use super::patch::Patch;
use super::tiles::Tiles;
use crate::kernels::{Phase, Phases, Split, Workspace, by_run};
use crate::operand::Slots;
use crate::simd::Isa;

/// The outputs of a tile that stays in L1, and the most floats in a patch or a filter. Its sums may have twice that.
const OUTPUTS: usize = 1 << 12;
const MAX_FLOATS: usize = 1 << 15;

/// The longest stride, and the most cells that a filter may span along an axis.
const MAX_STRIDE: usize = 16;
const MAX_REACH: usize = 256;

/// How the taps along one axis meet the input.
struct Axis {
    /// The window of a cell, which covers the inputs of all its phases.
    slide: Slide,
    /// For each phase, its taps, each with the place of its input in that window.
    phases: Vec<Vec<(usize, usize)>>,
}

impl Axis {
    fn new(Slide { size, stride, padding, dilation }: Slide) -> Option<Self> {
        let reach = (size - 1) * dilation;
        if stride > MAX_STRIDE || reach.max(padding) > MAX_REACH * stride {
            return None;
        }
        // Input `i` and tap `t` add to output `i * stride + t * dilation - padding`.
        let lead = reach.saturating_sub(padding) / stride;
        let taps = |phase: usize| {
            let distances = (0..size).filter_map(|tap| {
                Some((tap, (lead * stride + phase + padding).checked_sub(tap * dilation)?))
            });
            let met = distances.filter(|(_, distance)| distance.is_multiple_of(stride));
            Vec::from_iter(met.map(|(tap, distance)| (tap, distance / stride)))
        };
        let phases = Vec::from_iter((0..stride).map(taps));
        let size = phases.iter().flatten().map(|&(_, place)| place + 1).max()?;
        Some(Self { slide: Slide { size, padding: lead, ..Slide::NONE }, phases })
    }
}

fn tiling(step: &TransposedDepthwise) -> Option<([Axis; 2], Tiles, Patch)> {
    let axes = [Axis::new(step.slides[0])?, Axis::new(step.slides[1])?];
    let [down, across] = step.slides.map(|slide| slide.stride);
    let cells = [step.out.shape[2].div_ceil(down), step.out.shape[3].div_ceil(across)];
    let tiles = Tiles::of(cells, OUTPUTS / (down * across));
    let windows = Windows { x: step.x.clone(), slides: axes.each_ref().map(|axis| axis.slide) };
    let patch = Patch::new(&windows, tiles.shape, true);
    let sums = down * across * (tiles.shape[0] * patch.pitch() + SLACK) / 2;
    (patch.len().max(sums).max(step.weight.shape[1]) <= MAX_FLOATS).then_some((axes, tiles, patch))
}

pub fn supports(step: &TransposedDepthwise) -> bool {
    tiling(step).is_some()
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &TransposedDepthwise) {
    let ([down, across], tiles, patch) = tiling(step).expect("it is supported");
    let in_patch = Vec::from_iter(patch.offsets());
    let (mut taps, mut offsets, mut starts) = (Vec::new(), Vec::new(), vec![0]);
    for (rows, columns) in
        down.phases.iter().flat_map(|rows| across.phases.iter().map(move |own| (rows, own)))
    {
        for (&(y, row), &(x, column)) in
            rows.iter().flat_map(|row| columns.iter().map(move |own| (row, own)))
        {
            taps.push(y * step.slides[1].size + x);
            offsets.push(in_patch[row * across.slide.size + column]);
        }
        starts.push(taps.len());
    }
    let count = tiles.count() * step.x.shape[0] * step.x.shape[1];
    let pieces = phases.split(count, tiles.pixels() * (starts.len() + taps.len() / 4));
    let step = step.clone();
    phases.push(TransposedPhase { isa, step, tiles, patch, taps, offsets, starts, pieces });
}

struct TransposedPhase<S> {
    isa: S,
    step: TransposedDepthwise,
    tiles: Tiles,
    patch: Patch,
    /// The taps of each phase in turn: where each is in a filter and in a patch, and where each phase starts.
    taps: Vec<usize>,
    offsets: Vec<usize>,
    starts: Vec<usize>,
    /// By tile, image and channel.
    pieces: Split,
}

impl<S: Isa> Phase for TransposedPhase<S> {
    fn tasks(&self) -> usize {
        self.pieces.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, ref step, tiles, ref patch, .. } = *self;
        let ([down, across], pitch) = (step.slides.map(|slide| slide.stride), patch.pitch());
        let mut packer = patch.packer(&step.x, slots, &mut workspace);
        let (input, spacing) =
            (workspace.take(patch.len() + SLACK), tiles.shape[0] * pitch + SLACK);
        let (sums, outputs) =
            (workspace.take(down * across * spacing), workspace.take(OUTPUTS + SLACK));
        let [weights, filter] = [(); 2].map(|()| workspace.take(self.taps.len()));
        let (weight, out) = (slots.matrix(&step.weight, &[]), slots.bind(&step.out));
        let (channels, planes) = (step.x.shape[1], self.pieces.items / tiles.count());

        for (tile, own) in by_run(self.pieces.piece(task), planes) {
            let (start, shape) = tiles.rectangle(tile);
            let [rows, columns] = [0, 1].map(|axis| {
                let stride = step.slides[axis].stride;
                start[axis] * stride
                    ..((start[axis] + shape[axis]) * stride).min(step.out.shape[axis + 2])
            });
            packer.move_to(start);
            input.fill(0.0);
            for (image, channel) in own.map(|plane| (plane / channels, plane % channels)) {
                weight.row(channel).read(isa, weights);
                filter.iter_mut().zip(&self.taps).for_each(|(to, &tap)| *to = weights[tap]);
                packer.pack(isa, image, channel..channel + 1, input);
                for (own, sums) in self.starts.windows(2).zip(sums.chunks_mut(spacing)) {
                    let places = (shape[0] - 1) * pitch + shape[1];
                    Lines::one(input, &self.offsets[own[0]..own[1]], places).combine(
                        isa,
                        Combine::Weighted(&filter[own[0]..own[1]]),
                        sums,
                        0,
                    );
                }
                isa.vectorize(
                    #[inline(always)]
                    || {
                        // A row spills into the next, which is stored after it.
                        let mut to = 0;
                        for cell in 0..shape[0] {
                            for sums in sums.chunks(across * spacing) {
                                let phases = (&sums[cell * pitch..], spacing);
                                interleave(isa, phases, [shape[1], across], &mut outputs[to..]);
                                to += columns.len();
                            }
                        }
                    },
                );
                let out = out.matrix(&[image, channel]).narrow(rows.clone(), columns.clone());
                out.write(isa, outputs, columns.len());
            }
        }
    }
}

/// Takes an element from each phase in turn, for so many cells. It may write up to two vectors more.
#[inline(always)]
fn interleave<S: Isa>(
    isa: S,
    (sums, spacing): (&[f32], usize),
    [cells, phases]: [usize; 2],
    to: &mut [f32],
) {
    match phases {
        1 => to[..cells].copy_from_slice(&sums[..cells]),
        2 => {
            for cell in (0..cells).step_by(S::LANES) {
                let [low, high] =
                    isa.interleave(isa.load(&sums[cell..]), isa.load(&sums[spacing + cell..]));
                isa.store(&mut to[2 * cell..], low);
                isa.store(&mut to[2 * cell + S::LANES..], high);
            }
        }
        _ => {
            for phase in 0..phases {
                let places = to[phase..].iter_mut().step_by(phases);
                places.zip(&sums[phase * spacing..][..cells]).for_each(|(to, &sum)| *to = sum);
            }
        }
    }
}

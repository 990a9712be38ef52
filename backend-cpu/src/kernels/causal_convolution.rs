//! causal_convolution: out[b, t, c] = epilogue(Σ weight[c, j] x[b, t + j - (taps - 1), c])
//!
//! Tiling: a task takes strips of one row's channels through all the tokens, with the last few in a ring.

use heapwise_backend::CausalConvolution;

use super::expr::{Epilogue, Program, Source};
use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::Isa;

const MAX_TAPS: usize = 64;
/// The channels of a strip.
const WIDTH: usize = 512;

pub fn supports(step: &CausalConvolution) -> bool {
    step.weight.shape[1] <= MAX_TAPS
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &CausalConvolution) {
    let [batch, tokens, channels] = [0, 1, 2].map(|axis| step.x.shape[axis]);
    let channels = Split { items: channels, size: WIDTH };
    let elements = (WIDTH * step.weight.shape[1]).saturating_mul(tokens);
    let strips = phases.split(batch * channels.pieces(), elements);
    let program = step.epilogue.as_ref().map(|expr| Program::new(expr, [].into_iter(), |_| false));
    phases.push(ConvolutionPhase { isa, step: step.clone(), program, channels, strips });
}

struct ConvolutionPhase<S> {
    isa: S,
    step: CausalConvolution,
    program: Option<Program>,
    channels: Split,
    /// Over the batch, and the pieces of `channels`.
    strips: Split,
}

impl<S: Isa> Phase for ConvolutionPhase<S> {
    fn tasks(&self) -> usize {
        self.strips.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        self.strips.piece(task).for_each(|strip| self.convolve(strip, slots, workspace.lend()));
    }
}

impl<S: Isa> ConvolutionPhase<S> {
    fn convolve(&self, strip: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, step, (channels, batch)) = (self.isa, &self.step, self.channels.unravel(strip));
        let (tokens, taps, width) = (step.x.shape[1], step.weight.shape[1], channels.len());
        let row = |view, token| slots.row(view, &[batch, token]).narrow(channels.clone());
        let mut epilogue = self.program.as_ref().map(|own| Epilogue::new(own, &mut workspace));
        let [factors, ring, sums] = [taps, taps, 1].map(|rows| workspace.take(rows * WIDTH));
        let weight = slots.matrix(&step.weight, &[]).narrow(channels.clone(), 0..taps);
        weight.transposed().read_exactly(isa, factors, WIDTH);

        // The ring counts from the first token of the state.
        let place = |at: usize| at % taps * WIDTH..at % taps * WIDTH + width;
        let first = slots.row(&step.past, &[]).integer(batch) + i64::from(step.offset);
        ring.fill(0.0);
        for at in (0..taps - 1).filter(|_| first > 0) {
            row(&step.state, at).read(isa, &mut ring[place(at)]);
        }
        for token in 0..tokens {
            if first + token as i64 >= 0 {
                row(&step.x, token).read(isa, &mut ring[place(token + taps - 1)]);
            }
            sums.fill(0.0);
            isa.vectorize(
                #[inline(always)]
                || {
                    for (tap, factors) in factors.chunks_exact(WIDTH).enumerate() {
                        let terms = ring[place(token + tap)].iter().zip(factors);
                        for (sum, (&x, &factor)) in sums.iter_mut().zip(terms) {
                            *sum = isa.fma(x, factor, *sum);
                        }
                    }
                },
            );
            let out = row(&step.out, token);
            match &mut epilogue {
                Some(epilogue) => epilogue.store(isa, out, |_| Source::Floats(sums)),
                None => out.write(isa, &sums[..width]),
            }
        }
        for at in (0..taps - 1).filter(|_| first + tokens as i64 > 0) {
            row(&step.state, at).write(isa, &ring[place(tokens + at)]);
        }
    }
}

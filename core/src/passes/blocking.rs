//! Cuts a long sum into blocks. A kernel may add its terms one by one, and the error of that grows
//! with their number: 2^18 equal terms in f32 are off by a thousandth.

use std::ops::Range;

use heapwise_backend::{Step, View};

use super::Target;
use crate::DType;

/// So many terms in a row stay within 1e-4 of an f32 result, or within the rounding of a 16-bit one.
const F32_TERMS: usize = 1 << 12;
const ROUNDED_TERMS: usize = 1 << 16;

/// Kernels for so few rows share each sum among many threads, as the CPU's do among its own blocks.
const FEW_ROWS: usize = 8;
const SHARED_GAIN: usize = 32;

/// The most blocks that are added in a row. More are cut again.
const MAX_BLOCKS: usize = 256;

/// The operand and axis of a step's sum, and its blocks, if it is too long for one.
pub(super) fn blocks(step: &Step, target: Target<'_>) -> Option<(usize, usize, Vec<Range<usize>>)> {
    let is_exact = |x: &View, weight: &View| x.dtype == DType::F32 && !weight.dtype.is_quantized();
    let (operand, axis, terms, is_exact, is_shared) = match step {
        Step::MatMul(step) => (0, 2, step.a.shape[2], is_exact(&step.a, &step.b), false),
        Step::Linear(step) => {
            let (x, weight) = (&step.x, &step.parts[0].weight);
            (
                0,
                1,
                x.shape[1],
                is_exact(x, weight),
                x.shape[0] <= FEW_ROWS && weight.strides[1] == 1,
            )
        }
        Step::Attention(step) => {
            (1, 1, step.k.shape[1], is_exact(&step.q, &step.k), step.q.shape[1] == 1)
        }
        _ => return None,
    };
    let gain = if is_shared || target.is_cpu { SHARED_GAIN } else { 1 };
    let most = gain * if is_exact { F32_TERMS } else { ROUNDED_TERMS };
    (terms > most).then(|| {
        let count = terms.div_ceil(most).min(MAX_BLOCKS);
        let length = terms.div_ceil(count).next_multiple_of(256);
        let runs = (0..terms).step_by(length).map(|start| start..terms.min(start + length));
        (operand, axis, runs.collect())
    })
}

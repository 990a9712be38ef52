//! Cuts a long sum into blocks. A kernel may add its terms one by one, and the error of that grows
//! with their number: 2^18 equal terms in f32 are off by a thousandth.

use std::ops::Range;

use heapwise_backend::Step;

use crate::Target;
use crate::steps::{LongSum, rules};

/// So many terms in a row stay within 1e-4 of an f32 result, or within the rounding of a 16-bit one.
const F32_TERMS: usize = 1 << 12;
const ROUNDED_TERMS: usize = 1 << 16;
/// What a sum gains by being shared among threads, or among the CPU's own blocks.
const SHARED_GAIN: usize = 32;
/// The most blocks that are added in a row. More are cut again.
const MAX_BLOCKS: usize = 256;

/// A step's sum and its blocks, if it is too long for one.
pub(crate) fn blocks(step: &Step, target: &Target<'_>) -> Option<(LongSum, Vec<Range<usize>>)> {
    let sum = rules(step).long_sum()?;
    let (indices, each) = (step.inputs()[sum.operand].shape[sum.axis], sum.terms_per_index);
    let terms = indices * each;
    let gain = if sum.is_shared || target.is_cpu { SHARED_GAIN } else { 1 };
    let most = gain * if sum.is_f32 { F32_TERMS } else { ROUNDED_TERMS };
    (terms > most && indices > 1).then(|| {
        let count = terms.div_ceil(most).min(MAX_BLOCKS);
        let length = terms.div_ceil(count).next_multiple_of(256);
        let length = (length / each).max(1);
        let runs = (0..indices).step_by(length).map(|start| start..indices.min(start + length));
        (sum, runs.collect())
    })
}

//! The product of a few rows with weights of under 8 bits, by integer dot products.

use heapwise_backend::{Blocks, Codes, DType, Linear, View};

use super::{Tiling, Transposed, start, weights};
use crate::kernels::{Launcher, shape};
use crate::launch::Launch;

/// The elements of k that a thread takes.
pub const PAIR: usize = 32;
/// The rows of weights in one turn of a workgroup.
const ROWS: usize = 4;
const MAX_TURNS: usize = 8;
/// The threads for each compute unit below which a workgroup takes no further turn.
const BUSY_THREADS: usize = 1536;
/// The most rows of x, and those whose integers a thread has registers for.
const MAX_BATCH: usize = 16;
const MAX_TILE_ROWS: usize = 4;

/// Whether `lib/spans.wgsl` can read it.
pub fn has_spans(weight: &View) -> bool {
    let Some(Blocks { codes: Codes::Integers(codes), levels: None, .. }) = weight.dtype.blocks()
    else {
        return false;
    };
    codes.low.bits < 8
        && codes.high.is_none_or(|high| high.width >= 16)
        && weight.has_aligned_rows(PAIR)
}

impl Launcher<'_> {
    /// Activations of 16 bits lose nothing that matters as integers of 16 bits.
    pub(in crate::kernels) fn takes_integers(&self, x: &View, weight: &View) -> bool {
        self.capabilities.integer_dot_products && x.dtype != DType::F32 && has_spans(weight)
    }

    pub(super) fn integer_matvec(&self, linear: &Linear) -> Option<Launch> {
        let ([_, m, k], device) = (shape(&linear.x), self.capabilities);
        let subgroups = device.subgroups?;
        let threads = (k / PAIR).next_multiple_of(subgroups.max as usize);
        let is_packed = weights(linear).all(|weight| self.takes_integers(&linear.x, weight));
        let is_alike =
            linear.gate.iter().all(|gate| gate.weight.dtype == linear.parts[0].weight.dtype);
        if m > MAX_BATCH || !is_packed || !is_alike {
            return None;
        }
        let height: usize = weights(linear).map(|weight| weight.shape[1]).sum();
        // Each turn shares the cost of making the integers, but the device needs its threads.
        let rows = m.min(if threads > 512 { 1 } else { MAX_TILE_ROWS });
        let turns = m * height * threads / (ROWS * BUSY_THREADS * self.units());
        let turns = turns.clamp(1, MAX_TURNS * rows);
        let team = subgroups.min.min(32) as usize;
        if threads > device.workgroup_invocations as usize
            || !self.fits((rows * (ROWS * turns + 1) * threads / team).div_ceil(4))
        {
            return None;
        }
        let columns = (ROWS * turns) >> usize::from(linear.gate.is_some());
        let tiling = Tiling { threads, rows, columns, in_lanes: PAIR, out_lanes: 2 };
        let mut launch = start("matmul/integers", linear, None, &tiling, Transposed::default());
        launch.set("team", team).shader.subgroups = true;
        Some(launch)
    }
}

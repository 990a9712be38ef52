//! The step that a scatter-add of floats ends in.

use crate::View;

/// Fused: adds `rows[order[i]]` to `out[targets[i]]` for each `i`. The rows of one target are summed in f32,
/// in the same order on every run, and then added once.
#[derive(Clone, Debug, PartialEq)]
pub struct SegmentSum {
    /// Float `[count, width]`.
    pub rows: View,
    /// Dense i32 `[count]`.
    pub order: View,
    /// Dense i32 `[count]`. Those that name one row of `out` are neighbours, and -1 names none.
    pub targets: View,
    /// `[length, width]`, in the dtype of the rows.
    pub out: View,
}

impl SegmentSum {
    /// The most rows of either matrix.
    pub const MAX_ROWS: usize = 1 << 28;

    /// A GPU cuts the targets into chunks of this length. It first sums the start of each chunk, and then
    /// the thread at the head of a segment skips along those sums, so that none has much to add.
    pub fn chunk(&self) -> usize {
        self.targets.len().isqrt().next_power_of_two()
    }
}

operands!(SegmentSum, |SegmentSum { rows, order, targets, out }, inputs, outputs| {
    inputs.extend([rows, order, targets]);
    outputs.push(out);
});

//! Running totals.

use crate::{ReduceOp, View};

/// Fused: `out[o, j, i]` is the sum or the product of `x[o, ..=j, i]`, in the same order on every run.
#[derive(Clone, Debug, PartialEq)]
pub struct PrefixScan {
    /// `Sum` or `Product`.
    pub op: ReduceOp,
    /// Float `[outer, length, inner]`.
    pub x: View,
    /// The shape and the dtype of `x`.
    pub out: View,
}

impl PrefixScan {
    /// `x` and `out` as `[outer, length]`, if a GPU does well to give each row a workgroup.
    pub fn rows_for_workgroups(&self) -> Option<[View; 2]> {
        let [rows, length, inner] = [0, 1, 2].map(|axis| self.x.shape[axis]);
        let suits = inner == 1 && (32..=1 << 20).contains(&length) && length <= rows << 14;
        suits.then(|| [&self.x, &self.out].map(|view| view.with_layout(view.select(2, 0))))
    }
}

operands!(PrefixScan, |PrefixScan { x, out, .. }, inputs, outputs| {
    inputs.push(x);
    outputs.push(out);
});

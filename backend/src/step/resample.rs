//! The gather behind resizing, adaptive pooling and `grid_sample`.

use crate::View;

/// Fused: `out[b, o, n, i]` is the sum over taps `t` of `weights[b, t, n] * x[b, o, ids[b, t, n], i]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Resample {
    /// Float `[batch, outer, length, inner]`, with `length` at least 1.
    pub x: View,
    /// u32 `[batch, taps, new]`, with contiguous rows. An id past `length` reads as zero.
    pub ids: View,
    /// Finite f32 `[batch, taps, new]`, with contiguous rows. Without them, it takes the greatest tap
    /// or NaN, and a single tap keeps its bits as in a [`Map`](crate::Map).
    pub weights: Option<View>,
    /// Float `[batch, outer, new, inner]`.
    pub out: View,
}

operands!(Resample, |Resample { x, ids, weights, out }, inputs, outputs| {
    inputs.extend([x, ids]);
    inputs.extend(weights);
    outputs.push(out);
});

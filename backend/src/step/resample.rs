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

/// Fused: a [`Resample`] down the columns of planes and one along their rows, which read only neighbours.
#[derive(Clone, Debug, PartialEq)]
pub struct ResamplePlanes {
    /// Float `[planes, height, width]`.
    pub x: View,
    /// u32 or i32 `[taps, new]` of each axis, with contiguous rows and 1, 2 or 4 taps. The ids of a new element are
    /// inside the plane, and each is the one before it or the next.
    pub ids: [View; 2],
    /// Finite f32 of the same shapes, unless there is one tap, which keeps its bits.
    pub weights: Option<[View; 2]>,
    /// `[planes, new height, new width]`, in the dtype of `x`.
    pub out: View,
}

operands!(ResamplePlanes, |ResamplePlanes { x, ids, weights, out }, inputs, outputs| {
    inputs.extend([x]);
    inputs.extend(ids);
    if let Some(weights) = weights {
        inputs.extend(weights);
    }
    outputs.push(out);
});

/// Fused: `out[b, c, p]` is plane `[b, c]` of `x` at a place between its pixels, with zeros around it.
#[derive(Clone, Debug, PartialEq)]
pub struct Bilinear {
    /// Float `[batch, channels, height, width]`, with at most `i32::MAX` pixels in a plane.
    pub x: View,
    /// The row and the column, as f32 `[batch, 1, points]` within ±2^30.
    pub places: [View; 2],
    /// `[batch, channels, points]`, in the dtype of `x`.
    pub out: View,
}

operands!(Bilinear, |Bilinear { x, places, out }, inputs, outputs| {
    inputs.extend([x]);
    inputs.extend(places);
    outputs.push(out);
});

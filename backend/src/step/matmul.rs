//! The batched matrix multiplication.

use crate::View;

/// Primitive: `out[i] = a[i] × b[i]`.
///
/// `b` may be rounded to the dtype of `a` first, and nothing is computed in a narrower range or
/// precision than that dtype's: f32 never means TF32, and bf16 never passes through f16.
#[derive(Clone, Debug, PartialEq)]
pub struct MatMul {
    /// Float `[batch, m, k]`, with `k` at least 1.
    pub a: View,
    /// Float `[batch, k, n]`. A layer's weight arrives transposed, with stride 1 along `k`.
    pub b: View,
    /// `[batch, m, n]`, in f32 or the dtype of `a`.
    pub out: View,
}

operands!(MatMul, |MatMul { a, b, out }, inputs, outputs| {
    inputs.extend([a, b]);
    outputs.push(out);
});

//! The ops of neural networks.

/// The function that a gate passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x * sigmoid(x)`, as in SwiGLU.
    Silu,
    /// `x * sigmoid(1.5957691216 * (x + 0.044715 x³))`: GELU's tanh form, as in GeGLU.
    GeluTanh,
}

/// Which elements of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RopeLayout {
    /// Pair `i` is the elements `i` and `i + width / 2`, as in Hugging Face checkpoints.
    HalfSplit,
    /// Pair `i` is the elements `2i` and `2i + 1`, as in GPT-J.
    Interleaved,
}

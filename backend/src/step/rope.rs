//! Rotary position embedding, with the norms before it and the KV cache writes after it.

use crate::{Norm, View};

/// Fused: rotary position embedding of several tensors in one dispatch.
///
/// Pair `i` of a head, `(u, v)`, becomes `(u cos θ - v sin θ, v cos θ + u sin θ)`, by the
/// [`Angles`]. A plain rope has the parts Q and K. The compiler then offers to fold in their norms,
/// the write of K to its cache, and the write of V.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Which elements of a head make a pair.
    pub layout: RopeLayout,
    /// Where each token is.
    pub positions: Positions,
    /// How far each pair turns.
    pub angles: Angles,
    /// For a paged KV cache, i32 `[batch, tokens]`: the row of the caches that takes each token, in place
    /// of its position. All of the batch shares those, so their first stride is 0.
    pub slots: Option<View>,
    /// One to three tensors, of one dtype, that differ only in their number of heads.
    pub parts: Vec<RopePart>,
}

/// Which elements of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RopeLayout {
    /// Pair `i` is the elements `i` and `i + width / 2`, as in Hugging Face checkpoints.
    HalfSplit,
    /// Pair `i` is the elements `2i` and `2i + 1`, as in GPT-J.
    Interleaved,
}

/// The position of token `t` in row `b`.
#[derive(Clone, Debug, PartialEq)]
pub enum Positions {
    /// `past[b] + offset + t`.
    After {
        /// i32 `[batch]`.
        past: View,
        /// Above 0 for later shards of the tokens.
        offset: i32,
    },
    /// `ids[b, t]`, from an i32 or i64 `[batch, tokens]`.
    Ids(View),
    /// `t`. Only with [`Angles::Table`].
    Tokens,
}

/// How far each pair of a [`Rope`] turns.
#[derive(Clone, Debug, PartialEq)]
pub enum Angles {
    /// `θ` is the f32 product of the position and the pair's element of this f32 `[width / 2]`.
    Frequencies(View),
    /// The factors themselves, as floats `[batch, tokens, 2, width / 2]` of one dtype. The third
    /// axis tells those of the new `u` from those of the new `v`.
    #[allow(missing_docs)]
    Table { cos: View, sin: View },
}

/// One tensor of a [`Rope`].
#[derive(Clone, Debug, PartialEq)]
pub struct RopePart {
    /// Float `[batch, tokens, heads, width]`, with an even width.
    pub x: View,
    /// Applied to each head first.
    pub norm: Option<Norm>,
    /// False for a part that is only copied, as V is.
    pub rotate: bool,
    /// Whether `out` is a cache, `[batch, capacity, heads, width]`, in which a token goes to the
    /// row of its position or its slot, if there is one. Only with [`Positions::After`] or slots.
    pub cached: bool,
    /// The result, in the dtype of `x`, and with its shape unless `cached`.
    pub out: View,
}

operands!(Rope, |Rope { positions, angles, slots, parts, .. }, inputs, outputs| {
    inputs.extend(slots);
    match positions {
        Positions::After { past: view, .. } | Positions::Ids(view) => inputs.push(view),
        Positions::Tokens => {}
    }
    match angles {
        Angles::Frequencies(frequencies) => inputs.push(frequencies),
        Angles::Table { cos, sin } => inputs.extend([cos, sin]),
    }
    for RopePart { x, norm, out, .. } in parts {
        inputs.push(x);
        if let Some(Norm { weight, .. }) = norm {
            inputs.push(weight);
        }
        outputs.push(out);
    }
});

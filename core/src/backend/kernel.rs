//! The kernels that a plan is made of.
//!
//! A float operand is f32, f16 or bf16, whatever the other operands are, unless its field says
//! otherwise. Kernels accumulate in f32. Every view may have any offset and strides, so a
//! primitive handles them all, and a backend declines the fused steps that it cannot run.
//!
//! A quantised view counts elements like any other, and its rows are contiguous and made of whole
//! blocks. Only a gather's table and the weights of a linear step can be quantised.

use super::{Constant, Custom, Expr, Layout, Node, Normalize, Op, Reduce, Sort, View};
use crate::nn::{Activation, RopeLayout};

/// One step of a plan.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, clippy::large_enum_variant)]
#[non_exhaustive]
pub enum Kernel {
    Map(Map),
    Reduce(Reduce),
    MatMul(MatMul),
    Gather(Gather),
    Scatter(Scatter),
    WriteRows(WriteRows),
    RmsNorm(RmsNorm),
    Normalize(Normalize),
    Linear(Linear),
    Rope(Rope),
    Attention(Attention),
    Sample(Sample),
    Sort(Sort),
    Custom(Custom),
}

/// Primitive: computes a formula at every index. Copies, casts and fills are maps too.
///
/// All layouts have the output's shape, with 1 to 8 axes, merged as far as they can be. A formula
/// that only loads and stores one dtype keeps every bit, except perhaps those of a NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// The formula.
    pub expr: Expr,
    /// At most [`MAX_INPUTS`](Self::MAX_INPUTS) tensors that it reads.
    pub inputs: Vec<View>,
    /// Layouts with no memory behind them, whose element numbers it reads.
    pub counters: Vec<Layout>,
    /// The numbers that it reads.
    pub constants: Vec<Constant>,
    /// The result.
    pub out: View,
}

impl Map {
    /// The most inputs, which with the output fit in WebGPU's 8 bindings.
    pub const MAX_INPUTS: usize = 6;
    /// The most counters.
    pub const MAX_COUNTERS: usize = 4;
    /// The most constants.
    pub const MAX_CONSTANTS: usize = 16;

    /// Copies a view of the output's shape and [`Scalar`](super::Scalar).
    pub fn copy(from: &View, out: &View) -> Self {
        let nodes = vec![Node { op: Op::Input(0), scalar: from.dtype.into() }];
        let (inputs, (counters, constants)) = (vec![from.clone()], Default::default());
        Self { expr: Expr { nodes }, inputs, counters, constants, out: out.clone() }
    }

    /// The input that covers the most memory, whose order a kernel should follow.
    pub fn main_input(&self) -> Option<&View> {
        self.inputs.iter().max_by_key(|input| input.span())
    }

    /// The same map, with one change made to each of its layouts.
    pub fn with_layouts(&self, change: impl Fn(&Layout) -> Layout) -> Self {
        let view = |view: &View| view.with_layout(change(view));
        Self {
            inputs: self.inputs.iter().map(view).collect(),
            counters: self.counters.iter().map(&change).collect(),
            out: view(&self.out),
            ..self.clone()
        }
    }
}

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

/// Primitive: `out[i] = table[ids[i] - base]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    /// `[rows, columns]` of any dtype.
    pub table: View,
    /// i32, u32 or i64 `[n]`.
    pub ids: View,
    /// The id of the table's first row, under 2^31. Later shards of a table have a base above 0.
    pub base: usize,
    /// Where an id is not in the table, leaves the row of `out` alone instead of zeroing it.
    pub keep_missing: bool,
    /// The columns of `table` before the first of `out`: a multiple of 32, and 0 unless a shard of
    /// `out` starts inside a quantised block. Such a table may also run on past `out`.
    pub skip: usize,
    /// `[n, columns]`, in the table's dtype, or in any float if that is quantised.
    pub out: View,
}

/// Primitive: `out[ids[i] - base] = rows[i]`, skipping an id that is not in `out`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    /// `[n, columns]` of any dtype.
    pub rows: View,
    /// i32 `[n]`. No two name the same row of `out`.
    pub ids: View,
    /// The id of the first row of `out`, under 2^31.
    pub base: usize,
    /// `[capacity, columns]`, in the dtype of `rows`. Its other rows stay as they are.
    pub out: View,
}

/// Primitive: `out[b, start[b] + offset + t] = rows[b, t]`, skipping what falls outside `out`.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteRows {
    /// `[batch, tokens, heads, width]` of any dtype.
    pub rows: View,
    /// i32 `[batch]`, with any values.
    pub start: View,
    /// Added to every start.
    pub offset: i32,
    /// `[batch, capacity, heads, width]`, in the dtype of `rows`. Its other rows stay as they are.
    pub out: View,
}

/// The settings of `x * weight / sqrt(mean(x²) + eps)` along the last axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    /// Float `[columns]`.
    pub weight: View,
    /// Added to the mean square.
    pub eps: f32,
}

/// Fused: normalises each row.
#[derive(Clone, Debug, PartialEq)]
pub struct RmsNorm {
    /// Float `[rows, columns]`.
    pub x: View,
    /// The weight and epsilon.
    pub norm: Norm,
    /// `[rows, columns]`, in the dtype of `x`.
    pub out: View,
}

/// Fused: products of one input with weights, and the steps before and after them.
///
/// With `h = norm(x)`, each part is `out = activation(h × gateᵀ) * (h × weightᵀ) + addend`, less
/// what is absent. Intermediates may or may not be rounded to the dtype of `x`; otherwise the rules
/// of [`MatMul`] hold. The planner offers each fusion in turn, and keeps those that are supported.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// Float `[m, k]`, with `k` at least 1.
    pub x: View,
    /// Applied to `x` first.
    pub norm: Option<Norm>,
    /// Only with a single part.
    pub gate: Option<Gate>,
    /// One to three products.
    pub parts: Vec<LinearPart>,
}

/// One product of a [`Linear`].
#[derive(Clone, Debug, PartialEq)]
pub struct LinearPart {
    /// Float or quantised `[n, k]`. Parts may differ in `n`.
    pub weight: View,
    /// Float `[m, n]`: a residual, or a bias with stride 0 along `m`.
    pub addend: Option<View>,
    /// `[m, n]`, in f32 or the dtype of `x`, and alike in all parts.
    pub out: View,
}

/// The gate of a [`Linear`].
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// Float or quantised `[n, k]`.
    pub weight: View,
    /// Applied to the gate's product.
    pub activation: Activation,
}

/// Fused: rotary position embedding of several tensors in one dispatch.
///
/// Pair `i` of a head, `(u, v)`, becomes `(u cos θ - v sin θ, v cos θ + u sin θ)`, where `θ` is the
/// f32 product of the position and `frequencies[i]`. A plain rope has the parts Q and K. The
/// planner then offers to fold in their norms, the write of K to its cache, and the write of V.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Which elements of a head make a pair.
    pub layout: RopeLayout,
    /// Where each token is.
    pub positions: Positions,
    /// f32 `[width / 2]`.
    pub frequencies: View,
    /// One to three tensors, of one dtype, that differ only in their number of heads.
    pub parts: Vec<RopePart>,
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
    /// row of its position if there is one. Only with [`Positions::After`].
    pub cached: bool,
    /// The result, in the dtype of `x`, and with its shape unless `cached`.
    pub out: View,
}

/// Fused: `softmax(scale * q × kᵀ) × v` for each head, over the keys that a query may see.
///
/// Query head `h` uses key head `h / (heads / kv_heads)`. A key that no query of its row sees may
/// hold anything, NaN too, and so may its value. A query that sees no key gives zeros.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// Float `[batch, tokens, heads, width]`.
    pub q: View,
    /// `[batch, keys, kv_heads, width]` in the dtype of `q`, with at least one key.
    pub k: View,
    /// The same shape and dtype as `k`.
    pub v: View,
    /// Which keys each query sees.
    pub mask: Mask,
    /// Multiplies the scores.
    pub scale: f32,
    /// The shape of `q`, in its dtype; or in f32, when there is an `lse`.
    pub out: View,
    /// f32 `[batch, tokens, heads]`: the log of the sum of the exponentials of a query's scaled
    /// scores, or -∞ if it sees no key. The planner merges shards of a cache by it.
    pub lse: Option<View>,
}

/// Which keys query `t` of row `b` sees.
#[derive(Clone, Debug, PartialEq)]
pub enum Mask {
    /// All of them.
    None,
    /// Key `j` if `j <= past[b] + offset + t`. The work should follow that length, not `keys`.
    Causal {
        /// i32 `[batch]`, with any values; 0 if absent.
        past: Option<View>,
        /// May be negative.
        offset: i32,
    },
}

/// Fused: draws one token from each row of logits.
///
/// The token is the first column with the highest score, and NaN is higher than any number. With no
/// noise, the score is the logit.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Float `[rows, columns]`, with 1 to 2^24 columns. A logit may be -∞.
    pub logits: View,
    /// Absent for a greedy choice.
    pub noise: Option<Noise>,
    /// i32 `[rows]`.
    pub tokens: View,
    /// f32 `[rows]`: the log-softmax of the logits at each token, with no temperature.
    pub logprobs: View,
}

/// Makes the score of a [`Sample`] `logit * logit_scale - ln(-ln(u)) * noise_scale`, with
/// `u = uniform(keys[row], column)`; see [`super::uniform`].
#[derive(Clone, Debug, PartialEq)]
pub struct Noise {
    /// u32 `[rows]`.
    pub keys: View,
    /// Above 0, and at most 1, so that no score overflows.
    pub logit_scale: f32,
    /// The temperature times `logit_scale`, and at most 1 too.
    pub noise_scale: f32,
}

//! The steps of a mixture of experts: choosing them, and multiplying by those chosen.

use crate::{Gate, Norm, View};

/// Fused: the greatest logits of each token, and their softmax.
///
/// The greatest comes first, and of equal ones the earliest. NaN is greater than any number.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// Float `[tokens, experts]`.
    pub logits: View,
    /// Whether the softmax is over the chosen logits alone, and not over all of them.
    pub normalize: bool,
    /// f32 `[tokens, choices]`, with no more choices than experts.
    pub weights: View,
    /// i32 `[tokens, choices]`.
    pub ids: View,
}

operands!(Route, |Route { logits, weights, ids, .. }, inputs, outputs| {
    inputs.push(logits);
    outputs.extend([weights, ids]);
});

/// Fused: `out[t, c] = x[t, c] × weight[ids[t, c] - base]ᵀ`, which reads no other expert.
///
/// A norm and a gate join it as they do a [`Linear`](crate::Linear), and the rules of that hold.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupedLinear {
    /// Float `[tokens, choices, k]`, with `k` at least 1.
    pub x: View,
    /// Applied to `x` first.
    pub norm: Option<Norm>,
    /// Float or quantised `[experts, n, k]`, with at least one expert.
    pub weight: View,
    /// Its weight has the shape of `weight`.
    pub gate: Option<Gate>,
    /// i32 `[tokens, choices]`, with any values.
    pub ids: View,
    /// The id of the first expert, under 2^31. Later shards have a base above 0.
    pub base: usize,
    /// The experts of all the shards.
    pub all_experts: usize,
    /// Where an id names no expert, leaves the row of `out` alone instead of zeroing it.
    pub keep_missing: bool,
    /// Only with no norm, no gate and no `keep_missing`.
    pub combine: Option<Combine>,
    /// `[tokens, choices, n]`, in the dtype of `x`. Combined, it is `[tokens, 1, n]`, and may be f32.
    pub out: View,
}

/// Adds up the results of each token's choices in a [`GroupedLinear`].
#[derive(Clone, Debug, PartialEq)]
pub struct Combine {
    /// Float `[tokens, choices]`, which multiply them.
    pub weights: View,
    /// Float `[tokens, 1, n]`, such as a residual.
    pub addend: Option<View>,
}

impl GroupedLinear {
    /// Up to so many tokens, a step's time is mostly that of its launch. Past them, a norm or a sum of the
    /// choices is faster as a kernel of its own.
    pub const FEW_TOKENS: usize = 2;

    /// The weight, and then the gate's.
    pub fn weights(&self) -> impl Iterator<Item = &View> {
        [&self.weight].into_iter().chain(self.gate.as_ref().map(|gate| &gate.weight))
    }

    /// Whether it has at most [`FEW_TOKENS`](Self::FEW_TOKENS). No other is offered a norm or a sum.
    pub fn has_few_tokens(&self) -> bool {
        self.ids.shape[0] <= Self::FEW_TOKENS
    }

    /// Whether it has neither a norm nor a sum of the choices.
    pub fn is_plain(&self) -> bool {
        self.norm.is_none() && self.combine.is_none()
    }

    /// Whether an expert has so many rows, on average, that they should be brought together.
    pub fn shares_experts(&self) -> bool {
        self.ids.len() >= 2 * self.all_experts
    }

    /// The most tiles of `height` rows that it takes, if each expert has its own and so do the ids that name none.
    pub fn most_tiles(&self, height: usize) -> usize {
        self.ids.len().min(self.ids.len() / height + self.weight.shape[0] + 1)
    }
}

operands!(GroupedLinear, |GroupedLinear { x, norm, weight, gate, ids, combine, out, .. },
                          inputs,
                          outputs| {
    inputs.extend([x, weight]);
    if let Some(Gate { weight, .. }) = gate {
        inputs.push(weight);
    }
    inputs.push(ids);
    if let Some(Norm { weight, .. }) = norm {
        inputs.push(weight);
    }
    if let Some(Combine { weights, addend }) = combine {
        inputs.push(weights);
        inputs.extend(addend);
    }
    outputs.push(out);
});

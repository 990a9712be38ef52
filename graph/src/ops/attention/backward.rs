//! The backward pass of flash attention, as matmuls over one block of queries at a time.
//!
//! Each block computes its scores again, and only for the keys that a causal mask or a window may show
//! it. So nothing of the size of all the scores is kept or held.

use std::ops::{Range, RangeInclusive};

use heapwise_backend::DType::{Bool, F32, I64};
use heapwise_backend::RowForm;

use super::{Attention, Masking};
use crate::Float;
use crate::autodiff::{Backward, Sum, Var, cuts};
use crate::ops::Norm;

/// A block has about so many scores, unless that would leave it fewer than `MIN_TOKENS` queries.
const BLOCK_SCORES: usize = 1 << 24;
const MIN_TOKENS: usize = 32;
/// The most blocks, which keeps their ops within the limit of a graph.
const MAX_BLOCKS: usize = 1 << 12;
/// A longer block of a causal mask would spend much of its work on hidden keys.
const MAX_CAUSAL_TOKENS: usize = 256;

/// How far before and after its own place a query may see, where that place is `token + shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Band {
    shift: i64,
    before: Option<i64>,
    after: Option<i64>,
}

impl Band {
    pub fn of(op: &Attention, tokens: usize, keys: usize) -> Self {
        // No two places are further apart than this, with any `past`.
        let reach = op.window.map(|window| (window as u64 - 1).min(1 << 34) as i64);
        let shift = match op.masking {
            Masking::CausalFrom(offset) => offset.into(),
            Masking::None | Masking::Causal => keys as i64 - tokens as i64,
        };
        Self {
            shift,
            before: reach,
            after: if op.masking == Masking::None { reach } else { Some(0) },
        }
    }

    /// How far a key that is seen may lie after its query's token.
    pub fn range(self, tokens: usize, keys: usize) -> RangeInclusive<i32> {
        let (least, most) = (-(tokens as i64), keys as i64);
        let edge = |by: i64| (self.shift + by).clamp(least, most);
        let start = self.before.map_or(least, |before| edge(-before));
        start as i32..=self.after.map_or(most, edge) as i32
    }

    /// The band with such a [range](Self::range).
    pub fn within(range: &RangeInclusive<i32>, tokens: usize, keys: usize) -> Self {
        let [before, after] = [-i64::from(*range.start()), i64::from(*range.end())];
        let is_edge = |reach: i64, length: usize| (reach < length as i64).then_some(reach);
        Self { shift: 0, before: is_edge(before, tokens), after: is_edge(after, keys) }
    }

    /// The keys that some of these queries may see.
    fn keys(self, block: &Range<usize>, keys: usize) -> Range<usize> {
        let edge =
            |token: usize, by: i64| (token as i64 + self.shift + by).clamp(0, keys as i64) as usize;
        let start = self.before.map_or(0, |before| edge(block.start, -before));
        start..self.after.map_or(keys, |after| edge(block.end, after))
    }

    /// Whether a key is outside it, from how far that lies after the query.
    fn hides(self, ahead: Var<'_>) -> Option<Var<'_>> {
        let early = self.before.map(|before| ahead.less(self.shift - before));
        any([early, self.after.map(|after| ahead.greater(self.shift + after))])
    }
}

fn any<const N: usize>(conditions: [Option<Var<'_>>; N]) -> Option<Var<'_>> {
    conditions.into_iter().flatten().reduce(|first, second| first | second)
}

/// Swaps the tokens and the heads.
fn by_head(x: Var<'_>) -> Var<'_> {
    x.permute(&[0, 2, 1, 3])
}

pub(super) fn backward(op: &Attention, b: &Backward<'_, '_>) {
    let [q, k, v] = b.first();
    let ([_, tokens], [_, keys]) = (q.lengths(), k.lengths());
    if keys == 0 {
        return;
    }
    let places = Vec::from_iter(0..b.inputs.len());
    let [past, lengths, mask, sinks, _] = op.given.of(&places).map(Option::<&usize>::copied);
    let optional = [past, lengths, mask, sinks].map(|place| place.map(|place| b.inputs[place]));
    let scores =
        Scores { band: Band::of(op, tokens, keys), scale: op.scale.0, soft_cap: op.soft_cap };
    let inputs = Inputs { q, k, v, cotangent: b.cotangent(), expected: None, optional };
    let places = [Some(0), Some(1), Some(2), mask, sinks];
    for (place, gradient) in places.into_iter().zip(scores.gradients(inputs)) {
        place.zip(gradient).into_iter().for_each(|(place, gradient)| b.give(place, || gradient));
    }
}

/// How an attention gets its scores.
pub(super) struct Scores {
    pub band: Band,
    pub scale: f32,
    pub soft_cap: Option<Float>,
}

pub(super) struct Inputs<'a> {
    pub q: Var<'a>,
    pub k: Var<'a>,
    pub v: Var<'a>,
    pub cotangent: Var<'a>,
    /// What each query's products with the values are measured from. By default it is their weighted mean,
    /// by the very weights that are computed here, so that no rounding of a forward pass shows.
    pub expected: Option<Var<'a>>,
    /// The past, the key lengths, the mask and the sinks.
    pub optional: [Option<Var<'a>>; 4],
}

impl Scores {
    /// Those of Q, K, V, the mask and the sinks. `None` stands for zeros.
    pub fn gradients<'a>(&self, inputs: Inputs<'a>) -> [Option<Var<'a>>; 5] {
        let Inputs { q, k, v, cotangent, expected, optional: [past, lengths, mask, sinks] } =
            inputs;
        let (builder, dtype) = (q.builder, q.dtype());
        let ([batch, tokens, heads, width], [_, keys, kv_heads, value_width]) =
            (q.lengths(), v.lengths());
        let (band, group) = (self.band, heads / kv_heads);

        // Scores are [batch, heads, tokens, keys], or [batch, kv_heads, group * tokens, keys] in a matmul.
        let [past, lengths] = [past, lengths].map(|own| own.map(|own| own.cast(I64).leading(4)));
        let key_ids = builder.arange(I64, keys);
        let ahead_of_past = past.map_or(key_ids, |past| key_ids - past);
        let is_padding = lengths.map(|lengths| key_ids.at_least(lengths));
        // What no query sees may be NaN, which a weight of 0 would not cancel.
        let is_late = past.map(|_| ahead_of_past.greater(band.shift + tokens as i64 - 1));
        let is_unseen = any([is_padding, is_late]).map(|own| own.reshape(&[batch, 1, keys, 1]));
        let [k, v] = [k, v].map(|own| {
            is_unseen.map_or(by_head(own), |is_unseen| by_head(own).unless(is_unseen, 0.0))
        });
        let ([q, g], expected) = ([q, cotangent].map(by_head), expected.map(by_head));
        let mask_shape = mask.map(|mask| {
            let shape = mask.shape();
            [&[1; 4][shape.len()..], &shape].concat()
        });
        let terms = mask.zip(mask_shape.as_ref()).map(|(mask, shape)| mask.reshape(shape));

        let [mut of_k, mut of_v] =
            [width, value_width].map(|own| Sum::new(&[batch, kv_heads, keys, own]));
        let (mut of_q, mut of_mask) = (Vec::new(), mask_shape.as_deref().map(Sum::new));
        let mut of_sinks = Sum::new(&[heads]);
        let most =
            if band.after.is_some() && past.is_none() { MAX_CAUSAL_TOKENS } else { usize::MAX };
        let step = (BLOCK_SCORES / (batch * heads * keys)).clamp(MIN_TOKENS, most);
        let step = step.max(tokens.div_ceil(MAX_BLOCKS));
        // The last block of a causal mask sees all the keys, so their sums start from no zeros.
        for block in (0..tokens).step_by(step).rev().map(|start| start..tokens.min(start + step)) {
            let (count, seen) =
                (block.len(), if past.is_some() { 0..keys } else { band.keys(&block, keys) });
            if seen.is_empty() {
                of_q.push(builder.zeros(dtype, &[batch, count, heads, width]));
                continue;
            }
            let (shape, rows) = ([batch, heads, count, seen.len()], group * count);
            let stacked = |x: Var<'a>, columns: usize| x.reshape(&[batch, kv_heads, rows, columns]);
            let [q, g] = [(q, width), (g, value_width)]
                .map(|(own, columns)| stacked(own.narrow(2, block.clone()), columns));
            let [k, v] = [k, v].map(|own| own.narrow(2, seen.clone()));
            // The part of a mask, whose axes of length 1 repeat.
            let runs = mask_shape.as_ref().map(|shape| {
                [(2, &block), (3, &seen)]
                    .map(|(axis, run)| if shape[axis] == 1 { 0..1 } else { run.clone() })
            });
            let terms = terms
                .zip(runs.clone())
                .map(|(terms, [rows, columns])| terms.narrow(2, rows).narrow(3, columns));

            let mut scores = q.matmul(k.transposed(), F32).reshape(&shape) * self.scale;
            let capped = self.soft_cap.map(|Float(cap)| {
                let capped = (scores / cap).tanh();
                scores = capped * cap;
                capped
            });
            let is_masked = terms.map(|terms| {
                if terms.dtype() == Bool {
                    return !terms;
                }
                scores = scores + terms.f32();
                terms.equals(f32::NEG_INFINITY)
            });
            let of_seen = |ids: Var<'a>, rank: usize| ids.narrow(rank - 1, seen.clone());
            let ahead = of_seen(ahead_of_past, if past.is_some() { 4 } else { 1 })
                - builder.arange(I64, tokens).narrow(0, block.clone()).leading(2);
            let is_hidden =
                any([band.hides(ahead), is_padding.map(|own| of_seen(own, 4)), is_masked]);
            scores =
                is_hidden.map_or(scores, |is_hidden| scores.unless(is_hidden, f32::NEG_INFINITY));

            // The choice stops the NaN of a query that sees nothing, in a second derivative.
            let sink = sinks.map(|sinks| sinks.f32().leading(3));
            let is_absent = sink.map(|sink| sink.equals(f32::NEG_INFINITY));
            let sink = sink.zip(is_absent).map(|(sink, is_absent)| {
                sink.unless(is_absent, f32::NEG_INFINITY).broadcast(&[batch, heads, count, 1])
            });
            let softmax = Norm::plain(RowForm::Softmax, 3);
            let all = scores.concat(sink.as_slice(), 3).then(softmax);
            // The softmax of a query that sees no key is NaN.
            let weights = all.narrow(3, 0..seen.len());
            let weights = is_hidden.map_or(weights, |is_hidden| weights.unless(is_hidden, 0.0));
            let products = g.matmul(v.transposed(), F32).reshape(&shape);
            let expected = expected
                .map_or_else(|| (weights * products).sum(&[3]), |all| all.narrow(2, block.clone()));
            if let Some(is_absent) = is_absent {
                let weight = all.narrow(3, seen.len()..seen.len() + 1);
                let share = -weight.unless(is_absent, 0.0) * expected;
                of_sinks.add(share.sum(&[0, 2, 3]).reshape(&[heads]));
            }

            let of_scores = weights * (products - expected);
            if let (Some(sum), Some(terms), Some([rows, columns])) = (&mut of_mask, terms, runs) {
                let cuts = [cuts(2, rows), cuts(0, columns)].concat();
                sum.add_to_slice(cuts, of_scores.sum_to(&terms.shape()));
            }
            let of_products =
                capped.map_or(of_scores, |capped| of_scores * (1.0 - capped.square())) * self.scale;
            let [weights, of_products] =
                [weights, of_products].map(|own| stacked(own.cast(dtype), seen.len()));
            of_q.push(by_head(of_products.matmul(k, dtype).reshape(&[batch, heads, count, width])));
            of_k.add_to_slice(cuts(2, seen.clone()), of_products.transposed().matmul(q, F32));
            of_v.add_to_slice(cuts(2, seen), weights.transposed().matmul(g, F32));
        }
        of_q.reverse();
        let of_q = of_q.split_first().map(|(first, rest)| first.concat(rest, 1));
        let of_mask = mask.zip(of_mask.and_then(|mut sum| sum.take()));
        let of_mask = of_mask.map(|(mask, sum)| sum.reshape(&mask.shape()));
        [of_q, of_k.take().map(by_head), of_v.take().map(by_head), of_mask, of_sinks.take()]
    }
}

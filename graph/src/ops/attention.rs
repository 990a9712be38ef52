//! Attention, and the KV cache that it reads.

use heapwise_backend::{self as backend, DType, Mask, Step, WriteRows};

use super::SEQUENCE;
use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::steps::{Steps, maps};
use crate::{Float, Op, Operands, Type, Types, Views};

/// Which keys query `t` of row `b` sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Masking {
    None,
    /// Those up to `t + keys - tokens`.
    Causal,
    /// Those up to `t` plus this, plus `past[b]` if there is a fourth operand.
    CausalFrom(i32),
    /// A fourth operand says: bools that show a key, or floats that are added to its score.
    Tensor,
}

/// `softmax(scale * q × kᵀ) × v` for each head of `[batch, tokens, heads, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub masking: Masking,
    pub scale: Float,
}

impl Op for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (q, k, v, Float(scale)) = (inputs[0], inputs[1], inputs[2], self.scale);
        check::floats(&[q])?;
        let [batch, tokens, heads, width] = check::axes("q", q, SEQUENCE)?;
        let [_, keys, kv_heads, _] = check::axes("k", k, SEQUENCE)?;
        let [.., value_width] = check::axes("v", v, SEQUENCE)?;
        for (name, operand, width) in [("k", k, width), ("v", v, value_width)] {
            check::form(name, operand, &[q.dtype], &[batch, keys, kv_heads, width])?;
        }
        require!(
            heads.get().is_multiple_of(kv_heads.get()),
            "the {heads:?} heads of `q` must be a multiple of the {kv_heads:?} heads of `k`"
        );
        check::countable("the number of tokens", tokens)?;
        check::countable("the number of keys", keys)?;
        require!(scale.is_finite(), "`scale` must be finite, not {scale}");
        let scores = [batch, heads, tokens, keys];
        check::shape(&lengths(&scores))?;
        match inputs.get(3) {
            Some(mask) if self.masking == Masking::Tensor => {
                require!(
                    check::broadcasts_to(&mask.shape, &scores) && !mask.dtype.is_integer(),
                    "the mask must be bools or floats that broadcast to {scores:?}"
                );
            }
            Some(past) => check::form("past", past, &[DType::I32], &[batch])?,
            None => {}
        }
        require!(
            width.get() > 0 || value_width.get() == 0,
            "the heads of `q` and `k` need a width"
        );
        check::one(q.dtype, &[batch, tokens, heads, value_width])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([q, k, v], fourth) = (operands.first().map(Clone::clone), operands.inputs.get(3));
        let (tokens, keys, out) = (q.shape[1], k.shape[1], operands.output(steps));
        if keys == 0 || out.is_empty() {
            steps.push(maps::zero(&out));
            return [out].into();
        }
        let scores = [q.shape[0], q.shape[2], tokens, keys];
        let (mask, bias) = match self.masking {
            Masking::None => (Mask::None, None),
            Masking::Causal => {
                (Mask::Causal { past: None, offset: keys as i32 - tokens as i32 }, None)
            }
            Masking::CausalFrom(offset) => (Mask::Causal { past: fourth.cloned(), offset }, None),
            Masking::Tensor => {
                let terms = fourth.map(|own| own.with_layout(own.repeat(&scores).transpose(1, 2)));
                (Mask::None, terms.map(|terms| steps.bias(terms)))
            }
        };
        let (is_fused, scale) = (v.shape[3] == q.shape[3], self.scale.0);
        let step = backend::Attention { q, k, v, mask, bias, scale, out: out.clone(), lse: None };
        if is_fused {
            steps.push(Step::Attention(step));
        } else {
            steps.attention(&step);
        }
        [out].into()
    }
}

/// A KV cache after `cache[b, past[b] + offset + t] = rows[b, t]`, less the rows that fall outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WriteCache {
    pub offset: i32,
}

impl Op for WriteCache {
    fn name(&self) -> &'static str {
        "write_cache"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (cache, rows, past) = (inputs[0], inputs[1], inputs[2]);
        let [batch, capacity, heads, width] = check::axes("cache", cache, SEQUENCE)?;
        let [_, tokens, _, _] = check::axes("rows", rows, SEQUENCE)?;
        check::form("rows", rows, &[cache.dtype], &[batch, tokens, heads, width])?;
        check::form("past", past, &[DType::I32], &[batch])?;
        check::countable("the number of tokens", tokens)?;
        check::countable("the capacity", capacity)?;
        check::one(cache.dtype, &cache.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [cache, rows, start] = operands.first().map(Clone::clone);
        if rows.is_empty() {
            return [cache].into();
        }
        let out = steps.update(&cache);
        steps.push(Step::WriteRows(WriteRows {
            rows,
            start,
            offset: self.offset,
            out: out.clone(),
        }));
        [out].into()
    }
}

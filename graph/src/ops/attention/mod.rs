//! Attention, and the KV cache that it reads.

mod backward;

use heapwise_backend::{self as backend, Bias, DType, KeyLengths, Mask, Step, View, WriteRows};

use super::{SEQUENCE, TakeAlongAxis};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::expr::{function, map};
use crate::steps::{Steps, maps};
use crate::{Float, Op, Operands, Type, Types, Views};

/// Those whose reciprocals are far from the ends of f32.
const SOFT_CAPS: std::ops::RangeInclusive<f32> = 1e-30..=1e30;

/// Which keys query `t` of row `b` sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Masking {
    None,
    /// Those up to `t + keys - tokens`.
    Causal,
    /// Those up to `t` plus this, plus `past[b]` if that is given.
    CausalFrom(i32),
}

/// Which optional operands follow Q, K and V, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AttentionInputs {
    pub has_past: bool,
    pub has_key_lengths: bool,
    /// Bools that show a key, or floats that are added to its score.
    pub has_mask: bool,
    /// A score for each head, which joins the softmax and weighs no value.
    pub has_sinks: bool,
}

impl AttentionInputs {
    fn of<T>(self, operands: &[T]) -> [Option<&T>; 4] {
        let mut rest = operands[3..].iter();
        [self.has_past, self.has_key_lengths, self.has_mask, self.has_sinks]
            .map(|is_given| is_given.then(|| rest.next()).flatten())
    }
}

/// `softmax(scale * q × kᵀ) × v` for each head of `[batch, tokens, heads, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub masking: Masking,
    pub scale: Float,
    /// A query sees only the keys that are fewer than so many places from its own.
    pub window: Option<usize>,
    pub soft_cap: Option<Float>,
    pub given: AttentionInputs,
}

impl Attention {
    /// A window that reaches both ways is a causal one that ends later.
    fn mask(&self, tokens: usize, keys: usize, past: Option<&View>) -> Mask {
        let (own, reach) = (keys as i32 - tokens as i32, self.window.map(|window| window - 1));
        // Unless there is a past, no query is further than this from the first key.
        let behind = reach.filter(|&reach| reach < keys - 1);
        let (offset, window) = match (self.masking, reach) {
            (Masking::None, Some(reach)) if reach < tokens.max(keys) - 1 => {
                let ahead = reach.min(tokens - 1);
                (own + ahead as i32, behind.map(|behind| behind + 1 + ahead))
            }
            (Masking::None, _) => return Mask::None,
            (Masking::Causal, _) => (own, behind.and(self.window)),
            (Masking::CausalFrom(offset), _) => (offset, self.window),
        };
        let window = window.map(|window| u32::try_from(window).unwrap_or(u32::MAX));
        Mask::Causal { past: past.cloned(), offset, window }
    }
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
        let [past, key_lengths, mask, sinks] = self.given.of(inputs);
        for (name, counts) in [("past", past), ("key_lengths", key_lengths)] {
            counts.map_or(Ok(()), |counts| check::form(name, counts, &[DType::I32], &[batch]))?;
        }
        if let Some(mask) = mask {
            require!(
                check::broadcasts_to(&mask.shape, &scores)
                    && (mask.dtype == DType::Bool || mask.dtype.is_float()),
                "the mask must be bools or floats that broadcast to {scores:?}"
            );
        }
        if let Some(sinks) = sinks {
            check::floats(&[sinks])?;
            check::vector("sinks", sinks, heads)?;
        }
        require!(self.window != Some(0), "`window` must be at least 1, which is a query's own key");
        if let Some(Float(cap)) = self.soft_cap {
            require!(SOFT_CAPS.contains(&cap), "`soft_cap` must be in {SOFT_CAPS:?}, not {cap}");
        }
        require!(
            width.get() > 0 || value_width.get() == 0,
            "the heads of `q` and `k` need a width"
        );
        check::one(q.dtype, &[batch, tokens, heads, value_width])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [q, k, v] = operands.first().map(Clone::clone);
        let [past, key_lengths, terms, sinks] = self.given.of(operands.inputs);
        let (tokens, keys, out) = (q.shape[1], k.shape[1], operands.output(steps));
        if keys == 0 || out.is_empty() {
            steps.push(maps::zero(&out));
            return [out].into();
        }
        let scores = [q.shape[0], q.shape[2], tokens, keys];
        let bias = terms.map(|terms| {
            let terms = terms.with_layout(terms.repeat(&scores).transpose(1, 2));
            if key_lengths.is_some() { Bias { terms, bounds: None } } else { steps.bias(terms) }
        });
        let cap = |Float(cap)| function(|score| (score * cap.recip()).tanh() * cap);
        let is_fused = v.shape[3] == q.shape[3];
        let step = backend::Attention {
            q,
            k,
            v,
            mask: self.mask(tokens, keys, past),
            lengths: key_lengths.map(|counts| KeyLengths { counts: counts.clone(), offset: 0 }),
            score: self.soft_cap.map(cap),
            bias,
            scale: self.scale.0,
            out: sinks.map_or_else(|| out.clone(), |_| steps.temporary(DType::F32, &out.shape)),
            lse: sinks.map(|_| steps.temporary(DType::F32, &out.shape[..3])),
        };
        // A sink is one more run of keys, whose result is zeros.
        let sunk = sinks.zip(step.lse.as_ref()).map(|(sinks, lse)| {
            let lse = lse.with_layout(lse.insert_axis(3, 1));
            map(&out, |f| f.load(&step.out) * f.load(&lse).softmax_share(f.load(&sinks.leading(2))))
        });
        if is_fused {
            steps.push(Step::Attention(step));
        } else {
            steps.attention(&step);
        }
        sunk.into_iter().for_each(|step| steps.push(step));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        backward::backward(self, b);
        Ok(())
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

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([cache, rows, past], g) = (b.first(), b.cotangent());
        b.give(0, || g.with(*self, &[rows.zeros_like(), past]));
        b.give(1, || {
            let ([_, capacity], [_, tokens]) = (cache.lengths(), rows.lengths());
            let steps = b.builder().arange(DType::I64, tokens) + i64::from(self.offset);
            let places = past.cast(DType::I64).leading(2) + steps;
            g.with(TakeAlongAxis(1), &[places.unless(places.less(0), capacity as i64).leading(4)])
        });
        Ok(())
    }
}

//! Attention.

mod backward;
mod cache;
mod fused_backward;

pub use cache::{WriteCache, WritePagedCache};
pub use fused_backward::{AttentionBackward, AttentionWithLse};
use heapwise_backend::{self as backend, Bias, BlockTable, DType, KeyLengths, Mask, Step, View};

use super::SEQUENCE;
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::expr::{function, map};
use crate::steps::{Steps, maps};
use crate::{Arithmetic, Float, Op, Operands, Type, Types, Views};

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
    /// Makes K and V `[blocks, block_len, heads, width]`, and lists the blocks of each row.
    pub has_block_table: bool,
}

impl AttentionInputs {
    fn of<T>(self, operands: &[T]) -> [Option<&T>; 5] {
        let mut rest = operands[3..].iter();
        [self.has_past, self.has_key_lengths, self.has_mask, self.has_sinks, self.has_block_table]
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

    /// Adds its steps, and gives the result, and then the log-sum-exp if that is wanted.
    fn add_steps(&self, steps: &mut Steps, operands: &Operands<'_>, wants_lse: bool) -> Views {
        let [q, mut k, mut v] = operands.first().map(Clone::clone);
        let [past, key_lengths, terms, sinks, table] = self.given.of(operands.inputs);
        let keys = k.shape[1] * table.map_or(1, |table| table.shape[1]);
        let (tokens, out) = (q.shape[1], operands.output(steps));
        if keys == 0 || out.is_empty() {
            steps.push(maps::zero(&out));
            return [out].into();
        }
        let paging = table.map(|own| BlockTable { blocks: own.clone(), block_len: k.shape[1] });
        for pool in [&mut k, &mut v].into_iter().filter(|_| paging.is_some()) {
            let rows = [pool.shape[0] * pool.shape[1], pool.shape[2], pool.shape[3]];
            *pool = steps.reshape(pool, &rows);
            pool.layout = pool.insert_axis(0, q.shape[0]);
        }
        let scores = [q.shape[0], q.shape[2], tokens, keys];
        let bias = terms.map(|terms| {
            let terms = terms.with_layout(terms.repeat(&scores).transpose(1, 2));
            if key_lengths.is_some() { Bias { terms, bounds: None } } else { steps.bias(terms) }
        });
        let cap = |Float(cap)| function(|score| (score * cap.recip()).tanh() * cap);
        let (is_fused, has_lse) = (v.shape[3] == q.shape[3], wants_lse || sinks.is_some());
        let mut step = backend::Attention {
            q,
            k,
            v,
            paging,
            mask: self.mask(tokens, keys, past),
            lengths: key_lengths.map(|counts| KeyLengths { counts: counts.clone(), offset: 0 }),
            score: self.soft_cap.map(cap),
            bias,
            scale: self.scale.0,
            out: if has_lse { steps.temporary(DType::F32, &out.shape) } else { out.clone() },
            lse: has_lse.then(|| steps.temporary(DType::F32, &out.shape[..3])),
        };
        if step.bias.is_some() || !is_fused {
            steps.unpage(&mut step);
        }
        // A sink is one more run of keys, whose result is zeros.
        let sunk = sinks.zip(step.lse.as_ref()).map(|(sinks, lse)| {
            let lse = lse.with_layout(lse.insert_axis(3, 1));
            map(&out, |f| f.load(&step.out) * f.load(&lse).softmax_share(f.load(&sinks.leading(2))))
        });
        let finish = sunk.or_else(|| has_lse.then(|| maps::convert(&step.out, &out)));
        let lse = step.lse.clone().filter(|_| wants_lse);
        if is_fused {
            steps.push(Step::Attention(step));
        } else {
            steps.attention(&step);
        }
        finish.into_iter().for_each(|step| steps.push(step));
        [out].into_iter().chain(lse).collect()
    }
}

impl Op for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (q, k, v, Float(scale)) = (inputs[0], inputs[1], inputs[2], self.scale);
        check::floats(&[q])?;
        let [batch, tokens, heads, width] = check::axes("q", q, SEQUENCE)?;
        let [past, key_lengths, mask, sinks, table] = self.given.of(inputs);
        let [blocks, mut keys, kv_heads, _] = check::axes("k", k, SEQUENCE)?;
        let [.., value_width] = check::axes("v", v, SEQUENCE)?;
        let first = if table.is_some() { blocks } else { batch };
        let stored = if k.dtype == DType::Q8_0 { k.dtype } else { q.dtype };
        for (name, operand, width) in [("k", k, width), ("v", v, value_width)] {
            check::form(name, operand, &[stored], &[first, keys, kv_heads, width])?;
        }
        if let Some(table) = table {
            let [_, columns] = check::axes("block_table", table, ["batch", "columns"])?;
            check::form("block_table", table, &[DType::I32], &[batch, columns])?;
            require!(blocks.get() > 0, "a paged KV cache needs at least one block");
            cache::check_capacity(k)?;
            keys = keys.apply(Arithmetic::Multiply, columns);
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
        self.add_steps(steps, operands, false)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        require!(!self.given.has_block_table, "attention through a block table has no gradient");
        require!(!b.inputs[1].dtype().is_quantized(), "attention to q8_0 keys has no gradient");
        backward::backward(self, b);
        Ok(())
    }

    fn with_residuals(&self, inputs: &[Type]) -> Option<Box<dyn Op>> {
        fused_backward::with_lse(self, inputs)
    }
}

//! Writes to a KV cache.

use heapwise_backend::{DType, Step, View, WriteRows};

use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::ops::{SEQUENCE, TakeAlongAxis};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Type, Types, Views};

/// Rows have the dtype of their cache, or any float one if that is q8_0.
fn check_rows(cache: &Type, rows: &Type, shape: &[Dim]) -> Checked {
    if cache.dtype != DType::Q8_0 {
        check::plain(cache.dtype)?;
        return check::form("rows", rows, &[cache.dtype], shape);
    }
    check::form("rows", rows, &[DType::F32, DType::F16, DType::BF16], shape)
}

/// The rows in the dtype of their cache.
fn as_stored(steps: &mut Steps, rows: &View, cache: &View) -> View {
    if cache.dtype.is_quantized() { steps.pack(rows) } else { rows.clone() }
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

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (cache, rows, past) = (inputs[0], inputs[1], inputs[2]);
        let [batch, capacity, heads, width] = check::axes("cache", cache, SEQUENCE)?;
        let [_, tokens, _, _] = check::axes("rows", rows, SEQUENCE)?;
        check_rows(cache, rows, &[batch, tokens, heads, width])?;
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
        let (rows, out) = (as_stored(steps, &rows, &cache), steps.update(&cache));
        steps.push(Step::WriteRows(WriteRows {
            rows,
            start,
            offset: self.offset,
            out: out.clone(),
        }));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        require!(!b.inputs[0].dtype().is_quantized(), "a write to a q8_0 KV cache has no gradient");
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

/// A paged KV cache after each token has gone to its slot, less those whose slot is outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WritePagedCache;

pub(super) fn check_capacity(cache: &Type) -> Checked {
    check::countable("the capacity", cache.shape[0].get().saturating_mul(cache.shape[1].get()))
}

impl Op for WritePagedCache {
    fn name(&self) -> &'static str {
        "write_paged_cache"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (cache, rows, slots) = (inputs[0], inputs[1], inputs[2]);
        let axes = ["blocks", "block_len", "heads", "width"];
        let [_, _, heads, width] = check::axes("cache", cache, axes)?;
        let [batch, tokens, _, _] = check::axes("rows", rows, SEQUENCE)?;
        check_rows(cache, rows, &[batch, tokens, heads, width])?;
        check::form("slots", slots, &[DType::I32], &[batch, tokens])?;
        check_capacity(cache)?;
        check::one(cache.dtype, &cache.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [cache, rows, slots] = operands.first();
        if rows.is_empty() || cache.is_empty() {
            return [cache.clone()].into();
        }
        let out = if cache.is_contiguous() { steps.update(cache) } else { steps.copy(cache) };
        let rows = as_stored(steps, rows, cache);
        steps.write_slots(&rows, slots, &out);
        [out].into()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Err("a write to a paged KV cache has no gradient".into())
    }
}

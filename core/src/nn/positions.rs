//! Where tokens are, and the rotation that tells attention so.

use heapwise_backend::{self as backend, Rope, RopeLayout, RopePart, Step};

use super::SEQUENCE;
use crate::graph::map;
use crate::runtime::Call;
use crate::{DType, Result, Tensor};

const POSITION_DTYPES: [DType; 2] = [DType::I32, DType::I64];

/// The position of token `t` in row `b`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Positions<'a> {
    /// `past[b] + t`, from an i32 `[batch]`. The kernel adds them, so no tensor of positions is made.
    After(&'a Tensor),
    /// `ids[b, t]`, from an i32 or i64 `[batch, tokens]`.
    Ids(&'a Tensor),
}

/// Rotary position embedding of `q` and `k`, in one kernel. They differ only in their heads.
///
/// Pair `i` of each head turns by `position * frequencies[i]` radians. `frequencies` is f32
/// `[width / 2]`, so any scaling of them is the caller's.
pub fn rope(
    q: &Tensor,
    k: &Tensor,
    frequencies: &Tensor,
    positions: Positions<'_>,
    layout: RopeLayout,
) -> Result<(Tensor, Tensor)> {
    let (Positions::After(places) | Positions::Ids(places)) = positions;
    let operands = [q, k, frequencies, places];
    let mut call = Call::new("rope", &operands)?;
    call.require_floats(&[q])?;
    let [batch, tokens, _, width] = call.axes("q", q, SEQUENCE)?;
    let [_, _, kv_heads, _] = call.axes("k", k, SEQUENCE)?;
    call.require_form("k", k, &[q.dtype()], &[batch, tokens, kv_heads, width])?;
    call.require(width % 2 == 0, format_args!("the width of a head must be even, not {width}"))?;
    call.require_form("frequencies", frequencies, &[DType::F32], &[width / 2])?;
    call.require_countable("the number of tokens", tokens)?;
    let positions = match positions {
        Positions::After(past) => {
            call.require_form("past", past, &[DType::I32], &[batch])?;
            backend::Positions::After { past: call.input(past), offset: 0 }
        }
        Positions::Ids(ids) => {
            call.require_form("ids", ids, &POSITION_DTYPES, &[batch, tokens])?;
            backend::Positions::Ids(call.input(ids))
        }
    };

    let outs = [call.output(q.dtype(), q.shape())?, call.output(k.dtype(), k.shape())?];
    let mut parts = Vec::new();
    for (x, out) in [q, k].into_iter().zip(outs.clone()).filter(|(x, _)| !x.is_empty()) {
        parts.push(RopePart { x: call.input(x), norm: None, rotate: true, cached: false, out });
    }
    let frequencies = call.input(frequencies);
    call.graph.push(Step::Rope(Rope { layout, positions, frequencies, parts }));
    call.finish(outs).map(Into::into)
}

/// The position ids of the next tokens: from i32 or i64 `[batch, tokens]` to `[batch, new_tokens]`,
/// where each row counts on from its last id. It is one kernel, and uploads nothing.
pub fn next_positions(positions: &Tensor, new_tokens: usize) -> Result<Tensor> {
    let operands = [positions];
    let mut call = Call::new("next_positions", &operands)?;
    let [batch, tokens] = call.axes("positions", positions, ["batch", "tokens"])?;
    call.require_form("positions", positions, &POSITION_DTYPES, positions.shape())?;
    call.require(tokens > 0, "`positions` needs at least one token to count on from")?;
    call.require_countable("`new_tokens`", new_tokens)?;
    let (all, out) = (call.input(positions), call.output(positions.dtype(), &[batch, new_tokens])?);
    let last = all.with_layout(all.narrow(1, tokens - 1, 1));
    call.graph.push(map(&out, |f| f.load(&last) + (f.index(1) + f.word(1)).cast(out.dtype.into())));
    call.finish_one(out)
}

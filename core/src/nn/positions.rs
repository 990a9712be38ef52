//! Where tokens are, and the rotation that tells attention so.

use heapwise_graph::ops::{NextPositions, Rope};

use super::RopeLayout;
use crate::ops::pair;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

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
    rotate([q, k, frequencies], positions, layout, false)
}

/// [`rope`] of the first `2 * frequencies.len()` elements of each head. The others stay as they are.
pub fn partial_rope(
    q: &Tensor,
    k: &Tensor,
    frequencies: &Tensor,
    positions: Positions<'_>,
    layout: RopeLayout,
) -> Result<(Tensor, Tensor)> {
    rotate([q, k, frequencies], positions, layout, true)
}

fn rotate(
    [q, k, frequencies]: [&Tensor; 3],
    positions: Positions<'_>,
    layout: RopeLayout,
    is_partial: bool,
) -> Result<(Tensor, Tensor)> {
    let (Positions::After(places) | Positions::Ids(places)) = positions;
    let operands = [q, k, frequencies, places];
    let op = Rope { layout, has_ids: matches!(positions, Positions::Ids(_)), is_partial };
    let name = if is_partial { "partial_rope" } else { "rope" };
    OpContext::new(name, &operands)?.apply(op, &operands, &[]).map(pair)
}

/// The position ids of the next tokens: from i32 or i64 `[batch, tokens]` to `[batch, new_tokens]`,
/// where each row counts on from its last id. It is one kernel, and uploads nothing.
pub fn next_positions(positions: &Tensor, new_tokens: usize) -> Result<Tensor> {
    let operands = [positions];
    let context = OpContext::new("next_positions", &operands)?;
    context.apply_one(NextPositions(context.dim(new_tokens)?), &operands, &[])
}

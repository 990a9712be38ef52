//! The ops of a mixture of experts. The choice stays on the device, so a step waits for nothing.

use heapwise_graph::ops::{CachedLinear, GroupedLinear, Route, RouteThroughCache};

use super::Activation;
use crate::ops::{pair, specialized};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// Top-k routing: from logits `[.., experts]` to f32 weights and i32 experts, each `[.., k]`.
///
/// The experts are in the order of [`Tensor::top_k`]. The weights are the softmax of all the logits,
/// or with `normalize` of the chosen ones alone, so that they add up to 1.
pub fn route(logits: &Tensor, k: usize, normalize: bool) -> Result<(Tensor, Tensor)> {
    let (operands, op) = ([logits], Route { choices: specialized(k), normalize });
    OpContext::new("route", &operands)?.apply(op, &operands, &[]).map(pair)
}

/// A grouped matmul: each row of `x` times the transpose of its own expert's matrix.
///
/// `weight` is `[all experts, n, k]` and may be quantised. `experts` is i32, such as `[tokens, choices]`.
/// `x` has those axes and then `k`, with length 1 for any that it is shared along, and the result has
/// them and then `n`. Only the chosen experts are read, and an id that names none gives zeros.
pub fn grouped_linear(x: &Tensor, weight: &Tensor, experts: &Tensor) -> Result<Tensor> {
    let operands = [x, experts, weight];
    OpContext::packed("grouped_linear", &operands)?.apply_one(GroupedLinear(None), &operands, &[])
}

/// [`gated`](super::gated) of the [`grouped_linear`]s with `gate` and with `up`, in one kernel.
pub fn grouped_gated(
    x: &Tensor,
    gate: &Tensor,
    up: &Tensor,
    experts: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let (operands, op) = ([x, experts, up, gate], GroupedLinear(Some(activation)));
    OpContext::packed("grouped_gated", &operands)?.apply_one(op, &operands, &[])
}

/// What [`route_through_cache`] tells [`cached_linear`], in i32.
#[derive(Clone, Debug)]
pub struct CachedRoutes {
    /// Where each chosen expert will be found.
    pub places: Tensor,
    /// Which experts to fetch, and which slots keep them.
    pub moves: Tensor,
}

/// Looks up the chosen `experts` in a cache that holds `slots` of them, and decides which it keeps: those
/// that were chosen most of late. Give the result to [`cached_linear`] once for each of their matrices.
///
/// `directory` is i32 `[5, all experts]`, with up to 4,096 experts, and is changed in place. It starts as
/// zeros. Its last two rows count the calls that used each expert: those that found it cached, and the others.
pub fn route_through_cache(
    directory: &mut Tensor,
    slots: usize,
    experts: &Tensor,
) -> Result<CachedRoutes> {
    let (operands, op) = ([&*directory, experts], RouteThroughCache { slots: specialized(slots) });
    let context = OpContext::new("route_through_cache", &operands)?;
    let mut results = context.update(op, &operands, &[], |place| place == 0)?;
    *directory = results.remove(0);
    let (places, moves) = pair(results);
    Ok(CachedRoutes { places, moves })
}

/// [`grouped_linear`] with a `weight` in host memory, of which it reads only the chosen experts that are
/// not in `cache`. The bits of the result do not depend on which those are. It has no gradient.
///
/// `cache` is `[slots, n, k]`, starts as the first experts of `weight`, and is changed in place. After an
/// error, start it and the directory afresh.
pub fn cached_linear(
    x: &Tensor,
    weight: &Tensor,
    cache: &mut Tensor,
    routes: &CachedRoutes,
) -> Result<Tensor> {
    let operands = [x, &routes.places, &routes.moves, weight, &*cache];
    let context = OpContext::packed("cached_linear", &operands)?;
    let (new, product) =
        context.update(CachedLinear(None), &operands, &[], |place| place == 4).map(pair)?;
    *cache = new;
    Ok(product)
}

/// [`gated`](super::gated) of the [`cached_linear`]s with `gate` and with `up`, in one kernel. The caches are in
/// that order.
pub fn cached_gated(
    x: &Tensor,
    [gate, up]: [&Tensor; 2],
    [gate_cache, up_cache]: [&mut Tensor; 2],
    routes: &CachedRoutes,
    activation: Activation,
) -> Result<Tensor> {
    let operands = [x, &routes.places, &routes.moves, up, &*up_cache, gate, &*gate_cache];
    let (context, op) =
        (OpContext::packed("cached_gated", &operands)?, CachedLinear(Some(activation)));
    let mut results = context.update(op, &operands, &[], |place| matches!(place, 4 | 6))?;
    let product = results.remove(2);
    (*up_cache, *gate_cache) = pair(results);
    Ok(product)
}

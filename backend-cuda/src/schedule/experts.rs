//! Top-k routing, and the grouped matmul.

use heapwise_backend::{DType, GroupedLinear, Route, View};

use super::blocks::weight_type;
use super::expr::statements;
use super::matvec::{has_integer_codes, takes_integers};
use super::{Params, Schedule, WARP, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The most experts that a block has a thread for, less one for the ids that name none.
const MAX_EXPERTS: usize = 1023;
/// The warps of a block that multiplies.
const WARPS: usize = 4;
/// The rows of weights that share a warp's cost of making integers of `x`.
const INTEGER_ROWS: usize = 8;
/// The most warps of a block that adds up a token's choices.
const COMBINING_WARPS: usize = 8;
/// The most pairs in a tile.
const TILE: usize = 48;

pub fn supports_route(step: &Route) -> bool {
    step.logits.shape[1] <= MAX_EXPERTS
}

pub fn supports_grouped_linear(step: &GroupedLinear) -> bool {
    if !step.is_plain() {
        return suits_integers(step);
    }
    step.weights().all(|weight| !weight.dtype.is_quantized()) || is_aligned(step, 8)
}

fn is_aligned(step: &GroupedLinear, elements: usize) -> bool {
    let norm = step.norm.as_ref().map(|norm| &norm.weight);
    vector_width(elements, step.weights().chain(norm).chain([&step.x])) > 1
}

fn suits_integers(step: &GroupedLinear) -> bool {
    step.weights().all(|own| own.dtype == step.weight.dtype && takes_integers(&step.x, own))
        && is_aligned(step, 32)
}

fn in_warps(blocks: usize, warps: usize) -> Geometry {
    Geometry { blocks: [blocks, 1], threads: [warps * WARP, 1] }
}

/// The kernel and the start of the parameters that `experts.cuh` needs.
fn start(kernel: &'static str, step: &GroupedLinear, blocks: usize) -> (Variant, Params) {
    let GroupedLinear { x, weight, gate, ids, base, keep_missing, out, .. } = step;
    let gate_weight = gate.as_ref().map_or(weight, |gate| &gate.weight);
    let variant = Variant::new(kernel)
        .define("X", x.dtype)
        .define("OUT", out.dtype)
        .define("WEIGHT", weight_type(weight.dtype))
        .define("GATE_WEIGHT", weight_type(gate_weight.dtype))
        .define("GATED", gate.is_some())
        .define("EPILOGUE", gate.as_ref().map_or(String::new(), |gate| statements(&gate.expr)));
    let [experts, n, k] = shape(weight);
    let params =
        [x, weight, gate_weight, ids, out].into_iter().fold(Params::default(), Params::view);
    let params = params.numbers([experts, n, k, *base, (*keep_missing).into()]);
    (variant, params.divisors([ids.shape[1], blocks]))
}

impl Schedule {
    pub(super) fn route(&mut self, step: &Route) {
        let Route { logits, normalize, weights, ids } = step;
        let ([tokens, experts], [_, choices]) = (shape(logits), shape(ids));
        let variant = Variant::new("experts_route").define("T", logits.dtype);
        let params = Params::default().view(logits).view(weights).view(ids);
        let params = params.numbers([experts, choices, if *normalize { choices } else { experts }]);
        self.launch(variant, in_warps(tokens, experts.div_ceil(WARP)), params);
    }

    pub(super) fn grouped_linear(&mut self, step: &GroupedLinear) {
        let [experts, n, k] = shape(&step.weight);
        if step.shares_experts()
            && step.is_plain()
            && experts <= MAX_EXPERTS
            && self.target.multiplies(step.x.dtype)
            && is_aligned(step, 8)
            && k.is_multiple_of(32)
        {
            return self.grouped_tiles(step);
        }
        if suits_integers(step) {
            return self.grouped_integers(step);
        }
        let is_packed = step.weights().all(|weight| weight.dtype.is_quantized());
        let vector = match is_aligned(step, 8) {
            true if is_packed && is_aligned(step, 16) && k.is_multiple_of(16 * WARP) => 16,
            true => 8,
            false => 1,
        };
        let blocks = n.div_ceil(WARPS * 4 / step.weights().count());
        let (variant, params) = start("experts_matvec", step, blocks);
        self.launch(
            variant.define("VEC", vector),
            in_warps(step.ids.len() * blocks, WARPS),
            params,
        );
    }

    fn grouped_integers(&mut self, step: &GroupedLinear) {
        let ([_, n, k], [tokens, choices]) = (shape(&step.weight), shape(&step.ids));
        let (columns, rows, warps) = match step.combine {
            Some(_) => {
                (INTEGER_ROWS, tokens, (choices * k / 32).div_ceil(WARP).min(COMBINING_WARPS))
            }
            None => (WARPS * INTEGER_ROWS / step.weights().count(), tokens * choices, WARPS),
        };
        let blocks = n.div_ceil(columns);
        let norm = step.norm.as_ref().map(|norm| &norm.weight);
        let weights = step.combine.as_ref().map(|own| &own.weights);
        let addend = step.combine.as_ref().and_then(|own| own.addend.as_ref());
        let dtype = |view: Option<&View>| view.unwrap_or(&step.x).dtype;
        let (variant, params) = start("experts_integers", step, blocks);
        let variant = variant
            .define("ROWS", INTEGER_ROWS)
            .define("NORMED", norm.is_some())
            .define("NORM", dtype(norm))
            .define("COMBINED", weights.is_some())
            .define("WEIGHTS", dtype(weights))
            .define("ADDEND", dtype(addend));
        let params = params.optional(norm, 1).optional(weights, 2).optional(addend, 3);
        let params = params.divisors([k / 32]).word(step.norm.as_ref().map_or(0.0, |own| own.eps));
        self.launch(variant, in_warps(rows * blocks, warps), params);
    }

    fn grouped_tiles(&mut self, step: &GroupedLinear) {
        let ([experts, n, _], pairs) = (shape(&step.weight), step.ids.len());
        let (order, most) = (self.temporary(DType::U32, &[pairs]), step.most_tiles(TILE));
        let tiles = self.temporary(DType::U32, &[4 * most]);
        let params = Params::default().view(&step.ids).view(&order).view(&tiles);
        let params = params.numbers([pairs, experts, step.base, step.keep_missing.into(), most]);
        let sort = Variant::new("experts_sort").define("TILE", TILE);
        self.launch(sort, in_warps(1, WARP), params.divisors([step.ids.shape[1]]));

        let blocks = n.div_ceil(WARPS * 32 / step.weights().count());
        let (variant, params) = start("experts_tiles", step, blocks);
        let is_paired = has_integer_codes(&step.weight)
            && step.weights().all(|own| own.dtype == step.weight.dtype)
            && is_aligned(step, 32);
        let variant = variant.define("TILE", TILE).define("PAIRED", is_paired);
        let params = params.view(&order).view(&tiles);
        self.launch(variant, in_warps(most * blocks, WARPS), params);
    }
}

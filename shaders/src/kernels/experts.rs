//! Top-k routing, and the grouped matmul.

use heapwise_backend::{Combine, DType, GroupedLinear, Norm, Route, View};

use super::matmul::PAIR;
use super::skinny::{Skinny, Wanted};
use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

/// The most experts that workgroup memory has a place for.
const MAX_EXPERTS: usize = 1024;
/// lavapipe cuts a thread's loops off at 65,535 turns in all.
const MAX_DEPTH: usize = 1 << 17;
const MAX_SORTED: usize = 1 << 22;
const MATVEC_THREADS: usize = 128;
/// The rows of x in a tile of `experts/tiled.wgsl`.
const TILE: usize = 32;

impl Launcher<'_> {
    pub(super) fn route(&self, step: &Route) -> Option<Launch> {
        let ([tokens, experts], [_, choices]) = (shape(&step.logits), shape(&step.ids));
        if experts > MAX_EXPERTS {
            return None;
        }
        let threads = experts.next_power_of_two().clamp(32, THREADS);
        let mut launch = Launch::new("experts/route", threads, tokens);
        launch.set("capacity", experts.next_multiple_of(32)).set("normalize", step.normalize);
        launch.param("experts", experts).param("choices", choices).input("logits", &step.logits, 1);
        launch.output("weights", &step.weights, 1).output("ids", &step.ids, 1);
        Some(launch)
    }

    pub(super) fn grouped_linear(&mut self, step: &GroupedLinear) -> Option<Vec<Launch>> {
        let ([experts, _, k], pairs) = (shape(&step.weight), step.ids.len());
        if k > MAX_DEPTH {
            return None;
        }
        if !step.is_plain() {
            let is_short = step.ids.shape[1] * k <= MAX_DEPTH;
            return is_short.then(|| Some(vec![self.grouped_integers(step)?]))?;
        }
        if !step.shares_experts() || experts > MAX_EXPERTS || pairs > MAX_SORTED {
            return Some(vec![
                self.grouped_integers(step).unwrap_or_else(|| self.grouped_matvec(step)),
            ]);
        }
        let skinny = self.grouped_skinny(step);
        let height = skinny.map_or(TILE, Skinny::rows);
        let order = self.scratch(0, DType::U32, &[pairs]);
        let tiles = self.scratch(1, DType::U32, &[step.most_tiles(height), 4]);
        let mut sort = Launch::new("experts/sort", THREADS, 1);
        sort.set("capacity", experts.next_power_of_two() + 1).set("tile", height);
        sort.param("pairs", pairs).param("most_tiles", tiles.shape[0]);
        choice_of_experts(&mut sort, step);
        sort.input("ids", &step.ids, 1).output("order", &order, 1).output("tiles", &tiles, 4);
        Some(vec![sort, grouped_tiles(step, skinny, &order, &tiles)])
    }

    fn grouped_integers(&self, step: &GroupedLinear) -> Option<Launch> {
        let suits =
            |own: &View| own.dtype == step.weight.dtype && self.takes_integers(&step.x, own);
        step.weights().all(suits).then(|| {
            let ([_, n, k], [tokens, choices]) = (shape(&step.weight), shape(&step.ids));
            // Few tokens need more threads, with less for each to do.
            let (rows, most_sharers) = if step.has_few_tokens() { (4, 64) } else { (8, 32) };
            let (items, sharers) = match step.combine {
                Some(_) => (tokens, self.reduction_group_size(choices * k / PAIR)),
                None => (tokens * choices, self.reduction_group_size(k / PAIR).min(most_sharers)),
            };
            let threads = sharers.max(MATVEC_THREADS);
            let columns = rows / step.weights().count();
            let blocks = n.div_ceil(threads / sharers * columns);
            let mut launch = Launch::new("experts/integers", threads, items * blocks);
            launch.set("rows", rows);
            launch.reduction_group(self.capabilities, sharers).input("ids", &step.ids, 1);
            if let Some(Norm { weight, eps }) = &step.norm {
                launch.set("has_norm", true).param_f32("eps", *eps).input("norm", weight, 8);
            }
            if let Some(Combine { weights, addend }) = &step.combine {
                launch.set("combines", true).input("weights", weights, 1);
                if let Some(addend) = addend {
                    launch.set("has_addend", true).input("addend", addend, 4);
                }
            }
            operands(&mut launch, step, blocks, [PAIR, columns.min(4)]);
            launch
        })
    }

    fn grouped_matvec(&self, step: &GroupedLinear) -> Launch {
        let [_, n, k] = shape(&step.weight);
        let (octets, lanes) = (k.div_ceil(8), 4 / step.weights().count());
        let sharers = self.reduction_group_size(1 << octets.div_ceil(2).ilog2()).min(32);
        let blocks = n.div_ceil(MATVEC_THREADS / sharers * lanes);
        let mut launch = Launch::new("experts/matvec", MATVEC_THREADS, step.ids.len() * blocks);
        let most = if self.capabilities.software { 1 } else { 4 };
        let turns = octets.div_ceil(sharers);
        launch.set("unroll", turns.div_ceil(turns.div_ceil(most)));
        launch.reduction_group(self.capabilities, sharers).input("ids", &step.ids, 1);
        operands(&mut launch, step, blocks, [8, lanes]);
        launch
    }

    fn grouped_skinny(&self, step: &GroupedLinear) -> Option<Skinny> {
        let matrices = self.matrices().filter(|_| step.x.dtype == DType::F16)?;
        // A second tile of an expert would decode its weights again.
        let rows = if step.ids.len() >= 24 * step.all_experts { 48 } else { 32 };
        let wanted = Wanted { rows, across: 4, along: 1, is_shallow: false };
        self.skinny(matrices, step.weights(), step.gate.as_ref(), wanted)
    }
}

fn grouped_tiles(
    step: &GroupedLinear,
    skinny: Option<Skinny>,
    order: &View,
    tiles: &View,
) -> Launch {
    let (kernel, threads, weight_rows, lanes) = match skinny {
        Some(own) => ("experts/cooperative", own.threads(), own.weight_rows(), [own.piece, 4]),
        None => ("experts/tiled", 128, 2 * TILE, [4, 2]),
    };
    let columns = weight_rows / step.weights().count();
    let blocks = step.out.shape[2].div_ceil(columns);
    let mut launch = Launch::new(kernel, threads, tiles.shape[0] * blocks);
    skinny.into_iter().for_each(|own| own.configure(&mut launch, step.x.shape[2]));
    launch.set("tile_columns", columns).param("most_tiles", tiles.shape[0]);
    launch.input("order", order, 1).input("tiles", tiles, 4);
    operands(&mut launch, step, blocks, lanes);
    launch
}

fn choice_of_experts(launch: &mut Launch, step: &GroupedLinear) {
    launch.param("choices", step.ids.shape[1]).param("experts", step.weight.shape[0]);
    launch.param("base", step.base).param("keep_missing", step.keep_missing.into());
}

/// Adds all that `experts/common.wgsl` needs.
fn operands(launch: &mut Launch, step: &GroupedLinear, blocks: usize, lanes: [usize; 2]) {
    let ([_, n, k], [in_lanes, out_lanes]) = (shape(&step.weight), lanes);
    choice_of_experts(launch, step);
    launch.param("n", n).param("k", k).param("blocks", blocks).set("out_lanes", out_lanes);
    launch.input("x", &step.x, in_lanes.min(8)).input("weight", &step.weight, in_lanes);
    if let Some(gate) = &step.gate {
        super::expr::describe_function(launch, &gate.expr, 2);
        launch.set("has_gate", true).input("gate", &gate.weight, in_lanes);
    }
    launch.output("out", &step.out, out_lanes);
}

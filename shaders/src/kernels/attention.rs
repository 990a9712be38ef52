//! Flash attention.

use heapwise_core::DType;
use heapwise_core::backend::{Attention, Mask, View};

use super::{Launcher, Matrices, THREADS, shape, tune, with_axis};
use crate::launch::Launch;

/// The widest head that the kernels keep in registers.
const MAX_WIDTH: usize = 512;

/// With fewer queries in a row, tiles of them would be mostly empty.
const MIN_TILED_TOKENS: usize = 16;

/// lavapipe cuts a thread's loops off at 65,535 turns in all, which a tile reaches past this.
const MAX_SOFTWARE_TILED_KEYS: usize = 1 << 15;

/// The most splits of the keys, all of which a thread of the merge holds at once.
const MAX_SPLITS: usize = 32;

/// Where a launch writes: `[batch, tokens, heads, splits, width]`, and the same less the width.
struct Results {
    out: View,
    lse: Option<View>,
}

impl Launcher<'_> {
    pub(super) fn attention(&mut self, step: &Attention) -> Option<Vec<Launch>> {
        let [_, tokens, _, width] = shape(&step.q);
        if width > MAX_WIDTH {
            return None;
        }
        let lse = step.lse.as_ref().map(|lse| with_axis(lse, 3));
        let results = Results { out: with_axis(&step.out, 3), lse };
        let too_long = self.capabilities.software && step.k.shape[1] > MAX_SOFTWARE_TILED_KEYS;
        if tokens < MIN_TILED_TOKENS || too_long {
            return Some(self.split_attention(step, &results));
        }
        let matrices =
            self.matrices().filter(|_| step.q.dtype == DType::F16 && tune("coop", 1) == 1);
        let launch = matrices.and_then(|m| self.cooperative_attention(step, &results, m));
        Some(vec![launch.unwrap_or_else(|| {
            let mut launch = start_tiles("attention/tiled", 128, 32, step);
            bind(&mut launch, step, 4, &results);
            launch
        })])
    }

    fn cooperative_attention(
        &self,
        step: &Attention,
        results: &Results,
        matrices: Matrices,
    ) -> Option<Launch> {
        let Matrices { side, subgroup } = matrices;
        let width = step.q.shape[3];
        // A CPU spells out every product of matrices, so larger tiles only take longer to compile.
        let steps = if self.capabilities.software { 1 } else { 2 };
        let (subgroups, keys) = (tune("subgroups", 2 * steps), tune("keys", steps) * side);
        let queries = subgroups * side;
        let memory = 2 * keys * (width / 8 + 1) + queries * (keys / 4 + keys / 8 + 2) + 1;
        if !width.is_multiple_of(keys) || width > 256 || !self.fits(memory) {
            return None;
        }
        let mut launch = start_tiles("attention/cooperative", subgroups * subgroup, queries, step);
        matrices.configure(&mut launch);
        launch.team(self.capabilities, subgroup / side).set("keys", keys);
        bind(&mut launch, step, 8, results);
        Some(launch)
    }

    /// Splits the keys among as many workgroups as it takes to fill the device.
    fn split_attention(&mut self, step: &Attention, results: &Results) -> Vec<Launch> {
        let [batch, tokens, heads, width] = shape(&step.q);
        let [_, keys, kv_heads, _] = shape(&step.k);
        let queries = batch * tokens * heads;
        let team = width.div_ceil(8).next_power_of_two().max(4);
        let threads = tune("threads", if self.capabilities.software { 2 * team } else { THREADS });
        let blocks = keys.div_ceil(4 * threads / team);
        let wanted = 4 * self.units();
        // Query heads share their loads only once there are workgroups to spare.
        let shared = [4, 3, 2].into_iter().find(|&shared| {
            (heads / kv_heads).is_multiple_of(shared)
                && queries / shared * blocks.min(MAX_SPLITS) >= wanted / 2
        });
        let shared = tune("shared", shared.unwrap_or(1));
        let splits = (wanted / (queries / shared)).clamp(1, MAX_SPLITS).min(blocks);
        let splits = tune("splits", if blocks <= 2 { 1 } else { splits });

        let mut scan = Launch::new("attention/split", threads, queries / shared * splits);
        scan.team(self.capabilities, team).spread_team(self.capabilities, "teams", team, threads);
        scan.set("heads", shared).set("splits", splits);
        if splits == 1 {
            bind(&mut scan, step, 8, results);
            return vec![scan];
        }
        let out = self.scratch(0, DType::F32, &[batch, tokens, heads, splits, width]);
        let lse = self.scratch(1, DType::F32, &[batch, tokens, heads, splits]);
        let mut merge = Launch::flat("attention/merge", 64, queries * width.div_ceil(4));
        merge.set("splits", splits).input("split_out", &out, 4).input("split_lse", &lse, 1);
        bind_results(&mut merge, step, results);
        bind(&mut scan, step, 8, &Results { out, lse: Some(lse) });
        vec![scan, merge]
    }
}

fn start_tiles(kernel: &'static str, threads: usize, queries: usize, step: &Attention) -> Launch {
    let [batch, tokens, heads, _] = shape(&step.q);
    let mut launch = Launch::new(kernel, threads, batch * tokens.div_ceil(queries) * heads);
    launch.set("tile_queries", queries);
    launch
}

fn bind(launch: &mut Launch, step: &Attention, v_lanes: usize, results: &Results) {
    launch.input("q", &step.q, 8).input("k", &step.k, 8).input("v", &step.v, v_lanes);
    launch.param("heads_per_kv", step.q.shape[2] / step.k.shape[2]);
    launch.param_f32("scale", step.scale * std::f32::consts::LOG2_E);
    if let Mask::Causal { past, offset } = &step.mask {
        launch.set("causal", true).param_i32("offset", *offset);
        if let Some(past) = past {
            launch.set("past", true).input("past", past, 1);
        }
    }
    bind_results(launch, step, results);
}

fn bind_results(launch: &mut Launch, step: &Attention, results: &Results) {
    let [_, tokens, heads, width] = shape(&step.q);
    launch.set("width", width).param("tokens", tokens).param("heads", heads);
    launch.param("keys", step.k.shape[1]).output("out", &results.out, 4);
    if let Some(lse) = &results.lse {
        launch.set("lse", true).output("lse", lse, 1);
    }
}

//! Flash attention.

use heapwise_backend::{
    Attention, Bias, BlockTable, DType, KeyLengths, Mask, Positions, Rope, View,
};

use super::expr::describe_function;
use super::rope::{bind_rope_inputs, rope_group};
use super::{Launcher, Matrices, THREADS, shape, with_axis};
use crate::launch::Launch;

/// The widest head that the kernels keep in registers.
const MAX_WIDTH: usize = 512;

/// With fewer queries in a row, tiles of them would be mostly empty.
const MIN_TILED_TOKENS: usize = 16;

/// Past this, a few tiles that each go through all the keys leave the device idle for too long.
const LONG_KEYS: usize = 1024;

/// lavapipe cuts a thread's loops off at 65,535 turns in all, which a tile reaches past this.
const MAX_SOFTWARE_TILED_KEYS: usize = 1 << 15;

/// The most splits of the keys, all of which a thread of the merge holds at once.
const MAX_SPLITS: usize = 32;

/// A workgroup goes through this many blocks of keys in the time that a merge takes.
const MAX_UNSPLIT_BLOCKS: usize = 4;

/// Where a launch writes: `[batch, tokens, heads, splits, width]`, and the same less the width.
struct Results {
    out: View,
    lse: Option<View>,
}

impl Results {
    fn of(step: &Attention) -> Self {
        let lse = step.lse.as_ref().map(|lse| with_axis(lse, 3));
        Self { out: with_axis(&step.out, 3), lse }
    }
}

impl Launcher<'_> {
    pub(super) fn attention(&mut self, step: &Attention) -> Option<Vec<Launch>> {
        let [batch, tokens, heads, width] = shape(&step.q);
        if width > MAX_WIDTH {
            return None;
        }
        let keys = reach(step);
        let matrices = self.matrices().filter(|_| step.q.dtype == DType::F16);
        let too_long = if self.capabilities.software {
            keys > MAX_SOFTWARE_TILED_KEYS
        } else {
            let queries_per_unit = if matrices.is_some() { 8 } else { 32 };
            keys > LONG_KEYS && batch * tokens * heads < queries_per_unit * self.units()
        };
        if tokens < MIN_TILED_TOKENS || too_long {
            return self.split_attention(step, None);
        }
        let launch = matrices.and_then(|matrices| self.cooperative_attention(step, matrices));
        Some(vec![launch.unwrap_or_else(|| self.tiled_attention(step))])
    }

    /// The rope of one token and its attention as one, if that is what these steps are.
    pub(super) fn rope_attention(&mut self, rope: &Rope, step: &Attention) -> Option<Vec<Launch>> {
        let [q, k, v] = &rope.parts[..] else { return None };
        let Positions::After { past, offset } = &rope.positions else { return None };
        let Mask::Causal { past: Some(seen), offset: seen_offset, .. } = &step.mask else {
            return None;
        };
        let [_, tokens, _, width] = shape(&step.q);
        let forms = [q, k, v].map(|part| (part.norm.is_some(), part.rotate, part.cached));
        let normed = q.norm.is_some();
        let feeds = forms == [(normed, true, false), (normed, true, true), (false, false, true)]
            && [(&q.out, &step.q), (&k.out, &step.k), (&v.out, &step.v), (past, seen)]
                .iter()
                .all(|(a, b)| same_elements(a, b))
            && offset == seen_offset;
        // In a paged cache, a row may see what another writes.
        if !feeds
            || rope.slots.is_some()
            || step.paging.is_some()
            || step.bias.is_some()
            || step.lengths.is_some()
            || tokens != 1
            || !width.is_multiple_of(8)
            || width > MAX_WIDTH
        {
            return None;
        }
        self.split_attention(step, Some(rope))
    }

    fn tiled_attention(&self, step: &Attention) -> Launch {
        let even = step.q.shape[3].is_multiple_of(32) && !self.capabilities.software;
        let mut launch = start_tiles("attention/tiled", 128, 32, step);
        launch.set("unroll", if even { 2 } else { 1 });
        launch.input("q", &step.q, 8).input("k", &step.k, 8).input("v", &step.v, 4);
        bind_bias(&mut launch, step, 1, false);
        bind(&mut launch, step, &Results::of(step));
        launch
    }

    fn cooperative_attention(&self, step: &Attention, matrices: Matrices) -> Option<Launch> {
        let Matrices { m, n, k, subgroup, .. } = matrices;
        let width = step.q.shape[3];
        // A CPU spells out every product of matrices, so larger tiles only take longer to compile:
        // over 20 seconds for the widest heads.
        let (steps, widest) = if self.capabilities.software { (1, 64) } else { (2, 256) };
        let sharers = subgroup / m;
        let least = (2 * n).max(k).max(8 * sharers).max(steps * m);
        // Where each load is checked, twice the queries share them, if that leaves enough workgroups.
        let is_tall = self.capabilities.checks_loads
            && step.q.shape[1] > 2 * steps * m
            && step.q.len() / width >= 8 * steps * m * self.units();
        let heights = [4 * steps * m, 2 * steps * m].into_iter().skip(usize::from(!is_tall));
        // Narrow heads leave the registers for more keys between two barriers.
        let depths = [if width <= 64 { steps * least } else { least }, least];
        let runs = |&(queries, keys): &(usize, usize)| {
            let rows = (2 * keys * (width / 8 + 1)).max(queries * (width / 16 + 1));
            width.is_multiple_of(keys)
                && width <= widest
                && (queries <= 2 * keys || width.is_multiple_of(2 * k))
                && queries * sharers <= self.capabilities.workgroup_invocations as usize
                && self.fits(rows + queries * (keys / 4 + keys / 8 + 2))
        };
        let (queries, keys) = heights.flat_map(|own| depths.map(|keys| (own, keys))).find(runs)?;
        let mut launch = start_tiles("attention/cooperative", queries * sharers, queries, step);
        matrices.configure(&mut launch);
        launch
            .reduction_group(self.capabilities, sharers)
            .set("keys", keys)
            .set("rounds", if queries > 2 * keys { 2 } else { 1 });
        launch.set("half_sums", matrices.have_half_sums(self.capabilities));
        launch.input("q", &step.q, 8).input("k", &step.k, 8).input("v", &step.v, 8);
        // Short work gains little from whole vectors of the mask, and lengths that allow them would need another shader.
        let is_long = step.keys() >= LONG_KEYS / 2 || launch.groups > self.units();
        bind_bias(&mut launch, step, 4, is_long);
        bind(&mut launch, step, &Results::of(step));
        Some(launch)
    }

    /// Splits the keys among as many workgroups as it takes to fill the device.
    fn split_attention(&mut self, step: &Attention, rope: Option<&Rope>) -> Option<Vec<Launch>> {
        let [batch, tokens, heads, width] = shape(&step.q);
        let (keys, kv_heads) = (reach(step), step.k.shape[2]);
        let queries = batch * tokens * heads;
        let reduction_group = width.div_ceil(8).next_power_of_two().max(4);
        // A thread needs up to five vectors of workgroup memory.
        let roomy = self.capabilities.workgroup_invocations >= 512 && self.fits(5 * 512);
        let threads = match self.capabilities.software {
            true => THREADS.min(8 * reduction_group),
            false if roomy && keys * reduction_group > 16 * THREADS => 512,
            false => THREADS,
        };
        let blocks = keys.div_ceil(4 * threads / reduction_group);
        let wanted = self.units() * 512 / threads.max(THREADS);
        // Query heads share their loads only once there are workgroups to spare.
        let shared = [4, 3, 2].into_iter().find(|&shared| {
            (heads / kv_heads).is_multiple_of(shared)
                && (rope.is_none() || (shared + 2) * rope_group(width) <= threads)
                && queries / shared * blocks.div_ceil(2).min(MAX_SPLITS) >= 2 * wanted
        });
        let shared = shared.unwrap_or(1);
        let most_splits = if blocks <= MAX_UNSPLIT_BLOCKS { 1 } else { blocks.min(MAX_SPLITS) };
        let splits = (wanted / (queries / shared)).clamp(1, most_splits);

        let kernel = if rope.is_some() { "attention/rope_split" } else { "attention/split" };
        let mut scan = Launch::new(kernel, threads, queries / shared * splits);
        scan.reduction_group(self.capabilities, reduction_group).spread_reduction_group(
            self.capabilities,
            "reduction_groups",
            reduction_group,
            threads,
        );
        scan.set("heads", shared).set("splits", splits);
        if let Some(rope) = rope {
            if (shared + 2) * rope_group(width) > threads || !self.fits(5 * threads) {
                return None;
            }
            bind_rope_inputs(&mut scan, rope);
            scan.spread_reduction_group(self.capabilities, "rope_group", 1, rope_group(width));
            scan.set("format", step.q.dtype.name());
            scan.output("q", &step.q, 8).output("k", &step.k, 8).output("v", &step.v, 8);
        } else {
            scan.input("q", &step.q, 8).input("k", &step.k, 8).input("v", &step.v, 8);
            bind_bias(&mut scan, step, 1, false);
        }
        if splits == 1 {
            bind(&mut scan, step, &Results::of(step));
            return Some(vec![scan]);
        }
        let out = self.scratch(0, DType::F32, &[batch, tokens, heads, splits, width]);
        let lse = self.scratch(1, DType::F32, &[batch, tokens, heads, splits]);
        let mut merge = Launch::flat("attention/merge", 64, queries * width.div_ceil(4));
        merge.set("splits", splits).input("split_out", &out, 4).input("split_lse", &lse, 1);
        bind_results(&mut merge, step, &Results::of(step));
        bind(&mut scan, step, &Results { out, lse: Some(lse) });
        Some(vec![scan, merge])
    }
}

/// The most keys that one query sees.
fn reach(step: &Attention) -> usize {
    step.keys().min(step.mask.window().unwrap_or(u32::MAX) as usize)
}

/// Whether two views differ at most in the strides of axes of length 1.
fn same_elements(a: &View, b: &View) -> bool {
    (a.slot, a.dtype, a.offset, &a.shape) == (b.slot, b.dtype, b.offset, &b.shape)
        && a.axes().zip(&b.strides).all(|((length, stride), &other)| length == 1 || stride == other)
}

fn start_tiles(kernel: &'static str, threads: usize, queries: usize, step: &Attention) -> Launch {
    let [batch, tokens, heads, _] = shape(&step.q);
    let mut launch = Launch::new(kernel, threads, batch * tokens.div_ceil(queries) * heads);
    launch.set("tile_queries", queries);
    if let Some(Bias { bounds: Some(bounds), .. }) = &step.bias {
        launch.set("bounds", true).input("bounds", bounds, 1);
    }
    launch
}

fn bind_bias(launch: &mut Launch, step: &Attention, lanes: usize, uses_vectors: bool) {
    if let Some(Bias { terms, .. }) = &step.bias {
        launch.set("bias", if terms.dtype == DType::Bool { "vec4u" } else { "vec4f" });
        launch.set("lowest_bias", Bias::LOWEST.to_bits());
        match uses_vectors {
            true => launch.input("bias", terms, lanes),
            false => launch.unaligned_input("bias", terms, lanes),
        };
    }
}

fn bind(launch: &mut Launch, step: &Attention, results: &Results) {
    launch.param("heads_per_kv", step.q.shape[2] / step.k.shape[2]);
    if let Some(BlockTable { blocks, block_len }) = &step.paging {
        launch.set("block_len", *block_len).input("block_table", blocks, 1);
        launch.param("last_block", step.k.shape[1] / block_len - 1);
    }
    if let Some(expr) = &step.score {
        describe_function(launch.set("score", true).param_f32("scale", step.scale), expr, 1);
    } else {
        launch.set("has_scale", true).param_f32("scale", step.scale * std::f32::consts::LOG2_E);
    }
    if let Some(KeyLengths { counts, offset }) = &step.lengths {
        launch.set("lengths", true).input("lengths", counts, 1).param_i32("length_offset", *offset);
    }
    if let Mask::Causal { past, offset, window } = &step.mask {
        launch.set("causal", true).param_i32("offset", *offset);
        if let Some(past) = past {
            launch.set("past", true).input("past", past, 1);
        }
        if let Some(window) = window {
            launch.set("window", true).param("window", *window as usize);
        }
    }
    bind_results(launch, step, results);
}

fn bind_results(launch: &mut Launch, step: &Attention, results: &Results) {
    let [_, tokens, heads, width] = shape(&step.q);
    launch.set("width", width).param("tokens", tokens).param("heads", heads);
    launch.param("keys", step.keys()).output("out", &results.out, 4);
    if let Some(lse) = &results.lse {
        launch.set("lse", true).output("lse", lse, 1);
    }
}

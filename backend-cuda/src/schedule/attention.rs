//! Flash attention. When there are too few queries to fill the device, blocks share out the keys
//! as well, and a second kernel merges their results.

use heapwise_backend::{Attention, Bias, DType, Layout, Mask, View};

use super::expr::statements;
use super::{Params, Schedule, Target, WARP, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The widest head that fits in a warp's registers.
const MAX_WIDTH: usize = 512;
/// The widest head whose sums fit in the registers of `attention_tiles.cu`.
const MAX_TILED_WIDTH: usize = 256;
/// The most queries that `attention_rows.cu` takes at once. Up to here it beats the tensor cores,
/// until there are more than two queries for each multiprocessor.
const MAX_ROWS: usize = 4;
/// The most spans that the merge takes: one for each lane.
const MAX_SPANS: usize = WARP;
/// From so many keys, the terms of a mask are read two at a time.
const MIN_PAIRED_KEYS: usize = 512;

/// What an L2 cache holds of keys and values, beside all else.
const CACHED_BYTES: u64 = 16 << 20;

pub fn supports(attention: &Attention) -> bool {
    attention.q.shape[3] <= MAX_WIDTH
}

/// A kernel, and how it divides the work.
struct Tiling {
    variant: Variant,
    threads: usize,
    /// The queries of one block.
    rows: usize,
    /// The keys that a block takes in one step.
    keys: usize,
    /// The blocks that keep one multiprocessor busy.
    blocks_to_fill: usize,
}

/// The tiling of `attention_groups.cu`.
fn on_warp_groups(width: usize) -> Tiling {
    let (rows, keys, stages) = (128, 128, 3);
    let mut variant =
        Variant::new("attention_groups").define("WIDTH", width).define("STAGES", stages);
    variant.shared_bytes = 2 * stages * keys * width * size_of::<u16>() + 1280;
    Tiling { variant, threads: 384, rows, keys, blocks_to_fill: 1 }
}

/// The tiling on tensor cores, for `rows` queries to a key head, if a kernel can run there.
fn on_tensor_cores(target: Target, attention: &Attention, rows: usize) -> Option<Tiling> {
    let Attention { q, k, v, out, .. } = attention;
    let [batch, _, kv_heads, width] = shape(k);
    let is_aligned = vector_width(8, [q, k, v, out]) > 1;
    if !(target.multiplies(q.dtype) && is_aligned && width <= MAX_TILED_WIDTH) {
        return None;
    }
    let fills = 2 * batch * kv_heads * rows.div_ceil(128) > target.multiprocessors;
    let suits = [64, 128].contains(&width) && rows > 64 && !k.dtype.is_quantized();
    if target.has_warp_groups() && suits && fills {
        return Some(on_warp_groups(width));
    }
    let padded = width.next_multiple_of(16);
    let tiling = |&[row_warps, key_warps]: &[usize; 2]| {
        let rows = 16 * row_warps;
        let keys = rows * key_warps;
        let mut variant = Variant::new("attention_tiles")
            .define("WIDTH", padded)
            .define("ROW_WARPS", row_warps)
            .define("KEY_WARPS", key_warps);
        variant.shared_bytes = (rows + 2 * keys) * (padded + 8) * size_of::<u16>();
        let blocks_to_fill = if row_warps == 1 { 4 } else { 1 };
        Tiling { variant, threads: WARP * row_warps * key_warps, rows, keys, blocks_to_fill }
    };
    // Warps go along the keys when the rows are too few for a block, or the blocks for the device.
    let warps: &[[usize; 2]] = if rows <= 32 && q.shape[1] <= 16 {
        &[[1, 4], [2, 1]]
    } else if batch * kv_heads * rows.div_ceil(64) <= target.multiprocessors {
        &[[4, 2], [4, 1], [2, 1]]
    } else {
        &[[4, 1], [2, 1]]
    };
    warps.iter().map(tiling).find(|tiling| tiling.variant.shared_bytes <= target.shared_bytes())
}

/// The tiling of `attention_rows.cu`, for `rows` queries to a key head.
fn by_rows(Attention { q, k, v, .. }: &Attention, rows: usize) -> Tiling {
    const THREADS: usize = 256;
    /// The elements of queries, and of keys in flight, that a lane has registers for.
    const ELEMENTS: usize = 32;
    let vector = vector_width(8, [q, k, v]);
    let vectors = q.shape[3] / vector;
    let lanes = vectors.next_power_of_two().clamp(4, WARP);
    let chunks = vectors.div_ceil(lanes).next_power_of_two();
    let fitting = (ELEMENTS / (chunks * vector)).min(MAX_ROWS);
    let rows = rows.next_power_of_two().min(fitting);
    let variant = Variant::new("attention_rows")
        .define("ROWS", rows)
        .define("LANES", lanes)
        .define("CHUNKS", chunks)
        .define("VEC", vector)
        .define("AHEAD", fitting)
        .define("THREADS", THREADS);
    Tiling { variant, threads: THREADS, rows, keys: fitting * THREADS / lanes, blocks_to_fill: 2 }
}

/// How many key heads to work on together, so that their keys and values stay in the L2 cache.
fn section_heads(attention @ Attention { q, k, .. }: &Attention) -> usize {
    let each = k.dtype.bytes(2 * attention.keys() * k.shape[3]);
    ((CACHED_BYTES / each.max(1)) as usize).clamp(1, q.shape[0] * k.shape[2])
}

/// The tiles that a block takes in a row, if one block on each multiprocessor can share them out evenly.
fn persistent_run(target: Target, attention: &Attention, tiles: usize) -> Option<usize> {
    let Attention { q, mask, lengths, bias, .. } = attention;
    let has_own_pasts = q.shape[0] > 1 && matches!(mask, Mask::Causal { past: Some(_), .. });
    if has_own_pasts || lengths.is_some() || bias.iter().any(|own| own.bounds.is_some()) {
        return None;
    }
    let pairs = tiles.div_ceil(2);
    match mask {
        Mask::None => Some(1),
        // A long tile and a short one take as long as any other such pair.
        Mask::Causal { .. } => {
            (10 * pairs >= 9 * pairs.next_multiple_of(target.multiprocessors)).then_some(2)
        }
    }
}

/// The memory of keys or values as rows that are one key apart, if no head crosses from one to the next.
fn as_matrix(side: &View) -> Option<View> {
    let (pitch, width) = (side.strides[1], side.shape[3]);
    if side.shape[1] == 1 || pitch < width {
        return None;
    }
    let furthest: usize =
        [0, 2].map(|axis| (side.shape[axis] - 1) * (side.strides[axis] % pitch)).iter().sum();
    let rows =
        Layout { offset: side.offset, ..Layout::dense(&[side.span().div_ceil(pitch), pitch]) };
    (furthest + width <= pitch).then(|| side.with_layout(rows))
}

impl Schedule {
    pub(super) fn attention(&mut self, attention: &Attention) {
        let Attention { q, k, v, paging, mask, lengths, score, bias, scale, out, lse } = attention;
        let [batch, tokens, heads, width] = shape(q);
        let ([_, capacity, kv_heads, _], keys) = (shape(k), attention.keys());
        let block_len = paging.as_ref().map_or(1, |own| own.block_len);
        let group = heads / kv_heads;
        let rows = tokens * group;
        let is_crowded = rows > 1 && batch * kv_heads * rows > 2 * self.target.multiprocessors;
        let tiled =
            on_tensor_cores(self.target, attention, rows).filter(|_| rows > MAX_ROWS || is_crowded);
        let tiling = tiled.unwrap_or_else(|| by_rows(attention, rows));

        let blocks = batch * kv_heads * rows.div_ceil(tiling.rows);
        let room = tiling.blocks_to_fill * self.target.multiprocessors / blocks;
        let steps = keys.div_ceil(tiling.keys);
        // A merge takes about as long as two steps.
        let spans = if steps > 3 { room.min(steps).clamp(1, MAX_SPANS) } else { 1 };
        let one_span = |view: &View| view.with_layout(view.insert_axis(0, 1));
        let (span_out, span_lse) = if spans > 1 {
            let shape = [spans, batch, tokens, heads, width];
            (self.temporary(DType::F32, &shape), Some(self.temporary(DType::F32, &shape[..4])))
        } else {
            (one_span(out), lse.as_ref().map(one_span))
        };

        let (causal, past, offset) = match mask {
            Mask::None => (false, None, 0),
            Mask::Causal { past, offset, .. } => (true, past.as_ref(), *offset),
        };
        let terms = bias.as_ref().map(|bias| &bias.terms);
        // Short work gains little from pairs, and odd and even lengths would each have a kernel to compile.
        let is_long = keys >= MIN_PAIRED_KEYS || blocks > self.target.multiprocessors;
        let is_on_groups = tiling.variant.kernel == "attention_groups";
        let run = is_on_groups.then(|| persistent_run(self.target, attention, blocks)).flatten();
        let together = if run == Some(2) { 1 } else { section_heads(attention) };
        let maps = as_matrix(k).zip(as_matrix(v)).filter(|_| is_on_groups && paging.is_none());
        let params = (maps.iter().flat_map(|(k, v)| [k, v]))
            .fold(Params::default(), |params, own| params.tensor_map(Some(own), tiling.keys))
            .view(q)
            .view(k)
            .view(v)
            .optional(paging.as_ref().map(|own| &own.blocks), 2)
            .optional(past, 1)
            .optional(lengths.as_ref().map(|lengths| &lengths.counts), 1)
            .optional(terms, 4)
            .optional(bias.as_ref().and_then(|bias| bias.bounds.as_ref()), 3)
            .view(&span_out)
            .optional(span_lse.as_ref(), 4)
            .divisors([together * rows.div_ceil(tiling.rows), kv_heads, group, spans])
            .numbers([blocks, run.unwrap_or(1), batch * kv_heads, together])
            .numbers([rows, keys, capacity / block_len - 1, width, causal.into()])
            .word(mask.window().unwrap_or(0))
            .word(offset)
            .word(lengths.as_ref().map_or(0, |lengths| lengths.offset))
            .word(scale * std::f32::consts::LOG2_E);
        let is_plain = bias.is_none() && score.is_none() && mask.window().is_none();
        let variant = (tiling.variant.define("T", q.dtype).define("OUT", span_out.dtype))
            .define("MAPPED", u8::from(maps.is_some()))
            .define("LATE_SCALE", is_on_groups && is_plain && *scale > 0.0)
            .define("PACKED", k.dtype.is_quantized())
            .define("PAGED", paging.is_some())
            .define("BLOCK_LEN", format_args!("{block_len}u"))
            .define("WINDOWED", mask.window().is_some())
            .define("CAPPED", score.is_some())
            .define("SCORE", score.as_ref().map_or(String::new(), statements))
            .define("BIASED", bias.is_some())
            .define("BIAS", terms.map_or(DType::Bool, |terms| terms.dtype))
            .define("BIAS_IN_PAIRS", is_long && vector_width(2, terms) > 1)
            .define("LOWEST_BIAS", format_args!("{:e}f", Bias::LOWEST));
        let blocks =
            run.map_or(blocks, |run| blocks.div_ceil(run).min(self.target.multiprocessors));
        let geometry = Geometry { blocks: [blocks, spans], threads: [tiling.threads, 1] };
        self.launch(variant, geometry, params);

        if spans > 1 {
            let variant = Variant::new("attention_merge")
                .define("OUT", out.dtype)
                .define("MAX_SPANS", spans.next_power_of_two().max(8));
            let params = Params::default().view(&span_out).optional(span_lse.as_ref(), 4).view(out);
            let params =
                params.optional(lse.as_ref(), 3).divisors([tokens, heads]).numbers([spans, width]);
            let threads = [width.next_multiple_of(WARP), 1];
            self.launch(variant, Geometry { blocks: [batch * tokens * heads, 1], threads }, params);
        }
    }
}

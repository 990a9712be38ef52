//! Linear layers of a few rows, whose time goes into reading the weights.

use heapwise_backend::{Codes, DType, Linear, ScaleType, View};

use super::blocks::weight_type;
use super::linear::{MAX_PARTS, addend_dtype, specialise, weights};
use super::weight_ring::WeightRing;
use super::{Params, Schedule, Target, WARP, full_vector, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The most rows of `x` in one block, without tensor cores and with them.
const MAX_TILE: usize = 8;
const MAX_TENSOR_TILE: usize = 32;
/// From so many weights, a GEMM's extra launches cost less than the reading of `x` by every block does.
const LARGE_WEIGHTS: usize = 1 << 23;
/// Fewer weights take about as long as the making of the integers does.
const MIN_INTEGER_WEIGHTS: usize = 1 << 23;

/// The threads of `matvec_integers.cu` on one multiprocessor: that work best, and that have registers.
const BUSY_THREADS: usize = 640;
const RESIDENT_THREADS: usize = 768;
/// The shared memory of one of Hopper's multiprocessors, and what the driver takes of it for each block.
const SHARED_BYTES: usize = 228 << 10;
const RESERVED_BYTES: usize = 1 << 10;

pub fn supports(target: Target, linear: &Linear) -> bool {
    let dtype = linear.parts[0].weight.dtype;
    // A file may quantise each of Q, K and V in its own way.
    let may_differ = linear.gate.is_none() && weights(linear).all(|own| own.dtype.is_quantized());
    // Each tile reads the weights again. Beyond one, that beats cuBLASLt only where it would need
    // them converted, and by more when they would double in size.
    let max_tiles = match linear.x.dtype {
        same if same == dtype => 1,
        DType::F32 => 4,
        _ => 2,
    };
    let suits_gemm = linear.x.dtype == dtype && height(linear) * linear.x.shape[1] >= LARGE_WEIGHTS;
    let tile = match suits_tensor_cores(target, linear) {
        true if !suits_gemm => MAX_TENSOR_TILE,
        true if target.has_warp_groups() => 0,
        _ => MAX_TILE,
    };
    // Decoding leaves no time to norm all the rows again in each block.
    let would_norm = linear.norm.is_some() && suits_blocks(target, linear);
    linear.x.shape[0] <= max_tiles * tile
        && !would_norm
        && (may_differ || weights(linear).all(|weight| weight.dtype == dtype))
        && (!dtype.is_quantized() || is_aligned(linear, 8))
        && weights(linear).all(|weight| weight.has_contiguous_rows())
        && addend_dtype(linear).is_some()
}

fn is_aligned(linear: &Linear, elements: usize) -> bool {
    let norm = linear.norm.as_ref().map(|norm| &norm.weight);
    vector_width(elements, weights(linear).chain(norm).chain([&linear.x])) > 1
}

fn suits_tensor_cores(target: Target, linear: &Linear) -> bool {
    let [m, k] = shape(&linear.x);
    m > 4 && target.multiplies(linear.x.dtype) && is_aligned(linear, 8) && k.is_multiple_of(32)
}

/// A kernel, and the part of the result that one of its blocks takes.
struct Tiling {
    variant: Variant,
    threads: usize,
    rows: usize,
    columns: usize,
}

/// The rows of all the weights.
pub fn height(linear: &Linear) -> usize {
    weights(linear).map(|weight| weight.shape[0]).sum()
}

/// The tiling of `matvec.cu`.
fn in_f32(target: Target, linear: &Linear) -> Tiling {
    let ([m, k], dtype) = (shape(&linear.x), linear.parts[0].weight.dtype);
    let tile = m.next_power_of_two().min(MAX_TILE);
    let is_packed_row = dtype.is_quantized() && tile == 1;
    let is_large = height(linear) * k >= target.multiprocessors * 100_000;
    let wanted = match dtype.is_quantized() {
        true if is_packed_row && is_aligned(linear, 16) => {
            if is_large {
                16
            } else {
                8
            }
        }
        true => 8,
        false => full_vector(dtype),
    };
    let vector = if is_aligned(linear, wanted) { wanted } else { 1 };
    // Blocks of four outputs finish soonest, but several rows of `x` are worth sharing by more.
    let mut rows = if tile == 1 && linear.gate.is_none() { 4 } else { 8 };
    // The sums of several rows need more registers than a larger block would leave.
    let (mut max_threads, mut min_blocks) = if tile <= 2 { (512, 3 - tile) } else { (256, 1) };
    if is_packed_row && is_large {
        // Decoding leaves little time to spare, so a thread takes more before its sums are combined.
        (rows, max_threads, min_blocks) = (8, 128, 4);
    }
    let passes = (k / vector).div_ceil(max_threads);
    let variant = Variant::new("matvec")
        .define("M", tile)
        .define("ROWS", rows)
        .define("VEC", vector)
        .define("MAX_THREADS", max_threads.max(2 * WARP))
        .define("MIN_BLOCKS", min_blocks);
    let threads = (k / vector).div_ceil(passes).max(tile * rows).next_multiple_of(WARP);
    Tiling { variant, threads, rows: tile, columns: rows >> usize::from(linear.gate.is_some()) }
}

pub fn has_integer_codes(weight: &View) -> bool {
    weight.dtype.blocks().is_some_and(|own| !matches!(own.codes, Codes::Floats { .. }))
}

/// Whether activations may become integers for a product with this weight.
pub fn takes_integers(x: &View, weight: &View) -> bool {
    // Whole bytes are read faster as floats. Weights under a power of two are exact in 16 bits, so the
    // integers would be the only error.
    let is_exact = weight.dtype.blocks().is_some_and(|own| own.scale_type == ScaleType::Exponent);
    x.dtype != DType::F32 && has_integer_codes(weight) && weight.dtype != DType::Q8_0 && !is_exact
}

/// Whether one row of 16-bit activations may become integers, and a block can have a thread for each 32.
fn suits_integers(linear: &Linear) -> bool {
    let [m, k] = shape(&linear.x);
    m == 1
        && height(linear) * k >= MIN_INTEGER_WEIGHTS
        && weights(linear).all(|weight| takes_integers(&linear.x, weight))
        && is_aligned(linear, 32)
        && k <= 32 * 1024
}

/// The fewest units of so many columns that a block must take, for all parts to need at most `blocks`.
fn units_per_block(linear: &Linear, unit: usize, blocks: usize) -> usize {
    let units = || linear.parts.iter().map(|part| part.weight.shape[0].div_ceil(unit));
    let fits = |each: &usize| units().map(|own| own.div_ceil(*each)).sum::<usize>() <= blocks;
    let all: usize = units().sum();
    (all.div_ceil(blocks)..all).find(fits).unwrap_or(all)
}

/// The tiling of `matvec_integers.cu`.
fn in_integers(target: Target, linear: &Linear) -> Tiling {
    let ring = WeightRing { stages: 2, rows: 4, elements: linear.x.shape[1] };
    let threads = (ring.elements / 32).next_multiple_of(WARP);
    let turn = ring.rows >> usize::from(linear.gate.is_some());
    let together = ((BUSY_THREADS + threads / 2) / threads).clamp(1, 16);
    // Turns share the cost of making the integers. Without a ring, only further blocks hide their loads.
    let (waves, most) =
        if WeightRing::is_on(target) { (1, (threads / turn).min(30)) } else { (6, 8) };
    let turns = units_per_block(linear, turn, waves * together * target.multiprocessors).min(most);
    let variant = Variant::new("matvec_integers")
        .define("COLUMNS", turns * turn)
        .define("ROWS", ring.rows)
        .define("THREADS", threads)
        .define("MIN_BLOCKS", (RESIDENT_THREADS / threads).clamp(together, 16));
    let mut variant = ring.add_to(variant, target, linear);
    if WeightRing::is_on(target) {
        // The wave would otherwise crowd onto the multiprocessors that the last kernel leaves first.
        let sums = (turns * ring.rows + 1) * threads / WARP * size_of::<f32>();
        let share = SHARED_BYTES / (together + 1) + 128 - RESERVED_BYTES - sums;
        variant.shared_bytes = variant.shared_bytes.max(share);
    }
    Tiling { variant, threads, rows: 1, columns: turns * turn }
}

fn suits_blocks(target: Target, linear: &Linear) -> bool {
    let [m, k] = shape(&linear.x);
    m > 1
        && target.multiplies(linear.x.dtype)
        && weights(linear).all(has_integer_codes)
        && is_aligned(linear, 32)
        && k.is_multiple_of(128)
}

/// The tiling of `matvec_blocks.cu`.
fn in_blocks(target: Target, linear: &Linear) -> Tiling {
    let [m, k] = shape(&linear.x);
    let rows = m.next_power_of_two().clamp(8, 16);
    // Two blocks on a multiprocessor hide each other's waits, if there are tiles enough.
    let most_warps = if height(linear) <= 16 * target.multiprocessors { 16 } else { 8 };
    let warps = (k / 128).next_power_of_two().clamp(2, most_warps);
    let unit = 16 >> usize::from(linear.gate.is_some());
    // Each block reads all of `x` in each pass, so it takes more columns once the device is full.
    let each = units_per_block(linear, unit, 2 * target.multiprocessors);
    let passes = each.div_ceil(4);
    let tiles = each.div_ceil(passes);
    let mut variant = Variant::new("matvec_blocks")
        .define("PASSES", passes)
        .define("TILES", tiles)
        .define("GROUPS", rows / 8)
        .define("WARPS", warps);
    variant.shared_bytes = warps * rows * (16 * tiles + 4) * size_of::<f32>();
    let ring = WeightRing { stages: 4, rows: 16, elements: 128 * warps };
    let variant = ring.add_to(variant, target, linear);
    Tiling { variant, threads: warps * WARP, rows, columns: passes * tiles * unit }
}

/// The tiling of `matvec_tiles.cu`.
fn on_tensor_cores(target: Target, linear: &Linear) -> Tiling {
    let [m, k] = shape(&linear.x);
    let rows = m.next_power_of_two().clamp(8, MAX_TENSOR_TILE);
    // Each block reads all of `x`, so it takes more columns once the device is full.
    let is_full = height(linear) >= 32 * target.multiprocessors;
    let (tiles, most_warps) = if is_full { (2, 8) } else { (1, 16) };
    let warps = k.div_ceil(64).next_power_of_two().min(most_warps).min(256 / rows);
    let most_ahead = if is_full { 2 } else { 96 / rows.max(16) };
    let variant = Variant::new("matvec_tiles")
        .define("TILES", tiles)
        .define("GROUPS", rows / 8)
        .define("WARPS", warps)
        .define("AHEAD", k.div_ceil(32 * warps).min(most_ahead));
    let columns = (16 * tiles) >> usize::from(linear.gate.is_some());
    Tiling { variant, threads: warps * WARP, rows, columns }
}

impl Schedule {
    pub(super) fn matvec(&mut self, linear: &Linear) {
        let Linear { x, norm, gate, parts, .. } = linear;
        let [m, k] = shape(x);
        let norm_weight = norm.as_ref().map(|norm| &norm.weight);
        let constants = || weights(linear).chain(norm_weight);
        let tiling = match () {
            () if suits_blocks(self.target, linear) => in_blocks,
            () if suits_tensor_cores(self.target, linear) => on_tensor_cores,
            () if suits_integers(linear) => in_integers,
            () => in_f32,
        };
        let Tiling { variant, threads, rows, columns } = tiling(self.target, linear);
        let mut variant = specialise(variant, linear)
            .define("NORM", norm_weight.unwrap_or(x).dtype)
            .define("NORMED", norm.is_some());

        let mut params = Params::default()
            .view(x)
            .optional(norm_weight, 1)
            .optional(gate.as_ref().map(|gate| &gate.weight), 2)
            .numbers([m, k, self.never_written(constants()).into()])
            .word(norm.as_ref().map_or(0.0, |norm| norm.eps));
        let mut blocks = 0;
        for number in 0..MAX_PARTS {
            // An absent part starts past the last block.
            let part = parts.get(number);
            let dtype = part.unwrap_or(&parts[0]).weight.dtype;
            variant = variant.define(&format!("WEIGHT{number}"), weight_type(dtype));
            let n = part.map_or(0, |part| part.weight.shape[0]);
            params = params
                .optional(part.map(|part| &part.weight), 2)
                .optional(part.and_then(|part| part.addend.as_ref()), 2)
                .optional(part.map(|part| &part.out), 2)
                .numbers([n, blocks]);
            blocks += n.div_ceil(columns);
        }
        let geometry = Geometry { blocks: [blocks, m.div_ceil(rows)], threads: [threads, 1] };
        self.launch(variant, geometry, params);
    }
}

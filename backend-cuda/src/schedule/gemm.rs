//! Our own GEMM, for 16-bit linear layers on Hopper.
//!
//! It takes the layers that are short enough for launches to matter: it runs several products and
//! their epilogue in one, overlaps with its neighbours, and can be in a graph. On longer ones
//! cuBLASLt is as fast or faster, unless a bias would take a second pass after it, or there are so few
//! rows that both only wait for the weights.

use heapwise_backend::{Linear, View};

use super::linear::{MAX_PARTS, addend_dtype, specialise, weights};
use super::matvec::height;
use super::{Params, Schedule, Target, WARP, shape};
use crate::compiler::Variant;
use crate::driver::{Geometry, TensorMap};

/// The side of what one warp group multiplies, and the depth of a step.
const SIDE: usize = TensorMap::BOX_COLUMNS;
/// `BAND` in `gemm.cu`.
const BAND: usize = 8;
/// The shared memory of a block on Hopper, and what the barriers and the alignment take of it.
const SHARED_BYTES: usize = 227 << 10;
const SPARE_BYTES: usize = 1280;
const MAX_STAGES: usize = 12;
/// Past this, cuBLASLt gains by splitting the sums.
const MAX_DEPTH: usize = 4096;
/// The longest that a layer may take, for each launch that it would need otherwise.
const MAX_NANOSECONDS: usize = 16_000;

/// The longest epilogue whose code is repeated for each of a thread's sums.
const MAX_UNROLLED_NODES: usize = 12;

/// A tile's size, in sides. With a gate, half of its width is the gate's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub height: usize,
    pub width: usize,
    /// Whether two warp groups take whole tiles in turn, which hides the epilogue.
    pub ping_pong: bool,
}

impl Tile {
    pub fn fastest(target: Target, linear: &Linear) -> Self {
        let of_height = |height| (1..=4).map(move |width| Self { height, width, ping_pong: false });
        let in_turns = Self { height: 2, width: 2, ping_pong: true };
        let has_turns = in_turns.count(linear) > 2 * target.multiprocessors;
        let all = (1..=2).flat_map(of_height).chain(has_turns.then_some(in_turns));
        all.min_by_key(|tile| tile.nanoseconds(target, linear)).expect("there are several")
    }

    fn columns(self, linear: &Linear) -> usize {
        (self.width * SIDE) >> usize::from(linear.gate.is_some())
    }

    /// The tiles along the columns of all parts.
    fn across(self, linear: &Linear) -> usize {
        linear.parts.iter().map(|part| part.out.shape[1].div_ceil(self.columns(linear))).sum()
    }

    fn count(self, linear: &Linear) -> usize {
        linear.x.shape[0].div_ceil(self.height * SIDE) * self.across(linear)
    }

    /// An estimate, fitted on an H100 to the layers of decoders.
    fn nanoseconds(self, target: Target, linear: &Linear) -> usize {
        let (area, edges) = (self.height * self.width, self.height + self.width);
        let (step, epilogue) = (40 * area + 50 * edges, 600 + 300 * area);
        let waves = self.count(linear).div_ceil(target.multiprocessors);
        let products = linear.x.shape[1].div_ceil(SIDE) * step;
        match self.ping_pong {
            true => 2000 + waves * products.max(epilogue) + 2 * epilogue,
            false => 2000 + waves * (products + epilogue),
        }
    }
}

pub fn supports(target: Target, linear: &Linear) -> bool {
    let Linear { x, norm, gate, epilogue, parts } = linear;
    let is_mappable = |view: &View| {
        let [rows, columns] = shape(view);
        view.dtype == x.dtype
            && view.has_aligned_rows(8)
            && (rows == 1 || view.strides[0] >= columns)
    };
    let addends = || parts.iter().flat_map(|part| &part.addend);
    let mut results = parts.iter().map(|part| &part.out).chain(addends()).chain(linear.operand());
    let launches = parts.len() + 2 * usize::from(gate.is_some()) + usize::from(epilogue.is_some());
    let is_short =
        || Tile::fastest(target, linear).nanoseconds(target, linear) <= launches * MAX_NANOSECONDS;
    let streams_weights = x.shape[0] <= SIDE && 3 * height(linear) >= SIDE * target.multiprocessors;
    target.has_warp_groups()
        && target.multiplies(x.dtype)
        && norm.is_none()
        && (x.shape[1] <= MAX_DEPTH || streams_weights)
        && weights(linear).chain([x]).all(is_mappable)
        && results.all(|view| view.has_aligned_rows(8))
        && addend_dtype(linear).is_some()
        && (streams_weights || addends().any(|addend| addend.strides[0] == 0) || is_short())
}

impl Schedule {
    pub(super) fn gemm(&mut self, linear: &Linear) {
        let Linear { x, parts, .. } = linear;
        let [m, k] = shape(x);
        let tile = Tile::fastest(self.target, linear);
        let (columns, tiles) = (tile.columns(linear), tile.count(linear));
        let stage_bytes = (tile.height + tile.width) * SIDE * SIDE * size_of::<u16>();
        let stages = ((SHARED_BYTES - SPARE_BYTES) / stage_bytes).min(MAX_STAGES);
        let mut variant = specialise(Variant::new("gemm"), linear)
            .define("ADDS", parts.iter().any(|part| part.addend.is_some()))
            .define("HAS_OPERAND", linear.operand().is_some())
            .define("OPERAND", linear.operand().unwrap_or(x).dtype)
            .define("GROUPS", tile.height)
            .define("COLUMNS", columns)
            .define("STAGES", stages)
            .define("PING_PONG", tile.ping_pong)
            .define(
                "ROLLED",
                linear.epilogue.iter().any(|own| own.expr.nodes.len() > MAX_UNROLLED_NODES),
            );
        variant.shared_bytes = stages * stage_bytes + SPARE_BYTES;

        let mut params = Params::default().tensor_map(Some(x), tile.height * SIDE);
        for number in 0..MAX_PARTS {
            params = params.tensor_map(weights(linear).nth(number), columns);
        }
        let mut first_tile = 0;
        for number in 0..MAX_PARTS {
            // An absent part starts past the last tile.
            let part = parts.get(number);
            let n = part.map_or(0, |part| part.out.shape[1]);
            params = params
                .optional(part.and_then(|part| part.addend.as_ref()), 2)
                .optional(part.map(|part| &part.out), 2)
                .numbers([n, first_tile]);
            first_tile += n.div_ceil(columns);
        }
        let fetch_early = self.never_written(weights(linear)).into();
        let params = params.optional(linear.operand(), 2).divisors([BAND * tile.across(linear)]);
        let params = params.numbers([m, k.div_ceil(SIDE), tiles, fetch_early]);
        let blocks = [tiles.min(self.target.multiprocessors), 1];
        let threads = [(4 * tile.height + 2) * WARP, 1];
        self.launch(variant, Geometry { blocks, threads }, params);
    }
}

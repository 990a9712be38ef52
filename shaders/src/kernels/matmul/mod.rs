//! Matrix products. Here every matrix of a [`Linear`] has a batch axis in front.

mod integers;
mod matvec;
mod skinny;
mod tiles;

use heapwise_backend::{Convolution, DType, Layout, Linear, LinearPart, MatMul, View};
use minijinja::Value;

use super::{Launcher, Matrices, shape, windows, with_axis};
use crate::launch::Launch;
pub(super) use integers::{PAIR, has_spans};
pub(super) use tiles::has_tile;

/// The longest sum in one launch. lavapipe cuts a thread's loops off at 65,535 turns in all.
const MAX_DEPTH: usize = 1 << 17;

/// The most sums for each compute unit at which the matvec beats cooperative matrices.
const MATVEC_SUMS: usize = 640;

/// The part of the result that a workgroup takes, and how it reads and writes.
struct Tiling {
    threads: usize,
    rows: usize,
    columns: usize,
    in_lanes: usize,
    out_lanes: usize,
}

/// Which operands a kernel binds with their last two axes exchanged, since they run along those.
#[derive(Clone, Copy, Default)]
struct Transposed {
    x: bool,
    weight: bool,
}

impl Launcher<'_> {
    /// The tiles are chosen as for a matmul of its im2col.
    pub(super) fn implicit_gemm(&mut self, step: &Convolution) -> Launch {
        let weight = step.weight.with_layout(step.weight.split_axis(0, step.groups));
        let ([groups, n, k], m) = (shape(&weight), step.out.len() / step.out.shape[1]);
        let x = step.windows.x.with_layout(Layout::dense(&[groups, m, k]));
        let out = step.out.with_layout(Layout::dense(&[groups, m, n]));
        self.in_tiles(&Linear::new(x, vec![LinearPart { weight, addend: None, out }]), Some(step))
    }

    /// Longer sums go in pieces, each of which adds the result of the last.
    pub(super) fn matmul(&mut self, step: &MatMul) -> Vec<Launch> {
        let k = step.a.shape[2];
        let mut addend = None;
        let pieces = (0..k).step_by(MAX_DEPTH).enumerate().map(|(piece, first)| {
            let depth = MAX_DEPTH.min(k - first);
            let out = match first + depth == k {
                true => step.out.clone(),
                false => self.scratch(piece % 2, DType::F32, &step.out.shape),
            };
            let x = step.a.with_layout(step.a.narrow(2, first, depth));
            let weight = step.b.with_layout(step.b.transpose(1, 2).narrow(2, first, depth));
            let parts = vec![LinearPart { weight, addend: addend.replace(out.clone()), out }];
            self.product(&Linear::new(x, parts))
        });
        pieces.collect()
    }

    pub(super) fn linear(&mut self, step: &Linear) -> Option<Launch> {
        let mut linear = step.clone();
        let parts = linear.parts.iter_mut();
        let matrices = parts
            .flat_map(|part| [&mut part.weight, &mut part.out].into_iter().chain(&mut part.addend));
        let gate = linear.gate.as_mut().map(|gate| &mut gate.weight);
        let operand = linear.epilogue.as_mut().and_then(|own| own.operand.as_mut());
        for matrix in matrices.chain(gate).chain(operand).chain([&mut linear.x]) {
            *matrix = with_axis(matrix, 0);
        }
        if let Some(launch) = self.skinny_gemm(&linear) {
            // Each workgroup would repeat the norm.
            return (linear.norm.is_none() && linear.x.shape[2] <= MAX_DEPTH).then_some(launch);
        }
        let runs = self.has_few_rows(&linear)
            || suits_tiles(&linear)
            || (linear.norm.is_none() && self.integer_matvec(&linear).is_some());
        (runs && linear.x.shape[2] <= MAX_DEPTH).then(|| self.product(&linear))
    }

    fn matrices_for(&self, linear: &Linear) -> Option<Matrices> {
        self.matrices().filter(|_| linear.x.dtype == DType::F16)
    }

    /// Whether the matvec beats tiles, which need many rows or many columns to fill the device.
    fn has_few_rows(&self, linear: &Linear) -> bool {
        let m = linear.x.shape[1];
        let most = match self.matrices_for(linear) {
            _ if self.capabilities.software => 0,
            Some(_) => 64,
            None => 128,
        };
        let columns: usize = weights(linear).map(|weight| weight.shape[1]).sum();
        let tiles = linear.x.shape[0] * m.div_ceil(64) * columns.div_ceil(64);
        // The matvec reads the weights again for every four rows.
        let is_cheap =
            self.matrices_for(linear).is_none() || m * columns <= MATVEC_SUMS * self.units();
        match linear.parts[0].weight.has_contiguous_rows() {
            true => m <= 8 || (m <= most && is_cheap && 2 * tiles < self.units()),
            false => m <= 4,
        }
    }

    fn product(&mut self, linear: &Linear) -> Launch {
        if let Some(launch) = self.integer_matvec(linear) {
            return launch;
        }
        let shares_tiles = self.is_lone_step && linear.x.shape[1] > 16 && suits_tiles(linear);
        if self.has_few_rows(linear) && !shares_tiles {
            return self.matvec(linear);
        }
        // A tile would waste all its columns but one.
        if let Some(row) = column_as_row(linear) {
            return self.matvec(&row);
        }
        self.in_tiles(linear, None)
    }

    fn in_tiles(&mut self, linear: &Linear, convolution: Option<&Convolution>) -> Launch {
        let matrices = self.matrices_for(linear);
        let launch = matrices.and_then(|own| self.cooperative(linear, convolution, own));
        launch.unwrap_or_else(|| self.tiled(linear, convolution))
    }
}

impl Tiling {
    fn blocks(&self, part: &LinearPart) -> usize {
        part.out.shape[2].div_ceil(self.columns)
    }

    fn groups(&self, linear: &Linear) -> usize {
        let [batch, m, _] = shape(&linear.x);
        let blocks: usize = linear.parts.iter().map(|part| self.blocks(part)).sum();
        batch * m.div_ceil(self.rows) * blocks
    }
}

/// A tile would repeat a norm for each block of columns, and fetches all weights alike.
fn suits_tiles(linear: &Linear) -> bool {
    let form = |view: &View| (view.dtype, view.has_aligned_rows(4), view.has_aligned_rows(8));
    linear.norm.is_none() && weights(linear).all(|own| form(own) == form(&linear.parts[0].weight))
}

/// The transpose of a plain product whose result is one column.
fn column_as_row(linear: &Linear) -> Option<Linear> {
    let Linear { x, norm: None, gate: None, epilogue: None, parts } = linear else { return None };
    let [LinearPart { weight, addend, out }] = &parts[..] else { return None };
    let transpose = |view: &View| view.transposed(1, 2);
    (weight.shape[1] == 1 && weight.dtype == x.dtype).then(|| {
        let addend = addend.as_ref().map(transpose);
        let parts = vec![LinearPart { weight: x.clone(), addend, out: transpose(out) }];
        Linear::new(weight.clone(), parts)
    })
}

fn weights(linear: &Linear) -> impl Iterator<Item = &View> {
    linear.parts.iter().map(|part| &part.weight).chain(linear.gate.iter().map(|gate| &gate.weight))
}

/// A launch with all that `matmul/common.wgsl` needs.
fn start(
    kernel: &'static str,
    linear: &Linear,
    convolution: Option<&Convolution>,
    tiling: &Tiling,
    transposed: Transposed,
) -> Launch {
    let oriented = |view: &View, turns| if turns { view.transposed(1, 2) } else { view.clone() };
    let &Tiling { threads, rows, columns, in_lanes, out_lanes } = tiling;
    let [batch, m, k] = shape(&linear.x);
    let mut launch = Launch::new(kernel, threads, tiling.groups(linear));
    launch.set("tile_rows", rows).set("tile_columns", columns).set("out_lanes", out_lanes);
    // Saves divisions where a launch is short enough for them to count.
    launch.set("one_row_tile", batch == 1 && m == 1);
    launch.param("m", m).param("k", k).param("row_tiles", m.div_ceil(rows));
    if let Some(Convolution { windows, groups, epilogue, out, .. }) = convolution {
        launch.set("implicit", true).param("vectors", windows.x.shape[1] / groups / in_lanes);
        windows::bind(&mut launch, windows, in_lanes, epilogue.as_ref(), out);
    } else {
        launch.input("x", &oriented(&linear.x, transposed.x), in_lanes.min(8));
    }
    if let Some(norm) = &linear.norm {
        launch.set("norm", true).input("norm", &norm.weight, 8).param_f32("eps", norm.eps);
    }
    if let Some(expr) = linear.expr() {
        super::expr::describe_function(&mut launch, expr, 2);
        launch.set(if linear.gate.is_some() { "has_gate" } else { "has_epilogue" }, true);
    }
    if let Some(gate) = &linear.gate {
        launch.input("gate", &gate.weight, in_lanes);
    }
    if let Some(operand) = linear.operand() {
        launch.set("has_other", true).input("other", operand, out_lanes);
    }
    let mut blocks = 0;
    for (p, part) in linear.parts.iter().enumerate() {
        launch.input(format!("weight{p}"), &oriented(&part.weight, transposed.weight), in_lanes);
        if let Some(addend) = &part.addend {
            launch.input(format!("addend{p}"), addend, out_lanes);
        }
        if convolution.is_none() {
            launch.output(format!("out{p}"), &part.out, out_lanes);
        }
        launch.param(format!("n{p}"), part.out.shape[2]).param(format!("first_block{p}"), blocks);
        blocks += tiling.blocks(part);
    }
    let addends: Value = linear.parts.iter().map(|part| part.addend.is_some()).collect();
    launch.set("addends", addends).param("blocks", blocks);
    launch
}

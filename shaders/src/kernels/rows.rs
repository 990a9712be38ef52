//! Kernels that copy, reduce or normalise whole rows.

use heapwise_core::DType;
use heapwise_core::backend::{Gather, Reduce, ReduceOp, RmsNorm, View, WriteRows};

use super::{Launcher, THREADS, shape, with_axis};
use crate::launch::Launch;

/// The most groups of four columns that one thread reduces.
const QUADS_PER_THREAD: usize = 16;

/// Longer rows are better spread over workgroups, as the norm's parts do.
const MAX_NORM_COLUMNS: usize = 1 << 18;

/// The elements that a thread copies at once.
fn copy_lanes(view: &View) -> usize {
    if view.dtype == DType::I64 { 1 } else { 4 }
}

pub(super) fn gather(step: &Gather) -> Launch {
    let [rows, columns] = shape(&step.out);
    let lanes = copy_lanes(&step.out);
    let row_groups = columns.div_ceil(lanes);
    let mut launch = Launch::flat("primitives/gather", THREADS, rows * row_groups);
    launch.set("id_type", step.ids.dtype.name()).param("row_groups", row_groups);
    launch.param("base", step.base).param("table_rows", step.table.shape[0]);
    launch.param("keep_missing", step.keep_missing.into()).input("ids", &step.ids, 1);
    launch.copy_bits().input("table", &step.table, lanes).output("out", &step.out, lanes);
    launch
}

pub(super) fn write_rows(step: &WriteRows) -> Launch {
    let [batch, tokens, heads, width] = shape(&step.rows);
    let lanes = copy_lanes(&step.rows);
    let head_groups = width.div_ceil(lanes);
    let count = batch * tokens * heads * head_groups;
    let mut launch = Launch::flat("primitives/write_rows", THREADS, count);
    launch.param("head_groups", head_groups).param("heads", heads).param("tokens", tokens);
    launch.param("capacity", step.out.shape[1]).param_i32("offset", step.offset);
    launch.input("start", &step.start, 1);
    launch.copy_bits().input("rows", &step.rows, lanes).output("out", &step.out, lanes);
    launch
}

impl Launcher<'_> {
    /// Reduces each row by chunks, and then the results of the chunks, until one is left.
    pub(super) fn reduce(&mut self, step: &Reduce) -> Vec<Launch> {
        let mut launches = Vec::new();
        let mut x = step.x.clone();
        loop {
            let [rows, columns] = shape(&x);
            let quads = columns.div_ceil(4);
            let team = self.team_size(quads.div_ceil(2));
            let chunk_quads = team * QUADS_PER_THREAD;
            let chunks = quads.div_ceil(chunk_quads);
            let out = match chunks {
                1 => with_axis(&step.out, 1),
                _ => self.scratch(launches.len() % 2, DType::F32, &[rows, chunks]),
            };
            let groups = (rows * chunks).div_ceil(THREADS / team);
            let mut launch = Launch::new("primitives/reduce", THREADS, groups);
            launch.team(self.capabilities, team).set("sum", step.op == ReduceOp::Sum);
            launch.param("rows", rows).param("columns", columns);
            launch.param("chunks", chunks).param("chunk_quads", chunk_quads);
            launch.input("x", &x, 4).output("out", &out, 1);
            launches.push(launch);
            if chunks == 1 {
                return launches;
            }
            x = out;
        }
    }

    pub(super) fn rms_norm(&self, step: &RmsNorm) -> Option<Launch> {
        let [rows, columns] = shape(&step.x);
        if columns > MAX_NORM_COLUMNS {
            return None;
        }
        let team = self.team_size(columns.div_ceil(8));
        let mut launch = Launch::new("fused/rms_norm", THREADS, rows.div_ceil(THREADS / team));
        launch.team(self.capabilities, team).param("rows", rows).param("columns", columns);
        launch.param_f32("eps", step.norm.eps).input("weight", &step.norm.weight, 4);
        launch.input("x", &step.x, 4).output("out", &step.out, 4);
        Some(launch)
    }
}

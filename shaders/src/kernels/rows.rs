//! Kernels that copy or normalise whole rows.

use heapwise_core::DType;
use heapwise_core::backend::{Gather, RmsNorm, Scatter, View, WriteRows};

use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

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
    launch
        .param("base", step.base)
        .param("table_rows", step.table.shape[0])
        .param("skip", step.skip / lanes);
    launch.param("keep_missing", step.keep_missing.into()).input("ids", &step.ids, 1);
    if !step.table.dtype.is_quantized() {
        launch.copy_bits();
    }
    launch.input("table", &step.table, lanes).output("out", &step.out, lanes);
    launch
}

pub(super) fn scatter(step: &Scatter) -> Launch {
    let [rows, columns] = shape(&step.rows);
    let lanes = copy_lanes(&step.rows);
    let row_groups = columns.div_ceil(lanes);
    let mut launch = Launch::flat("primitives/scatter", THREADS, rows * row_groups);
    launch.param("row_groups", row_groups).param("base", step.base);
    launch.param("capacity", step.out.shape[0]).input("ids", &step.ids, 1);
    launch.copy_bits().input("rows", &step.rows, lanes).output("out", &step.out, lanes);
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

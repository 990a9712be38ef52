//! Kernels that copy whole rows.

use heapwise_backend::{CopyRows, DType, Gather, Scatter, View, WriteRows};

use super::{THREADS, shape};
use crate::launch::Launch;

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

pub(super) fn copy_rows(step: &CopyRows) -> Launch {
    let [rows, columns] = shape(&step.table);
    let lanes = copy_lanes(&step.out);
    let row_groups = columns.div_ceil(lanes);
    let mut launch = Launch::flat("fused/copy_rows", THREADS, step.ids.len() * row_groups);
    launch.param("row_groups", row_groups).param("table_rows", rows);
    launch.param("capacity", step.out.shape[0]);
    launch.input("ids", &step.ids, 1).input("targets", &step.targets, 1);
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

//! The gather of a few taps for each element.

use heapwise_backend::Resample;

use super::{THREADS, shape};
use crate::launch::Launch;

pub(super) fn resample(Resample { x, ids, weights, out }: &Resample) -> Launch {
    let [_, outer, elements, inner] = shape(out);
    let has_inner = inner > 1;
    let (row, [x_lanes, tap_lanes]) = if has_inner { (inner, [4, 1]) } else { (elements, [1, 4]) };
    let mut launch = Launch::flat("fused/resample", THREADS, out.len() / row * row.div_ceil(4));
    launch.set("has_inner", has_inner).set("is_weighted", weights.is_some());
    launch.param("row_groups", row.div_ceil(4)).param("elements", elements).param("outer", outer);
    launch.param("taps", ids.shape[1]).param("length", x.shape[2]);
    let [x, out] = [x, out]
        .map(|view| if has_inner { view.clone() } else { view.with_layout(view.select(3, 0)) });
    launch.input("x", &x, x_lanes).input("ids", ids, tap_lanes);
    if let Some(weights) = weights {
        launch.input("weights", weights, tap_lanes);
    }
    launch.output("out", &out, 4);
    launch
}

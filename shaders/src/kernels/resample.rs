//! The weighted gather.

use heapwise_backend::Resample;

use super::{THREADS, shape};
use crate::launch::Launch;

pub(super) fn resample(Resample { x, ids, weights, out }: &Resample) -> Launch {
    let [_, outer, elements, inner] = shape(out);
    let has_inner = inner > 1;
    let row = if has_inner { inner } else { elements };
    let mut launch = Launch::flat("fused/resample", THREADS, out.len() / row * row.div_ceil(4));
    launch.set("has_inner", has_inner).param("row_groups", row.div_ceil(4));
    launch.param("elements", elements).param("outer", outer);
    launch.param("taps", ids.shape[1]).param("length", x.shape[2]);
    if has_inner {
        launch.input("x", x, 4).input("ids", ids, 1).input("weights", weights, 1);
        launch.output("out", out, 4);
    } else {
        let [x, out] = [x, out].map(|view| view.with_layout(view.select(3, 0)));
        launch.input("x", &x, 1).input("ids", ids, 4).input("weights", weights, 4);
        launch.output("out", &out, 4);
    }
    launch
}

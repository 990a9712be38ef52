//! Running totals along rows.

use heapwise_backend::{ReduceOp, View};

use super::{Params, Schedule, WARP, full_vector, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

const MAX_THREADS: usize = 256;

impl Schedule {
    pub(super) fn prefix_scan(&mut self, op: ReduceOp, [x, out]: &[View; 2]) {
        let ([rows, length], vector) = (shape(x), vector_width(full_vector(x.dtype), [x, out]));
        let variant = Variant::new("prefix_scan")
            .define("T", x.dtype)
            .define("VEC", vector)
            .define("MULTIPLIES", op == ReduceOp::Product);
        let threads = [(length / vector).next_multiple_of(WARP).min(MAX_THREADS), 1];
        let params = Params::default().view(x).view(out).numbers([length]);
        self.launch(variant, Geometry { blocks: [rows, 1], threads }, params);
    }
}

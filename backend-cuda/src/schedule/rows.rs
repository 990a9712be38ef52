//! Kernels that normalise each row.

use heapwise_core::backend::RmsNorm;

use super::{Params, Schedule, WARP, full_vector, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

impl Schedule {
    pub(super) fn rms_norm(&mut self, RmsNorm { x, norm, out }: &RmsNorm) {
        let [rows, columns] = shape(x);
        let vector = vector_width(full_vector(x.dtype), [x, &norm.weight, out]);
        let variant = Variant::new("rms_norm")
            .define("T", x.dtype)
            .define("WEIGHT", norm.weight.dtype)
            .define("VEC", vector);
        // With rows enough to fill the device, a thread takes two vectors to have more in flight.
        let each = if rows > 8 * self.target.multiprocessors { 2 * vector } else { vector };
        let params = Params::default().view(x).view(&norm.weight).view(out);
        let params = params.numbers([rows, columns]).word(norm.eps);
        self.launch(variant, row_geometry(rows, columns.div_ceil(each)), params);
    }
}

/// Gives each row about `threads` threads, in the shape of block that `reduce_row` needs.
pub(super) fn row_geometry(rows: usize, threads: usize) -> Geometry {
    let threads = threads.next_power_of_two().min(1024);
    let rows_in_block = if threads <= WARP { 256 / threads } else { 1 };
    Geometry { blocks: [rows.div_ceil(rows_in_block), 1], threads: [threads, rows_in_block] }
}

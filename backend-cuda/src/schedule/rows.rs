//! Kernels that normalise each row.

use heapwise_backend::{Normalize, View};

use super::{Params, Schedule, WARP, full_vector, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The longest row that the registers of one block hold.
const MAX_COLUMNS: usize = 1 << 15;

pub fn supports(x: &View) -> bool {
    x.shape[1] <= MAX_COLUMNS
}

impl Schedule {
    pub(super) fn normalize(&mut self, step: &Normalize) {
        let Normalize { x, form, eps, weight, bias, out } = step;
        let [rows, columns] = shape(x);
        let operands = [x, out].into_iter().chain(weight).chain(bias);
        let vector = vector_width(full_vector(x.dtype), operands);
        // With rows enough to fill the device, a thread takes more to have more in flight.
        let each = if rows > 8 * self.target.multiprocessors { 4 } else { 1 };
        let geometry = row_geometry(rows, (columns / vector).div_ceil(each));
        let variant = Variant::new("normalize")
            .define("T", x.dtype)
            .define("WEIGHT", weight.as_ref().unwrap_or(x).dtype)
            .define("BIAS", bias.as_ref().unwrap_or(x).dtype)
            .define("VEC", vector)
            .define("CHUNKS", (columns / vector).div_ceil(geometry.threads[0]))
            .define("FORM", form.name());
        let params = Params::default().view(x).optional(weight.as_ref(), 1);
        let params = params.optional(bias.as_ref(), 1).view(out);
        self.launch(variant, geometry, params.numbers([rows, columns]).word(*eps));
    }
}

/// Gives each row about `threads` threads, in the shape of block that `reduce_row` needs.
pub(super) fn row_geometry(rows: usize, threads: usize) -> Geometry {
    let threads = threads.next_power_of_two().min(1024);
    let rows_in_block = if threads <= WARP { 256 / threads } else { 1 };
    Geometry { blocks: [rows.div_ceil(rows_in_block), 1], threads: [threads, rows_in_block] }
}

//! Kernels that reduce or normalise each row.

use heapwise_core::DType;
use heapwise_core::backend::{Reduce, ReduceOp, RmsNorm, View};

use super::{Params, Schedule, WARP, full_vector, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The least that a block should reduce, when a row is cut into spans to fill the device.
const MIN_SPAN: usize = 16 << 10;

impl Schedule {
    pub(super) fn reduce(&mut self, Reduce { op, x, out }: &Reduce) {
        let [rows, columns] = shape(x);
        let out = out.with_layout(out.insert_axis(1, 1));
        let spans = (4 * self.target.multiprocessors / rows).min(columns / MIN_SPAN);
        if spans < 2 {
            return self.reduce_spans(*op, x, &out);
        }
        let partial = self.temporary(DType::F32, &[rows, spans]);
        self.reduce_spans(*op, x, &partial);
        self.reduce_spans(*op, &partial, &out);
    }

    /// Reduces each row of `x` to as many numbers as `out` has columns.
    fn reduce_spans(&mut self, op: ReduceOp, x: &View, out: &View) {
        let ([rows, columns], spans) = (shape(x), out.shape[1]);
        let vector = vector_width(full_vector(x.dtype), [x]);
        let span = columns.div_ceil(spans).next_multiple_of(vector);
        let op = match op {
            ReduceOp::Sum => "Sum",
            ReduceOp::Max => "Max",
        };
        let variant =
            Variant::new("reduce").define("T", x.dtype).define("OP", op).define("VEC", vector);
        let mut geometry = row_geometry(rows, span.div_ceil(4 * vector));
        geometry.blocks[1] = spans;
        let params = Params::default().view(x).view(out).numbers([rows, columns, span]);
        self.launch(variant, geometry, params);
    }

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
fn row_geometry(rows: usize, threads: usize) -> Geometry {
    let threads = threads.next_power_of_two().min(1024);
    let rows_in_block = if threads <= WARP { 256 / threads } else { 1 };
    Geometry { blocks: [rows.div_ceil(rows_in_block), 1], threads: [threads, rows_in_block] }
}

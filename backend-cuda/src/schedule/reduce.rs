//! Reductions of an expression.

use heapwise_backend::{Layout, Op, Reduce, Scalar};

use super::expr::{terms, value, variant, widest_vector};
use super::rows::row_geometry;
use super::{Params, Schedule, WARP, vector_width};
use crate::driver::Geometry;

const THREADS: usize = 256;
/// The least columns for each thread of a span, when rows are cut to fill the device.
const MIN_COLUMNS_PER_THREAD: usize = 32;
/// Those of a thread of `reduce_across.cu`.
const LOADS_IN_FLIGHT: usize = 4;
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;
const MAX_SPANS: usize = 1024;

/// How a reduction is spread over threads.
struct Spread {
    kernel: &'static str,
    /// In vectors along the axis that those run.
    rows: usize,
    columns: usize,
    /// Its blocks along y are the spans of a row.
    geometry: Geometry,
}

impl Schedule {
    pub(super) fn reduce(&mut self, step: &Reduce) {
        let (map, results, (rows, columns)) =
            (&step.terms_in_order(), step.results(), step.rows_and_columns());
        let vector =
            map.main_input().map_or(1, |main| vector_width(widest_vector(map, main), [main]));
        let spread = match step.runs_across() {
            true => self.spread_across(rows, columns, vector),
            false => self.spread_along(rows, columns, vector),
        };
        let (spans, kept) = (spread.geometry.blocks[1], results.rank());
        let (out, finish) = if spans > 1 {
            let scratch = self.temporary(results.dtype, &[rows * spans]);
            let (partial, finish) = step.in_chunks(spans, &scratch);
            (partial, Some(finish))
        } else {
            (results.with_layout(results.insert_axis(kept, 1)), None)
        };

        let scalar = Scalar::from(out.dtype);
        let variant = variant(spread.kernel, map, vector)
            .define("COMBINE", value(Op::Binary(step.op.binary(), 0, 1), scalar))
            .define("IDENTITY", value(Op::Literal(step.op.identity(scalar)), scalar));
        let stride = |axis| if axis < kept { out.strides[axis] } else { 0 };
        let mut strides = Vec::from_iter((0..map.out.rank()).map(stride));
        if step.runs_across() {
            strides[kept - 1..].rotate_left(1);
        }
        let (shape, strides) = (map.out.shape.clone(), strides.into());
        let of_terms = out.with_layout(Layout { shape, strides, offset: out.offset });
        let sizes =
            [out.strides[kept], spread.rows, spread.columns, spread.columns.div_ceil(spans)];
        let params = Params::default().view(&of_terms).numbers(sizes);
        self.launch(variant, spread.geometry, terms(params, map, vector));
        if let Some(finish) = finish {
            self.reduce(&finish);
        }
    }

    fn spread_along(&self, rows: usize, columns: usize, vector: usize) -> Spread {
        let mut spans = self.spans(rows, columns / THREADS);
        if spans > 1 {
            spans = spans.max(self.short_spans(rows, columns / THREADS));
        }
        let columns = columns / vector;
        let mut geometry = row_geometry(rows, columns.div_ceil(4 * spans).min(THREADS));
        geometry.blocks[1] = spans;
        Spread { kernel: "reduce", rows, columns, geometry }
    }

    fn spread_across(&self, rows: usize, columns: usize, vector: usize) -> Spread {
        let rows = rows / vector;
        // Neighbours enough to read a line of the cache. More leave fewer threads to share a span.
        let side = if vector > 1 { 8 } else { WARP };
        let most_sharing = THREADS / rows.next_power_of_two().min(side);
        let sharing = columns.div_ceil(4).next_power_of_two().min(most_sharing);
        let blocks = rows.div_ceil(THREADS / sharing);
        let spans =
            self.spans(blocks, columns / sharing).max(self.short_spans(blocks, columns / sharing));
        let geometry = Geometry { blocks: [blocks, spans], threads: [THREADS / sharing, sharing] };
        Spread { kernel: "reduce_across", rows, columns, geometry }
    }

    /// The spans to cut each row into, to fill the device.
    fn spans(&self, blocks: usize, columns_per_thread: usize) -> usize {
        let to_fill = BLOCKS_PER_MULTIPROCESSOR * self.target.multiprocessors / blocks;
        to_fill.min(columns_per_thread / MIN_COLUMNS_PER_THREAD).clamp(1, MAX_SPANS)
    }

    /// More spans, where long ones would leave multiprocessors idle while a few threads wait for their loads.
    fn short_spans(&self, blocks: usize, columns_per_thread: usize) -> usize {
        let most = if columns_per_thread < MIN_COLUMNS_PER_THREAD {
            1
        } else {
            columns_per_thread / LOADS_IN_FLIGHT
        };
        most.min(3 * self.target.multiprocessors / blocks).min(MAX_SPANS)
    }
}

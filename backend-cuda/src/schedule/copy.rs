//! Kernels that move rows to or from places that only the device knows.

use heapwise_backend::{CopyRows, Gather, Scatter, Step, View, WriteRows};

use super::{Params, Schedule, full_vector, shape, thread_for_each, vector_width};
use crate::compiler::Variant;

/// The most steps that a copy of rows overtakes.
const MOST_OVERTAKEN: usize = 8;

/// The variant that moves bits between two views in the widest unit, and the elements in that unit.
fn mover(kernel: &'static str, from: &View, to: &View) -> (Variant, usize) {
    let element = format!("u{}", 8 * from.dtype.size());
    let vector = vector_width(full_vector(from.dtype), [from, to]);
    let unit = if vector > 1 { "uint4" } else { &element };
    (Variant::new(kernel).define("T", &element).define("UNIT", unit).define("VEC", vector), vector)
}

impl Schedule {
    pub(super) fn gather(&mut self, Gather { table, ids, base, keep_missing, out, .. }: &Gather) {
        let (variant, vector) = mover("gather", table, out);
        let [rows, columns] = shape(table);
        let units = out.len() / vector;
        let params = Params::default().view(table).view(ids).view(out);
        let params = params.numbers([units, columns / vector, rows, *base, (*keep_missing).into()]);
        self.launch(variant.define("ID", ids.dtype), thread_for_each(units), params);
    }

    pub(super) fn scatter(&mut self, Scatter { rows, ids, base, out }: &Scatter) {
        let (variant, vector) = mover("scatter", rows, out);
        let units = rows.len() / vector;
        let params = Params::default().view(rows).view(ids).view(out);
        let params = params.numbers([units, rows.shape[1] / vector, out.shape[0], *base]);
        self.launch(variant, thread_for_each(units), params);
    }

    /// A copy runs beside the few steps before it if it can, which keeps PCIe busy between two fetches.
    pub(super) fn copy_rows(&mut self, copy: &CopyRows, earlier: &[Step]) {
        let CopyRows { table, ids, targets, out } = copy;
        let is_apart = |step: &Step| {
            let is_read =
                |view: &&View| [table, ids, targets].iter().any(|own| own.slot == view.slot);
            !step.outputs().iter().any(is_read)
                && step.operands().iter().all(|own| own.slot != out.slot)
        };
        let running = self.fence.map(|fence| &earlier[fence..]);
        let is_early =
            running.is_some_and(|own| own.len() <= MOST_OVERTAKEN && own.iter().all(is_apart));
        if !is_early {
            self.fence = Some(earlier.len());
        }
        let (variant, vector) = mover("copy_rows", table, out);
        let [rows, columns] = shape(table);
        let units = ids.len() * columns / vector;
        let params = [table, ids, targets, out].into_iter().fold(Params::default(), Params::view);
        let params = params.numbers([units, columns / vector, rows, out.shape[0]]);
        self.launch(variant.define("EARLY", is_early), thread_for_each(units), params);
    }

    pub(super) fn write_rows(&mut self, WriteRows { rows, start, offset, out }: &WriteRows) {
        if rows.is_empty() {
            return;
        }
        let (variant, vector) = mover("write_rows", rows, out);
        let [batch, tokens, heads, width] = shape(rows);
        let params = Params::default().view(rows).view(start).view(out);
        let params = params.numbers([batch, tokens, heads, width / vector, out.shape[1]]);
        self.launch(variant, thread_for_each(rows.len() / vector), params.word(*offset));
    }
}

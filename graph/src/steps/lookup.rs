//! Reads rows by their ids, in batches.

use std::ops::Range;

use heapwise_backend::{Gather, GatherAlong, Layout, Scalar, Step, View};

use super::{Steps, Taps, maps};
use crate::expr::{ExprBuilder, ExprRef};
use heapwise_backend::DType::{self, I32, U32};

/// Shorter lines of ids are better gathered together.
const MIN_GATHERED_ALONG: usize = 32;

/// Runs of a batch whose rows, at `rows` each, can be counted with an `i32`.
pub(super) fn countable_runs(batch: usize, rows: usize) -> impl Iterator<Item = Range<usize>> {
    let most = (i32::MAX as usize / rows).max(1);
    (0..batch).step_by(most).map(move |start| start..batch.min(start + most))
}

/// The row that an id names, as a `U32`, or `rows` if it names none. One below 0 counts from the end.
pub(super) fn row_of<'a>(f: &'a ExprBuilder, id: ExprRef<'a>, rows: usize) -> ExprRef<'a> {
    let (end, word) = (f.word(rows as u32), id.cast(Scalar::I32));
    if id.scalar == Scalar::U32 {
        return id.minimum(end);
    }
    // One before the first row stays negative, and so is past the last as a `U32`.
    let row =
        word.unless(word.less(0), word + end.cast(Scalar::I32)).cast(Scalar::U32).minimum(end);
    if id.scalar == Scalar::I64 { end.unless(word.cast(Scalar::I64).equals(id), row) } else { row }
}

/// A row's number in its whole batch, which is axis 0 and has a table every `pitch` rows, or -1 if it is
/// past the end.
pub(super) fn flat_row<'a>(
    f: &'a ExprBuilder,
    row: ExprRef<'a>,
    rows: usize,
    pitch: usize,
) -> ExprRef<'a> {
    let is_past = !row.less(f.word(rows as u32));
    (f.index(0) * f.word(pitch as u32) + row).cast(Scalar::I32).unless(is_past, -1)
}

impl Steps {
    /// Joins the first two of three axes.
    pub(super) fn stacked(&mut self, view: &View) -> View {
        self.reshape(view, &[view.shape[0] * view.shape[1], view.shape[2]])
    }

    /// An id that names no row gives zeros.
    pub fn gather(&mut self, table: View, ids: View, out: View) {
        self.push(Step::Gather(Gather { table, ids, base: 0, keep_missing: false, skip: 0, out }));
    }

    /// From a `[batch, rows, width]` table and `[batch, count, 1]` ids, a dense
    /// `[batch, count, width]`. An id that names no row gives zeros.
    pub fn lookup(&mut self, table: &View, ids: &View) -> View {
        let out = self.temporary(table.dtype, &[table.shape[0], ids.shape[1], table.shape[2]]);
        self.lookup_into(table, ids, &out);
        out
    }

    /// The same, into a contiguous view.
    pub fn lookup_into(&mut self, table: &View, ids: &View, out: &View) {
        let [batch, rows] = [0, 1].map(|axis| table.shape[axis]);
        if rows == 0 || out.is_empty() {
            return self.push(maps::zero(out));
        }
        // A gap of a few whole rows between the tables needs no copy.
        let is_pitch = |pitch: &usize| batch > 1 && pitch * table.strides[1] == table.strides[0];
        let pitch = (rows..rows + 8).find(is_pitch);
        for run in countable_runs(batch, pitch.unwrap_or(rows)) {
            let [table, ids, out] = [table, ids, out].map(|all| all.part(0, run.start, run.len()));
            let flat = self.compute(I32, &ids.shape, |f| {
                flat_row(f, row_of(f, f.load(&ids), rows), rows, pitch.unwrap_or(rows))
            });
            let table = match pitch {
                Some(pitch) => table.with_layout(table.select(0, 0).narrow(
                    0,
                    0,
                    (run.len() - 1) * pitch + rows,
                )),
                None => self.stacked(&table),
            };
            let out = self.stacked(&out);
            let ids = flat.with_layout(Layout::dense(&[flat.len()]));
            self.gather(table, ids, out);
        }
    }

    /// As [`lookup`](Self::lookup) for a width of 1, which a CPU does in one pass.
    pub fn lookup_elements(&mut self, table: &View, ids: &View) -> View {
        if self.is_gpu || table.is_empty() || ids.shape[1] < MIN_GATHERED_ALONG {
            return self.lookup(table, ids);
        }
        let found = self.temporary(table.dtype, &ids.shape);
        let [table, ids, out] = [table, ids, &found].map(|own| own.with_layout(own.select(2, 0)));
        self.push(Step::GatherAlong(GatherAlong { table, ids, out }));
        found
    }

    /// The elements of a quantised view, as dense floats.
    pub fn decode(&mut self, x: &View, dtype: DType) -> View {
        let (out, width) = (self.temporary(dtype, &x.shape), x.shape[x.rank() - 1]);
        if out.is_empty() {
            return out;
        }
        let shape = [x.len() / width, width];
        let (table, rows) = (self.reshape(x, &shape), out.with_layout(Layout::dense(&shape)));
        for run in countable_runs(shape[0], 1) {
            let [table, out] = [&table, &rows].map(|all| all.part(0, run.start, run.len()));
            let ids = self.compute(I32, &[run.len()], |f| f.index(0));
            self.gather(table, ids, out);
        }
        out
    }

    /// The indices of one axis that a vector of ids names.
    pub fn take(&mut self, x: &View, axis: usize, ids: &View) -> View {
        // All the lines share the ids, where a gather would need one for each element of each.
        if x.dtype.is_float() && !x.is_empty() && x.shape[..axis].iter().any(|&length| length > 1) {
            let ids = self.compute(U32, &[1, ids.len()], |f| row_of(f, f.load(ids), x.shape[axis]));
            return self.resample_axis(x, axis, Taps { ids, weights: None }, x.dtype);
        }
        let (table, mut shape) = (self.around(x, axis), x.shape.clone());
        shape[axis] = ids.len();
        let ids = ids.with_layout(ids.insert_axis(0, table.shape[0]).insert_axis(2, 1));
        self.lookup(&table, &ids).with_layout(Layout::dense(&shape))
    }

    /// The same indices of an axis, from the last to the first.
    pub fn flip(&mut self, x: &View, axis: usize) -> View {
        let ids = self.compute(I32, &[x.shape[axis]], |f| f.index(0).mirrored());
        self.take(x, axis, &ids)
    }
}

//! Writes or adds rows by their ids, in batches.
//!
//! Sorting by id brings the values of each row together, so the last one wins, and a sum has the same order
//! on every run. Atomics would give neither.

use heapwise_backend::DType::{I32, U32};
use heapwise_backend::{Layout, ReduceOp, Scalar, Scatter, SegmentSum, Step, View};

use super::Steps;
use super::lookup::{countable_runs, flat_row, row_of};
use crate::expr::map;

impl Steps {
    /// A copy of a `[batch, rows, width]` table, with `[batch, count, width]` values written over,
    /// or added to, the rows that `[batch, count, 1]` ids name.
    pub fn scatter(&mut self, table: &View, ids: &View, values: &View, adds: bool) -> View {
        let (out, [batch, rows]) = (self.copy(table), [0, 1].map(|axis| table.shape[axis]));
        if out.is_empty() || values.is_empty() {
            return out;
        }
        let count = ids.shape[1];
        let targets = self.compute(U32, &ids.shape, |f| row_of(f, f.load(ids), rows));
        let [targets, order] = self.sort_up_to(&targets, rows as u32);
        if adds && out.dtype.is_float() && batch * rows.max(count) <= SegmentSum::MAX_ROWS {
            let [targets, order] = [(&targets, rows), (&order, count)].map(|(ids, rows)| {
                let flat = self.compute(I32, &ids.shape, |f| {
                    flat_row(f, f.load(ids).cast(Scalar::U32), rows, rows)
                });
                flat.with_layout(Layout::dense(&[flat.len()]))
            });
            let (rows, out) = (self.stacked(values), self.stacked(&out));
            self.push(Step::SegmentSum(SegmentSum { rows, order, targets, out }));
        } else {
            self.scatter_in_order(&out, [&targets, &order], values, adds);
        }
        out
    }

    /// Writes each token of `[batch, tokens, heads, width]` to the row that its slot names, of a cache
    /// whose rows are contiguous.
    pub fn write_slots(&mut self, tokens: &View, slots: &View, cache: &View) {
        let (count, columns) = (slots.len(), tokens.shape[2] * tokens.shape[3]);
        let (rows, ids) = (self.reshape(tokens, &[count, columns]), self.reshape(slots, &[count]));
        let out = self.reshape(cache, &[cache.len() / columns, columns]);
        self.push(Step::Scatter(Scatter { rows, ids, base: 0, out }));
    }

    /// The decomposition of the fused step: running totals within each segment, and a scatter of the last.
    pub fn segment_sum(&mut self, SegmentSum { rows, order, targets, out }: &SegmentSum) {
        let [rows, order, targets, out] = [rows, order, targets, out]
            .map(|own| own.with_layout(own.insert_axis(0, 1)).leading(3));
        let targets = self.convert(&targets, U32);
        self.scatter_in_order(&out, [&targets, &order], &rows, true);
    }

    /// Value `order[i]` goes to row `targets[i]`, a u32, and equal targets are neighbours.
    fn scatter_in_order(
        &mut self,
        out: &View,
        [targets, order]: [&View; 2],
        values: &View,
        adds: bool,
    ) {
        let ([batch, rows], count) = ([0, 1].map(|axis| out.shape[axis]), targets.shape[1]);
        let mut values = self.lookup(values, order);
        if adds {
            let sums =
                self.running_totals((ReduceOp::Sum, out.dtype.into()), &values, Some(targets));
            let old = self.lookup(out, targets);
            values = self.compute(out.dtype, &sums.shape, |f| f.load(&old) + f.load(&sums));
        }
        for run in countable_runs(batch, rows) {
            let [targets, values, out] =
                [targets, &values, out].map(|all| all.part(0, run.start, run.len()));
            let flat = self.temporary(I32, &targets.shape);
            self.push(map(&flat.part(1, 0, count - 1), |f| {
                let [own, next] = [0, 1].map(|start| f.load(&targets.part(1, start, count - 1)));
                flat_row(f, own, rows, rows).unless(own.equals(next), -1)
            }));
            self.push(map(&flat.part(1, count - 1, 1), |f| {
                flat_row(f, f.load(&targets.part(1, count - 1, 1)), rows, rows)
            }));
            let (rows, out) = (self.stacked(&values), self.stacked(&out));
            let ids = flat.with_layout(Layout::dense(&[flat.len()]));
            self.push(Step::Scatter(Scatter { rows, ids, base: 0, out }));
        }
    }
}

//! The steps that move rows by their indices. They touch only a few rows of a table or a cache.

use std::ops::Range;

use heapwise_backend::{CopyRows, Gather, GatherAlong, Scatter, Step, WriteRows};
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, Rules, bytes_of, position_shift, primitive};
use crate::Target;

impl Rules for Gather {
    fn axis_names(&self) -> AxisNames {
        ["rc", "n", "nc"].into_iter().collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        if name == b'r' {
            self.base += run.start;
            self.keep_missing |= run.start > 0;
        } else if name == b'c' && self.table.dtype.is_quantized() {
            // The table grows to whole blocks again.
            let (block, table) = (self.table.dtype.block_len(), &mut self.table.layout);
            let skip = (self.skip + run.start) % block;
            table.offset = table.offset + self.skip - skip;
            table.shape[1] = (skip + run.len()).next_multiple_of(block);
            self.skip = skip;
        }
    }

    fn bytes_moved(&self, _: &Step) -> u64 {
        2 * bytes_of(&[&self.out])
    }

    fn decompose(&self, _: &mut Steps) {
        primitive();
    }
}

impl Rules for GatherAlong {
    fn axis_names(&self) -> AxisNames {
        ["l-", "ln", "ln"].into_iter().collect()
    }

    fn rereads(&self) -> usize {
        1
    }

    fn decompose(&self, steps: &mut Steps) {
        let [table, ids, out] = [&self.table, &self.ids, &self.out].map(|own| own.leading(3));
        let found = steps.lookup(&table, &ids);
        steps.push(maps::convert(&found, &out));
    }
}

impl Rules for Scatter {
    fn axis_names(&self) -> AxisNames {
        ["nc", "n", "rc"].into_iter().collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        if name == b'r' {
            self.base += run.start;
        }
    }

    fn bytes_moved(&self, step: &Step) -> u64 {
        2 * bytes_of(&step.inputs())
    }

    fn decompose(&self, _: &mut Steps) {
        primitive();
    }
}

impl Rules for CopyRows {
    fn axis_names(&self) -> AxisNames {
        ["-c", "n", "n", "-c"].into_iter().collect()
    }

    fn bytes_moved(&self, _: &Step) -> u64 {
        2 * self.out.dtype.bytes(self.ids.len() * self.out.shape[1])
    }

    fn shorten(&self, steps: &mut Steps, _: &Step, _: &Target<'_>) -> bool {
        self.decompose(steps);
        true
    }

    fn decompose(&self, steps: &mut Steps) {
        let Self { table, ids, targets, out } = self.clone();
        let rows = steps.temporary(out.dtype, &[ids.len(), out.shape[1]]);
        let gather = Gather { table, ids, base: 0, keep_missing: true, skip: 0, out: rows.clone() };
        steps.push(Step::Gather(gather));
        steps.push(Step::Scatter(Scatter { rows, ids: targets, base: 0, out }));
    }
}

impl Rules for WriteRows {
    fn axis_names(&self) -> AxisNames {
        ["bthw", "b", "bjhw"].into_iter().collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        self.offset += position_shift(name, run);
    }

    fn bytes_moved(&self, step: &Step) -> u64 {
        2 * bytes_of(&step.inputs())
    }

    fn decompose(&self, _: &mut Steps) {
        primitive();
    }
}

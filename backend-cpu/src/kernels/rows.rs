//! gather, scatter and write_rows: copies of rows whose places are read from memory.
//!
//! Tiling: a task takes some of the rows that are copied.

use heapwise_backend::{Gather, Scatter, WriteRows};

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::Isa;

/// `position` as an index below `len`, if it is one.
pub fn index_in(position: i64, len: usize) -> Option<usize> {
    usize::try_from(position).ok().filter(|&index| index < len)
}

pub fn add_gather<S: Isa>(phases: &mut Phases, isa: S, gather: &Gather) {
    let rows = phases.split(gather.out.shape[0], gather.out.shape[1]);
    phases.push(GatherPhase { isa, gather: gather.clone(), rows });
}

struct GatherPhase<S> {
    isa: S,
    gather: Gather,
    rows: Split,
}

impl<S: Isa> Phase for GatherPhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Gather { table, ids, base, keep_missing, skip, out } = &self.gather;
        let (ids, out) = (slots.row(ids, &[]), slots.matrix(out, &[]));
        let (table, decoded) = (slots.matrix(table, &[]), workspace.take(BLOCK));
        for row in self.rows.piece(task) {
            let found = index_in(ids.integer(row).saturating_sub(*base as i64), table.rows());
            if let Some(found) = found.filter(|_| table.dtype().is_quantized()) {
                for part in blocks(0..table.columns(), BLOCK) {
                    table.row(found).narrow(part.clone()).read(self.isa, decoded);
                    let kept = part.start.max(*skip)..part.end.min(skip + out.columns());
                    let to = out.row(row).narrow(kept.start - skip..kept.end - skip);
                    to.write(self.isa, &decoded[kept.start - part.start..]);
                }
            } else if found.is_some() || !keep_missing {
                out.row(row).assign(found.map(|found| table.row(found)));
            }
        }
    }
}

pub fn add_scatter(phases: &mut Phases, scatter: &Scatter) {
    let rows = phases.split(scatter.rows.shape[0], scatter.rows.shape[1]);
    phases.push(ScatterPhase { scatter: scatter.clone(), rows });
}

struct ScatterPhase {
    scatter: Scatter,
    rows: Split,
}

impl Phase for ScatterPhase {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let Scatter { rows, ids, base, out } = &self.scatter;
        let (from, ids, to) =
            (slots.matrix(rows, &[]), slots.row(ids, &[]), slots.matrix(out, &[]));
        for row in self.rows.piece(task) {
            if let Some(place) = index_in(ids.integer(row) - *base as i64, to.rows()) {
                to.row(place).assign(Some(from.row(row)));
            }
        }
    }
}

pub fn add_write(phases: &mut Phases, write: &WriteRows) {
    let shape = &write.rows.shape;
    let tokens = phases.split(shape[0] * shape[1], shape[2] * shape[3]);
    phases.push(WritePhase { write: write.clone(), tokens });
}

struct WritePhase {
    write: WriteRows,
    /// The tokens of the whole batch.
    tokens: Split,
}

impl Phase for WritePhase {
    fn tasks(&self) -> usize {
        self.tokens.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let WriteRows { rows, start, offset, out } = &self.write;
        let start = slots.row(start, &[]);
        for index in self.tokens.piece(task) {
            let (batch, token) = (index / rows.shape[1], index % rows.shape[1]);
            let position = start.integer(batch) + i64::from(*offset) + token as i64;
            let Some(place) = index_in(position, out.shape[1]) else { continue };
            let (from, to) =
                (slots.matrix(rows, &[batch, token]), slots.matrix(out, &[batch, place]));
            (0..from.rows()).for_each(|head| to.row(head).assign(Some(from.row(head))));
        }
    }
}

//! gather, scatter and write_rows: copies of rows whose places are read from memory.
//!
//! Tiling: a task takes some of the rows that are copied.

use bytemuck::Pod;
use heapwise_backend::{DType, Gather, Scatter, WriteRows};

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Row, Slots};
use crate::simd::Isa;

/// `position` as an index below `len`, if it is one.
pub fn index_in(position: i64, len: usize) -> Option<usize> {
    usize::try_from(position).ok().filter(|&index| index < len)
}

pub fn add_gather<S: Isa>(phases: &mut Phases, isa: S, gather: &Gather) {
    let rows = phases.split(gather.out.shape[0], 2 + gather.out.shape[1]);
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
        if let Some((table, ids)) = self.single_elements(task, slots) {
            let out = out.transposed().row(0).narrow(self.rows.piece(task));
            return match self.gather.out.dtype.size() {
                1 => gather_elements::<u8>(table, ids, out),
                2 => gather_elements::<u16>(table, ids, out),
                4 => gather_elements::<u32>(table, ids, out),
                _ => gather_elements::<u64>(table, ids, out),
            };
        }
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

impl<S> GatherPhase<S> {
    /// The table and a task's ids, if each row is one element and the ids are plain.
    fn single_elements<'a>(&self, task: usize, slots: Slots<'a>) -> Option<(Row<'a>, &'a [u32])> {
        let Gather { table, ids, base, keep_missing, .. } = &self.gather;
        let ids = slots.row(ids, &[]).narrow(self.rows.piece(task));
        // As a `u32`, an id below 0 is past the end of such a table.
        let is_short = table.shape[0] <= i32::MAX as usize;
        (table.shape[1] == 1 && is_short && *base == 0 && !keep_missing && ids.holds(DType::I32))
            .then(|| (slots.matrix(table, &[]).transposed().row(0), ids.as_slice()))
    }
}

fn gather_elements<T: Pod>(table: Row<'_>, ids: &[u32], out: Row<'_>) {
    let mut found = [T::zeroed(); BLOCK];
    for some in blocks(0..ids.len(), BLOCK) {
        table.gather(&ids[some.clone()], &mut found);
        out.narrow(some.clone()).write_bits(&found[..some.len()]);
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

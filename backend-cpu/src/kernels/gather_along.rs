//! gather_along: out[l, i] = table[l, ids[l, i]]
//!
//! Tiling: a task takes some blocks of ids. Meanwhile it prefetches the next line of the table, whose reads the
//! hardware cannot foresee.

use bytemuck::{Pod, cast_slice_mut};
use heapwise_backend::{DType, GatherAlong};

use super::{Phase, Phases, Split, Workspace};
use crate::operand::{Row, Slots};
use crate::simd::{Isa, LINE, prefetch};

/// The ids of a block.
const IDS: usize = 256;
/// A longer line would leave the cache before it is read.
const MAX_PREFETCHED: usize = 1 << 18;

pub fn supports(GatherAlong { ids, out, .. }: &GatherAlong) -> bool {
    matches!(ids.dtype, DType::I32 | DType::I64)
        && ids.has_contiguous_rows()
        && out.has_contiguous_rows()
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &GatherAlong) {
    let ids = Split { items: step.ids.shape[1], size: IDS };
    let blocks = phases.split(step.ids.shape[0] * ids.pieces(), 4 * IDS.min(ids.items));
    phases.push(GatherAlongPhase { isa, step: step.clone(), ids, blocks });
}

struct GatherAlongPhase<S> {
    isa: S,
    step: GatherAlong,
    /// Those of a line.
    ids: Split,
    /// By line and ids.
    blocks: Split,
}

impl<S: Isa> Phase for GatherAlongPhase<S> {
    fn tasks(&self) -> usize {
        self.blocks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let GatherAlong { table, ids, out } = &self.step;
        let [table, ids, out] = [table, ids, out].map(|own| slots.matrix(own, &[]));
        let (size, length) = (table.dtype().size(), table.columns());
        // With fewer ids than cache lines, most of those would go unread.
        let prefetches = table.has_contiguous_rows()
            && length * size <= MAX_PREFETCHED.min(ids.columns() * LINE);
        let (share, mut places) = ((length * size).div_ceil(self.ids.pieces()), [0; IDS]);
        for (some, line) in self.blocks.piece(task).map(|index| self.ids.unravel(index)) {
            let (own, places) = (ids.row(line).narrow(some.clone()), &mut places[..some.len()]);
            if prefetches {
                let next = table
                    .row(line)
                    .raw_bytes()
                    .0
                    .wrapping_add(table.pitch() + some.start / IDS * share);
                (0..share).step_by(LINE).for_each(|at| prefetch(next.wrapping_add(at)));
            }
            match ids.dtype() {
                DType::I32 => self.resolve::<i32>(own, length, places),
                _ => self.resolve::<i64>(own, length, places),
            }
            let table = table.row(line);
            out.row(line).narrow(some).with_bytes(|to| match size {
                1 => table.gather::<u8>(places, to),
                2 => table.gather::<u16>(places, cast_slice_mut(to)),
                4 => table.gather::<u32>(places, cast_slice_mut(to)),
                _ => table.gather::<u64>(places, cast_slice_mut(to)),
            });
        }
    }
}

impl<S: Isa> GatherAlongPhase<S> {
    /// The place that each id names, or `length` if it names none.
    fn resolve<T: Pod + Into<i64>>(&self, ids: Row<'_>, length: usize, places: &mut [u32]) {
        self.isa.vectorize(
            #[inline(always)]
            || {
                for (place, &id) in places.iter_mut().zip(ids.as_slice::<T>()) {
                    let id: i64 = id.into();
                    let from_start = if id < 0 { id + length as i64 } else { id };
                    *place = from_start.cast_unsigned().min(length as u64) as u32;
                }
            },
        );
    }
}

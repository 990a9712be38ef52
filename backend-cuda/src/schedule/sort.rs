//! A merge sort.

use heapwise_backend::{MergePass, Sort};

use super::{Params, Schedule};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The keys that a block holds in shared memory. A merge has smaller tiles, so that more are under way.
const TILE: usize = 4096;
const MERGED_TILE: usize = 2048;
const THREADS: usize = 256;

impl Schedule {
    pub(super) fn sort(&mut self, step: &Sort) {
        for MergePass { size, from, to } in
            step.passes(TILE, |len| self.temporary(step.keys.dtype, &[len]))
        {
            let tile = if size <= TILE { TILE } else { MERGED_TILE };
            let variant = (Variant::new("sort").define("IN_TILES", size <= TILE))
                .define("KEY", to.dtype)
                .define("TILE", tile)
                .define("EACH", tile / THREADS);
            let geometry = Geometry { blocks: [to.len().div_ceil(tile), 1], threads: [THREADS, 1] };
            self.launch(
                variant,
                geometry,
                Params::default().view(&from).view(&to).numbers([to.len(), size]),
            );
        }
    }
}

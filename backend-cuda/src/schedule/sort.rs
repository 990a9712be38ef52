//! A bitonic sort.

use heapwise_backend::{Round, Sort};

use super::{Params, Schedule, thread_for_each};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The keys that a block holds in shared memory.
const TILE: usize = 4096;

impl Schedule {
    pub(super) fn sort(&mut self, step: &Sort) {
        let count = step.keys.len();
        let tiles = Geometry { blocks: [count.div_ceil(TILE), 1], threads: [1024, 1] };
        for round in step.rounds(TILE) {
            let (in_tiles, geometry, size, until) = match round {
                Round::InTiles { first, last } => (1, tiles, first, last),
                Round::Between { size, distance } => {
                    (0, thread_for_each(count / 2), size, distance)
                }
            };
            let variant = Variant::new("sort").define("IN_TILES", in_tiles).define("TILE", TILE);
            let params = Params::default().view(&step.keys);
            self.launch(
                variant,
                geometry,
                params.numbers([count, step.keys.shape[1], size, until]),
            );
        }
    }
}

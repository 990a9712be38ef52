//! The kernel that sorts, and the order of a bitonic network's steps.

use std::ops::RangeInclusive;

use crate::View;

/// No backend's tile is larger, and a sort is not cut below it.
const MAX_TILE: usize = 1 << 13;

/// Fused: sorts each row in place, the least first.
#[derive(Clone, Debug, PartialEq)]
pub struct Sort {
    /// Contiguous i64 `[rows, length]`. The length is a power of two, and at least 2.
    pub keys: View,
    /// The sizes of the bitonic network that this step takes: 2 to the length, unless the sort is cut
    /// into several steps for a watchdog. A backend with no network may sort the whole row in each.
    pub sizes: RangeInclusive<usize>,
}

operands!(Sort, |Sort { keys, .. }, _inputs, outputs| { outputs.push(keys) });

/// Some steps of a bitonic sort. The step of a `size` and a `distance` orders the keys that far
/// apart in each run of twice that: downwards in every second run of `size` keys of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// For each size from `first` to `last` in turn, every distance that stays inside a tile.
    InTiles {
        /// A power of two.
        first: usize,
        /// A power of two.
        last: usize,
    },
    /// One step that reaches between tiles.
    Between {
        /// A power of two.
        size: usize,
        /// A power of two, and at least a tile.
        distance: usize,
    },
}

impl Sort {
    /// The rounds for a device that holds `tile` keys close at hand, a power of two up to 8,192.
    pub fn rounds(&self, tile: usize) -> Vec<Round> {
        let (first, last) = self.sizes.clone().into_inner();
        let in_tiles = Round::InTiles { first, last: tile.min(last) };
        let mut rounds = Vec::from_iter((first == 2).then_some(in_tiles));
        for power in first.max(2 * tile).ilog2()..=last.ilog2() {
            let (size, far) = (1 << power, (tile.ilog2()..power).rev());
            rounds.extend(far.map(|power| Round::Between { size, distance: 1 << power }));
            rounds.push(Round::InTiles { first: size, last: size });
        }
        rounds
    }

    /// About how often a GPU reads and writes the keys.
    pub fn passes(&self) -> usize {
        self.rounds(MAX_TILE / 4).len()
    }

    /// The earlier sizes and the later ones, unless it has only one past the tiles.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let (first, last) = self.sizes.clone().into_inner();
        let least = first.max(MAX_TILE);
        let middle = 1 << least.ilog2().midpoint(last.ilog2());
        let part = |sizes| Self { keys: self.keys.clone(), sizes };
        (least < last).then(|| [part(first..=middle), part(2 * middle..=last)])
    }
}

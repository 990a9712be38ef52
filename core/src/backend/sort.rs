//! The kernel that sorts, and the order of a bitonic network's steps.

use super::View;

/// Fused: sorts each row in place, the least first.
#[derive(Clone, Debug, PartialEq)]
pub struct Sort {
    /// Contiguous i64 `[rows, length]`. The length is a power of two, and at least 2.
    pub keys: View,
}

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
    /// The rounds for a device that holds `tile` keys close at hand, a power of two.
    pub fn rounds(&self, tile: usize) -> Vec<Round> {
        let length = self.keys.shape[1];
        let mut rounds = vec![Round::InTiles { first: 2, last: tile.min(length) }];
        for power in tile.ilog2() + 1..=length.ilog2() {
            let (size, far) = (1 << power, (tile.ilog2()..power).rev());
            rounds.extend(far.map(|power| Round::Between { size, distance: 1 << power }));
            rounds.push(Round::InTiles { first: size, last: size });
        }
        rounds
    }
}

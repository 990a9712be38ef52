//! The step that sorts, and the passes of a GPU's merge sort.

use std::ops::RangeInclusive;

use crate::View;

/// No backend's tile is larger, and a sort is not cut below it.
const MAX_TILE: usize = 1 << 13;

/// Fused: sorts each row in place, the least first.
#[derive(Clone, Debug, PartialEq)]
pub struct Sort {
    /// Contiguous i32 or i64 `[rows, length]`. The length is a power of two, and at least 2.
    pub keys: View,
    /// The sizes of the runs that this step merges: 2 to the length, unless the sort is cut into several
    /// steps for a watchdog. A backend may sort the whole row in each.
    pub sizes: RangeInclusive<usize>,
}

operands!(Sort, |Sort { keys, .. }, _inputs, outputs| { outputs.push(keys) });

/// One pass of a merge sort, which leaves runs of `size` keys in order.
#[derive(Clone, Debug, PartialEq)]
pub struct MergePass {
    /// A power of two. Up to a tile the pass sorts any keys, and past it merges two halves that are in order.
    pub size: usize,
    /// All the keys, along one axis.
    pub from: View,
    /// The same view only if the pass stays inside tiles.
    pub to: View,
}

impl Sort {
    /// The sizes of the passes that reach past tiles of so many keys.
    fn merges(&self, tile: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let (first, last) = self.sizes.clone().into_inner();
        (first.max(2 * tile).ilog2()..last.ilog2() + 1).map(|power| 1 << power)
    }

    /// The passes for a device that holds `tile` keys close at hand, a power of two up to 8,192. Merges
    /// go back and forth between the keys and a dense `scratch` of the same length.
    pub fn passes(&self, tile: usize, scratch: impl FnOnce(usize) -> View) -> Vec<MergePass> {
        let (keys, merges) = (self.keys.with_layout(self.keys.merged()), self.merges(tile));
        let other = if merges.len() > 0 { scratch(keys.len()) } else { keys.clone() };
        let is_odd = merges.len() % 2 == 1;
        let mut turns = [&keys, &other].into_iter().cycle().skip(is_odd.into()).cloned();
        let mut passes = Vec::new();
        let mut at = turns.next().expect("they never end");
        // Where the tiles are in order already, this is a copy that lets the last merge end in place.
        if *self.sizes.start() == 2 || is_odd {
            let size = tile.min(*self.sizes.end());
            passes.push(MergePass { size, from: keys.clone(), to: at.clone() });
        }
        for (size, to) in merges.zip(turns) {
            passes.push(MergePass { size, from: std::mem::replace(&mut at, to.clone()), to });
        }
        passes
    }

    /// About how often a GPU reads and writes the keys.
    pub fn sweeps(&self) -> usize {
        1 + self.merges(MAX_TILE / 4).len()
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

//! The order of the elements of each line, found by sorting keys that end in their index.

use heapwise_backend::{Layout, Scalar, Sort, Step, View};

use super::{Steps, maps};
use crate::expr::{ExprRef, map};
use heapwise_backend::DType::{I32, I64, U32};

/// A run of keys that every backend sorts in one pass.
const TILE: usize = 1024;

/// An `I32` that sorts as a 32-bit value does. NaN is the greatest, and the two zeros are equal.
fn sortable(value: ExprRef<'_>) -> ExprRef<'_> {
    match value.scalar {
        Scalar::F32 => {
            let size = value.abs().bits(Scalar::I32);
            let is_nan = size.greater(i64::from(f32::INFINITY.to_bits()));
            size.unless(value.sign_bit(), -size).unless(is_nan, i64::from(i32::MAX))
        }
        Scalar::U32 => value.cast(Scalar::I32) ^ i64::from(i32::MIN),
        Scalar::I32 | Scalar::I64 => value,
    }
}

impl Steps {
    /// The indices of the first `count` of each of `[lines, length, 1]` in a stable sort, as a
    /// dense i32 `[lines, count, 1]`.
    pub fn rank(&mut self, x: &View, count: usize, descending: bool) -> View {
        let (lines, length) = (x.shape[0], x.shape[1]);
        if x.dtype == I64 {
            // Two stable sorts, of the low words and then the high ones.
            let low = self.convert(x, U32);
            let first = self.rank(&low, length, descending);
            let high = self.compute(I32, &x.shape, |f| f.load(x) >> 32);
            let high = self.lookup(&high, &first);
            let second = self.rank(&high, count, descending);
            return self.lookup(&first, &second);
        }
        let mut keys = self.temporary(I64, &[lines, length.next_power_of_two().max(2), 1]);
        self.push(map(&keys.part(1, 0, length), |f| {
            let key = sortable(f.load(x));
            let key = if descending { key.mirrored() } else { key };
            (key.cast(Scalar::I64) << 32) | f.index(1).cast(Scalar::I64)
        }));
        let padding = keys.part(1, length, keys.shape[1] - length);
        self.push(maps::fill(Scalar::I64.constant(i64::MAX), &padding));

        // When few are wanted, only that many of each tile can be among them.
        let kept = count.next_power_of_two();
        while keys.shape[1] > TILE && 4 * kept <= TILE {
            let tiles = self.sort_runs(&keys, TILE).part(1, 0, kept);
            let shape = [lines, keys.shape[1] / TILE * kept, 1];
            keys = self.copy(&tiles).with_layout(Layout::dense(&shape));
        }
        if keys.shape[1] > 1 {
            self.sort_runs(&keys, keys.shape[1]);
        }
        self.convert(&keys.part(1, 0, count), I32)
    }

    fn sort_runs(&mut self, keys: &View, length: usize) -> View {
        let keys = keys.with_layout(Layout::dense(&[keys.len() / length, length]));
        self.push(Step::Sort(Sort { keys: keys.clone(), sizes: 2..=length }));
        keys
    }
}

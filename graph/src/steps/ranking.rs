//! The order of the elements of each line, found by sorting keys that end in their index and their sign.

use heapwise_backend::{Layout, ReduceOp, Scalar, Sort, Step, View};

use super::{Steps, maps};
use crate::expr::{ExprRef, map};
use heapwise_backend::DType::{self, BF16, F16, I32, I64, U32};

/// A run of keys that every backend sorts in one pass.
const TILE: usize = 1024;

/// With fewer elements in all, or in a line for each that is wanted, a selection costs more than it saves.
const MIN_TO_SELECT: usize = 4 * TILE;
const MIN_TO_SELECT_EACH: usize = 32;

/// An `I32` that rises in the order of a sort of 32-bit values. NaN is the greatest value, and the two
/// zeros are equal.
pub(crate) fn sortable(value: ExprRef<'_>, descending: bool) -> ExprRef<'_> {
    let rising = match value.scalar {
        Scalar::F32 => {
            let size = value.abs().bits(Scalar::I32);
            let is_nan = size.greater(i64::from(f32::INFINITY.to_bits()));
            size.unless(value.sign_bit(), -size).unless(is_nan, i64::from(i32::MAX))
        }
        Scalar::U32 => value.cast(Scalar::I32) ^ i64::from(i32::MIN),
        Scalar::I32 | Scalar::I64 => value,
    };
    if descending { rising.mirrored() } else { rising }
}

/// The value that has this place in the order. A float needs its sign too, since its zeros are equal.
fn unsorted<'a>(
    order: ExprRef<'a>,
    sign: ExprRef<'a>,
    scalar: Scalar,
    descending: bool,
) -> ExprRef<'a> {
    let rising = if descending { order.mirrored() } else { order };
    match scalar {
        Scalar::F32 => (rising.abs() | (sign << 31)).bits(Scalar::F32),
        Scalar::U32 => (rising ^ i64::from(i32::MIN)).cast(Scalar::U32),
        Scalar::I32 | Scalar::I64 => rising,
    }
}

/// How a value and its index make one key.
#[derive(Clone, Copy)]
struct KeyLayout {
    scalar: Scalar,
    descending: bool,
    /// If one word holds both: its low bits, which the value does not need.
    spare: Option<i64>,
}

impl KeyLayout {
    /// For lines of this length, whose integers have so many bits.
    fn new(dtype: DType, bits: u32, length: usize, descending: bool) -> Self {
        let spare = match dtype {
            F16 => 13,
            BF16 => 16,
            _ => u32::BITS - bits.max(1),
        };
        let needed = length.next_power_of_two().ilog2() + u32::from(dtype.is_float());
        let spare = (spare >= needed.max(1)).then_some(spare.into());
        Self { scalar: dtype.into(), descending, spare }
    }

    /// With the greatest key.
    fn dtype(self) -> (DType, i64) {
        if self.spare.is_some() { (I32, i32::MAX.into()) } else { (I64, i64::MAX) }
    }

    fn key<'a>(self, value: ExprRef<'a>, id: ExprRef<'a>) -> ExprRef<'a> {
        let is_float = self.scalar == Scalar::F32;
        let low = if is_float { (id << 1) | value.sign_bit() } else { id };
        let Some(spare) = self.spare else {
            let high = sortable(value, self.descending).cast(Scalar::I64);
            return (high << 32) | low.cast(Scalar::I64);
        };
        let high = sortable(if is_float { value } else { value << spare }, self.descending);
        (high & (-1 << spare)) | low.cast(Scalar::I32)
    }

    fn value(self, key: ExprRef<'_>) -> ExprRef<'_> {
        let high = match self.spare {
            None => (key >> 32).cast(Scalar::I32),
            Some(spare) if self.descending => key | ((1 << spare) - 1),
            Some(spare) => key & (-1 << spare),
        };
        let value = unsorted(high, key.cast(Scalar::I32), self.scalar, self.descending);
        self.spare.filter(|_| self.scalar != Scalar::F32).map_or(value, |spare| value >> spare)
    }

    fn index(self, key: ExprRef<'_>) -> ExprRef<'_> {
        let low = self.spare.map_or(key.cast(Scalar::I32), |spare| key & ((1 << spare) - 1));
        if self.scalar == Scalar::F32 { low >> 1 } else { low }
    }
}

impl Steps {
    /// The indices alone of a [`sort`](Self::sort).
    pub fn rank(&mut self, x: &View, count: usize, descending: bool) -> View {
        let [_, indices] = self.sort(x, count, descending);
        indices
    }

    /// The first `count` of each of `[lines, length, 1]` in a stable sort, and their i32 indices, each as
    /// a dense `[lines, count, 1]`. The compiler prunes what is not used.
    pub fn sort(&mut self, x: &View, count: usize, descending: bool) -> [View; 2] {
        let length = x.shape[1];
        if x.dtype == I64 {
            // Two stable sorts, of the low words and then the high ones.
            let low = self.convert(x, U32);
            let first = self.rank(&low, length, descending);
            let high = self.compute(I32, &x.shape, |f| f.load(x) >> 32);
            let high = self.lookup(&high, &first);
            let second = self.rank(&high, count, descending);
            let order = self.lookup(&first, &second);
            return [self.lookup(x, &order), order];
        }
        let bits = u8::BITS * x.dtype.size() as u32;
        self.sort_by_keys(x, count, KeyLayout::new(x.dtype, bits, length, descending))
    }

    /// The whole rising [`sort`](Self::sort) of u32 that are at most `most`.
    pub(super) fn sort_up_to(&mut self, x: &View, most: u32) -> [View; 2] {
        let (bits, length) = (u32::BITS - most.leading_zeros(), x.shape[1]);
        self.sort_by_keys(x, length, KeyLayout::new(U32, bits, length, false))
    }

    fn sort_by_keys(&mut self, x: &View, count: usize, layout: KeyLayout) -> [View; 2] {
        let ([lines, length], (dtype, last)) = ([x.shape[0], x.shape[1]], layout.dtype());
        let selects =
            x.len() >= MIN_TO_SELECT && (1..=length / MIN_TO_SELECT_EACH).contains(&count);
        let ids = selects.then(|| self.candidates(x, count, layout.descending));
        let x = ids.as_ref().map_or_else(|| x.clone(), |ids| self.lookup(x, ids));
        let length = x.shape[1];
        let mut keys = self.temporary(dtype, &[lines, length.next_power_of_two().max(2), 1]);
        self.push(map(&keys.part(1, 0, length), |f| {
            layout.key(f.load(&x), ids.as_ref().map_or_else(|| f.index(1), |ids| f.load(ids)))
        }));
        let padding = keys.part(1, length, keys.shape[1] - length);
        self.push(maps::fill(Scalar::from(dtype).constant(last), &padding));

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
        let keys = keys.part(1, 0, count);
        let values = self.compute(x.dtype, &keys.shape, |f| layout.value(f.load(&keys)));
        [values, self.compute(I32, &keys.shape, |f| layout.index(f.load(&keys)))]
    }

    /// The u32 indices of a few elements of each line, among which are its first `count` in order.
    ///
    /// One pass finds the best of each run of neighbours. An element outside the `count` best runs has
    /// one before it in each of those, so only they are kept, and what is left after the last run.
    fn candidates(&mut self, x: &View, count: usize, descending: bool) -> View {
        let (lines, length) = (x.shape[0], x.shape[1]);
        let width = (length / count).isqrt().next_power_of_two();
        let (whole, rest) = (x.part(1, 0, length / width * width), length % width);
        let runs = whole.with_layout(whole.split_axis(1, length / width).select(3, 0));
        let best = self.reduce((ReduceOp::Max, Scalar::I32), &runs.shape, &[2], |f| {
            sortable(f.load(&runs), !descending)
        });
        let chosen = self.rank(&best, count, true);

        let ids = self.temporary(U32, &[lines, count * width + rest, 1]);
        let of_runs = ids.part(1, 0, count * width);
        self.push(map(&ids.with_layout(of_runs.split_axis(1, count).select(3, 0)), |f| {
            f.load(&chosen).cast(Scalar::U32) * f.word(width as u32) + f.index(2)
        }));
        self.push(map(&ids.part(1, count * width, rest), |f| {
            f.index(1) + f.word(whole.shape[1] as u32)
        }));
        ids
    }

    fn sort_runs(&mut self, keys: &View, length: usize) -> View {
        let keys = keys.with_layout(Layout::dense(&[keys.len() / length, length]));
        self.push(Step::Sort(Sort { keys: keys.clone(), sizes: 2..=length }));
        keys
    }
}

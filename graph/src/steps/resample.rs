//! New elements along an axis, each made of a few old ones.

use heapwise_backend::{DType, Layout, Resample, Scalar, Step, View};

use super::Steps;
use crate::expr::ExprRef;

/// What each new element is made of, as [`Resample`] takes them. Without a batch axis, they serve all.
pub struct Taps {
    pub ids: View,
    pub weights: Option<View>,
}

impl Taps {
    /// More are taken in chunks, since one thread adds up those of each new element.
    pub const MAX_SUMMED: usize = 128;
}

/// The weights of the old elements around a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spline {
    Linear,
    /// Keys' cubic convolution with `a = -0.75`, as in PyTorch and OpenCV.
    Cubic,
}

impl Spline {
    pub fn taps(self) -> usize {
        if self == Self::Linear { 2 } else { 4 }
    }

    /// How many taps come before the last element that is not past the place.
    pub fn lead(self) -> i64 {
        self.taps() as i64 / 2 - 1
    }

    /// The weight of a tap, if the place is `share` of the way from that element to the next.
    pub fn weight<'a>(self, tap: ExprRef<'a>, share: ExprRef<'a>) -> ExprRef<'a> {
        let distance = (share - (tap.cast(share.scalar) - self.lead())).abs();
        if self == Self::Linear {
            return share.number(1.0) - distance;
        }
        // As factors, they cancel no digits near their zeros.
        let near = (distance * 1.25 - 1.0) * distance - 1.0;
        let far = (distance - 2.0) * (distance - 2.0) * -0.75;
        (distance - 1.0) * far.unless(distance.less(1.0), near)
    }
}

impl Steps {
    /// From `[batch, outer, length, inner]`, a dense `[batch, outer, new, inner]`.
    pub fn resample(&mut self, x: View, Taps { ids, weights }: Taps, dtype: DType) -> View {
        let out = self.temporary(dtype, &[x.shape[0], x.shape[1], ids.shape[2], x.shape[3]]);
        self.push(Step::Resample(Resample { x, ids, weights, out: out.clone() }));
        out
    }

    /// Resamples one axis of any view, by taps of the shape `[taps, new]`.
    pub fn resample_axis(&mut self, x: &View, axis: usize, taps: Taps, dtype: DType) -> View {
        let mut shape = x.shape.clone();
        shape[axis] = taps.ids.shape[1];
        let batched = |view: View| view.with_layout(view.insert_axis(0, 1));
        let taps = Taps { ids: batched(taps.ids), weights: taps.weights.map(batched) };
        let x = batched(self.around(x, axis));
        self.resample(x, taps, dtype).with_layout(Layout::dense(&shape))
    }

    /// Resamples the last two axes, by `[taps, new]` of each whose ids are all inside. It is `None` unless
    /// one pass may be faster than two, as on a CPU with enough planes to share the taps.
    pub fn resample_planes(
        &mut self,
        x: &View,
        taps: impl FnOnce(&mut Self) -> [Taps; 2],
        new: [usize; 2],
    ) -> Option<View> {
        const MIN_PLANES: usize = 8;
        let (planes, &[height, width]) = x.shape.split_last_chunk()?;
        let count: usize = planes.iter().product();
        let is_countable = (height * width).max(new[0] * new[1]) <= i32::MAX as usize;
        if self.is_gpu
            || !x.dtype.is_float()
            || count < MIN_PLANES
            || !is_countable
            || new.contains(&0)
        {
            return None;
        }
        let flat = x.with_layout(x.reshape(&[1, count, height * width, 1])?);
        let [down, across] = taps(self);
        let shape = [down.ids.shape[0], across.ids.shape[0], new[0], new[1]];
        let pair = |down: &View, across: &View| {
            [
                down.with_layout(down.insert_axis(1, 1)).leading(4),
                across.with_layout(across.insert_axis(1, 1)),
            ]
        };
        let ids = self.compute(DType::U32, &shape, |f| {
            let [row, column] =
                pair(&down.ids, &across.ids).map(|own| f.load(&own).cast(Scalar::U32));
            row * f.word(width as u32) + column
        });
        let weights = down.weights.zip(across.weights).map(|(down, across)| {
            self.compute(DType::F32, &shape, |f| {
                let [down, across] = pair(&down, &across).map(|own| f.load(&own));
                down * across
            })
        });
        let joined =
            |own: View| own.with_layout(Layout::dense(&[1, shape[0] * shape[1], new[0] * new[1]]));
        let out =
            self.resample(flat, Taps { ids: joined(ids), weights: weights.map(joined) }, x.dtype);
        Some(out.with_layout(Layout::dense(&[planes, &new].concat())))
    }
}

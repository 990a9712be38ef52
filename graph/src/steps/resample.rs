//! New elements along an axis, each made of a few old ones.

use heapwise_backend::{DType, Layout, Resample, ResamplePlanes, Step, View};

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

    /// Resamples the last two axes, by `[taps, new]` of each as [`ResamplePlanes`] takes them. It is `None`
    /// unless one pass is faster than two, as it is for f32 on a CPU.
    pub fn resample_planes(
        &mut self,
        x: &View,
        taps: impl FnOnce(&mut Self) -> [Taps; 2],
        new: [usize; 2],
    ) -> Option<View> {
        let (planes, &[height, width]) = x.shape.split_last_chunk()?;
        if self.is_gpu || x.dtype != DType::F32 || x.is_empty() || new.contains(&0) {
            return None;
        }
        let count: usize = planes.iter().product();
        let layout = x.reshape(&[count, height, width]).filter(Layout::has_contiguous_rows)?;
        let (out, [down, across]) = (self.temporary(x.dtype, &[count, new[0], new[1]]), taps(self));
        let result = out.with_layout(Layout::dense(&[planes, &new].concat()));
        let (ids, weights) =
            ([down.ids, across.ids], down.weights.zip(across.weights).map(Into::into));
        self.push(Step::ResamplePlanes(ResamplePlanes {
            x: x.with_layout(layout),
            ids,
            weights,
            out,
        }));
        Some(result)
    }
}

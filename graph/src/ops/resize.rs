//! Changes the size of images, one axis at a time.

use heapwise_backend::DType::{self, F32, U32};
use heapwise_backend::{Layout, Scalar, View};

use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef};
use crate::steps::{Spline, Steps, Taps};
use crate::{Dim, Op, Operands, Type, Types, Views};

/// How new pixels come from old ones. None of these smooths an image that shrinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// Pixel `i` is the old pixel `floor(i * old / new)`, as in PyTorch's `nearest`. It takes any dtype.
    Nearest,
    /// Weighs the four nearest pixels, with the outer edges of both images aligned.
    Bilinear,
    /// The same, with the centres of the corner pixels aligned.
    BilinearAlignCorners,
    /// Weighs the sixteen nearest pixels as PyTorch does, with the outer edges aligned. It may overshoot.
    Bicubic,
    /// The same, with the centres of the corner pixels aligned.
    BicubicAlignCorners,
}

impl Interpolation {
    fn spline(self) -> Option<Spline> {
        match self {
            Self::Nearest => None,
            Self::Bilinear | Self::BilinearAlignCorners => Some(Spline::Linear),
            Self::Bicubic | Self::BicubicAlignCorners => Some(Spline::Cubic),
        }
    }

    /// New pixel `i` lies at `(step * i + start) / unit` among the old.
    fn scale(self, old: usize, new: usize) -> Scale {
        let (old, new) = (old as i64, new as i64);
        let [step, start, unit] = match self {
            Self::Nearest => [old, 0, new],
            Self::Bilinear | Self::Bicubic => [2 * old, old - new, 2 * new],
            Self::BilinearAlignCorners | Self::BicubicAlignCorners => {
                [old - 1, 0, (new - 1).max(1)]
            }
        };
        Scale { step, start, unit }
    }

    /// The old pixel that a tap of a new one reads, and its weight. Both indices are `I64`s.
    fn tap<'a>(
        self,
        f: &'a ExprBuilder,
        [tap, index]: [ExprRef<'a>; 2],
        [old, new]: [usize; 2],
    ) -> [ExprRef<'a>; 2] {
        let Scale { step, start, unit } = self.scale(old, new);
        let (mut above, below) = (index * f.long(step) + f.long(start), f.long(unit));
        if self == Self::Bilinear {
            above = above.maximum(0);
        }
        // Division truncates, and a place may be up to half a pixel below 0.
        let whole = (above + below) / below - 1;
        let Some(spline) = self.spline() else { return [whole, f.float(1.0)] };
        let share = (above - whole * below).cast(Scalar::F32) / below.cast(Scalar::F32);
        let id = (whole + tap - spline.lead()).maximum(0).minimum(f.long(old as i64 - 1));
        [id, spline.weight(tap, share)]
    }

    fn resize_axis(
        self,
        steps: &mut Steps,
        x: &View,
        axis: usize,
        new: usize,
        dtype: DType,
    ) -> View {
        match self.taps(steps, x.shape[axis], new) {
            Taps { ids, weights: None } => steps.take(x, axis, &ids.with_layout(ids.select(0, 0))),
            taps => steps.resample_axis(x, axis, taps, dtype),
        }
    }

    /// They are `[taps, new]`.
    fn taps(self, steps: &mut Steps, old: usize, new: usize) -> Taps {
        let shape = [self.spline().map_or(1, Spline::taps), new];
        let mut compute = |dtype: DType, part: usize| {
            steps.compute(dtype, &shape, |f| {
                self.tap(f, [0, 1].map(|axis| f.index(axis).cast(Scalar::I64)), [old, new])[part]
            })
        };
        Taps { ids: compute(U32, 0), weights: self.spline().map(|_| compute(F32, 1)) }
    }

    /// Gives each old pixel along an axis its share of the new ones that read it, which are neighbours.
    fn spread_axis(self, steps: &mut Steps, g: &View, axis: usize, old: usize) -> View {
        let (new, mut shape) = (g.shape[axis], g.shape.clone());
        let Scale { step, start, unit } = self.scale(old, new);
        let (count, lead) = self.spline().map_or((1, 0), |own| (own.taps() as i64, own.lead()));
        let readers =
            if step == 0 { new } else { new.min(((count * unit + step - 1) / step) as usize) };
        let (taps, chunks) = (readers.min(Taps::MAX_SUMMED), readers.div_ceil(Taps::MAX_SUMMED));
        let mut compute = |dtype: DType, part: usize| {
            let table = steps.compute(dtype, &[taps, old, chunks], |f| {
                let [tap, pixel, chunk] = [0, 1, 2].map(|axis| f.index(axis).cast(Scalar::I64));
                let least =
                    ((pixel + (lead + 1 - count)) * f.long(unit) - f.long(start)).maximum(0);
                let step = f.long(step.max(1));
                let reader = (least + step - 1) / step + chunk * f.long(taps as i64) + tap;
                let (mut reads, mut weight) = (f.long(0).less(0), f.float(0.0));
                for own in 0..count {
                    let [id, share] = self.tap(f, [f.long(own), reader], [old, new]);
                    reads = reads | id.equals(pixel);
                    weight = weight + share.unless(!id.equals(pixel), 0.0);
                }
                let end = f.long(new as i64);
                let counts = reads & reader.less(end);
                [reader.unless(!counts, end), weight.unless(!counts, 0.0)][part]
            });
            table.with_layout(Layout::dense(&[taps, old * chunks]))
        };
        let taps = Taps { ids: compute(U32, 0), weights: Some(compute(F32, 1)) };
        let lines = steps.around(g, axis);
        let mut sums = steps.resample_axis(&lines, 1, taps, F32);
        if chunks > 1 {
            sums = steps.sum(&sums.with_layout(sums.split_axis(1, old)), &[2]);
        }
        shape[axis] = old;
        sums.with_layout(Layout::dense(&shape))
    }
}

struct Scale {
    step: i64,
    start: i64,
    unit: i64,
}

/// Changes the last two axes of `x` to those of `shape`, one at a time. `change` gets an axis, its new
/// length, and whether it is the last to change.
fn by_axes(
    steps: &mut Steps,
    x: &View,
    shape: &[usize],
    change: impl Fn(&mut Steps, &View, [usize; 2], bool) -> View,
) -> View {
    // Where the channels are last, they stay so.
    let last = x.rank() - 1;
    let (from, down) =
        if last > 2 && steps.is_channels_last(x) { (1, last - 2) } else { (last, last - 1) };
    let mut image = x.with_layout(x.move_axis(from, last));
    let shape = Layout::dense(shape).move_axis(from, last).shape;
    // The pass along the rows reads single pixels, so it goes where there are fewer rows.
    let across = down + 1;
    let mut axes =
        if shape[down] < image.shape[down] { vec![down, across] } else { vec![across, down] };
    axes.retain(|&axis| image.shape[axis] != shape[axis]);
    for &axis in &axes {
        image = change(steps, &image, [axis, shape[axis]], Some(&axis) == axes.last());
    }
    image.with_layout(image.move_axis(last, from))
}

/// Gives the last two axes a new height and width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resize {
    pub size: [Dim; 2],
    pub interpolation: Interpolation,
}

impl Op for Resize {
    fn name(&self) -> &'static str {
        "resize"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.size.iter_mut().collect()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        if self.interpolation != Interpolation::Nearest {
            check::floats(inputs)?;
        }
        let (mut shape, rows) = (inputs[0].shape.clone(), check::axis(inputs[0].rank(), -2)?);
        for (axis, new) in [(rows + 1, self.size[1]), (rows, self.size[0])] {
            check::indexable(&shape, axis)?;
            require!(shape[axis].get() > 0, "an image needs at least one pixel");
            shape[axis] = new;
            check::indexable(&shape, axis)?;
        }
        check::one(inputs[0].dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (x, last) = (&operands.inputs[0], operands.inputs[0].rank() - 1);
        let new = self.size.map(Dim::get);
        let taps = |steps: &mut Steps| {
            [0, 1].map(|axis| self.interpolation.taps(steps, x.shape[last - 1 + axis], new[axis]))
        };
        // An axis that keeps its length must keep its infinities, which a weight of 0 would turn to NaN.
        if x.shape[last - 1] != new[0]
            && x.shape[last] != new[1]
            && let Some(planes) = steps.resample_planes(x, taps, new)
        {
            return [planes].into();
        }
        let resized = by_axes(steps, x, &operands.shape(), |steps, image, [axis, new], is_last| {
            let dtype = if is_last { operands.dtype() } else { F32 };
            self.interpolation.resize_axis(steps, image, axis, new, dtype)
        });
        [resized].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (shape, interpolation) = (b.inputs[0].shape(), self.interpolation);
        let size = [2, 1].map(|back| shape[shape.len() - back].into());
        b.give(0, || b.cotangent().then(ResizeGradient(Self { size, interpolation })));
        Ok(())
    }
}

/// From the cotangent of a [`Resize`], the f32 gradient of its image, which has this size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ResizeGradient(Resize);

impl Op for ResizeGradient {
    fn name(&self) -> &'static str {
        "resize_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(F32, &self.0.check(inputs)?[0].shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let sums =
            by_axes(steps, &operands.inputs[0], &operands.shape(), |steps, g, [axis, old], _| {
                self.0.interpolation.spread_axis(steps, g, axis, old)
            });
        [steps.convert(&sums, F32)].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let shape = b.inputs[0].shape();
        let size = [2, 1].map(|back| shape[shape.len() - back].into());
        b.give(0, || b.cotangent().then(Resize { size, ..self.0 }));
        Ok(())
    }
}

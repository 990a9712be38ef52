//! Changes the size of images, one axis at a time.

use heapwise_backend::DType::{self, F32, U32};
use heapwise_backend::{Layout, Scalar, View};

use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef};
use crate::steps::{Spline, Steps, Taps};
use crate::{Dim, Op, OpRef, Operands, Type, Types, Views};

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

    /// Where the index along axis 1 lies among the old: the last one not past it, and the share of
    /// the way to the next.
    fn place(self, f: &ExprBuilder, old: usize, new: usize) -> (ExprRef<'_>, ExprRef<'_>) {
        let (index, old, new) =
            (f.index(1).cast(Scalar::I64), f.long(old as i64), f.long(new as i64));
        let [above, below] = match self {
            Self::Nearest => [index * old, new],
            Self::Bilinear => [((index * 2 + 1) * old - new).maximum(0), new * 2],
            Self::Bicubic => [(index * 2 + 1) * old - new, new * 2],
            Self::BilinearAlignCorners | Self::BicubicAlignCorners => {
                [index * (old - 1), (new - 1).maximum(1)]
            }
        };
        // Division truncates, and a place may be up to half a pixel below 0.
        let whole = (above + below) / below - 1;
        (whole, (above - whole * below).cast(Scalar::F32) / below.cast(Scalar::F32))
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
        let Some(spline) = self.spline() else {
            let ids = steps.compute(U32, &[1, new], |f| self.place(f, old, new).0);
            return Taps { ids, weights: None };
        };
        let ids = steps.compute(U32, &[spline.taps(), new], |f| {
            let id = self.place(f, old, new).0 + f.index(0).cast(Scalar::I64) - spline.lead();
            id.maximum(0).minimum(f.long(old as i64 - 1))
        });
        let weights = steps
            .compute(F32, &ids.shape, |f| spline.weight(f.index(0), self.place(f, old, new).1));
        Taps { ids, weights: Some(weights) }
    }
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
        let ids = |steps: &mut Steps| {
            [0, 1].map(|axis| {
                let ids = self.interpolation.taps(steps, x.shape[last - 1 + axis], new[axis]).ids;
                ids.with_layout(ids.select(0, 0))
            })
        };
        if self.interpolation == Interpolation::Nearest
            && x.shape[last] != new[1]
            && let Some(planes) = steps.take_from_planes(x, ids, new)
        {
            return [planes].into();
        }
        // Where the channels are last, they stay so.
        let (from, down) =
            if last > 2 && steps.is_channels_last(x) { (1, last - 2) } else { (last, last - 1) };
        let mut image = x.with_layout(x.move_axis(from, last));
        let shape = Layout::dense(&operands.shape()).move_axis(from, last).shape;
        // The pass along the rows reads single pixels, so it goes where there are fewer rows.
        let across = down + 1;
        let mut axes =
            if shape[down] < image.shape[down] { vec![down, across] } else { vec![across, down] };
        axes.retain(|&axis| image.shape[axis] != shape[axis]);
        for &axis in &axes {
            let dtype = if Some(&axis) == axes.last() { operands.dtype() } else { F32 };
            image = self.interpolation.resize_axis(steps, &image, axis, shape[axis], dtype);
        }
        [image.with_layout(image.move_axis(last, from))].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (mut g, mut shape, old) =
            (b.cotangent().f32(), b.results[0].shape(), b.inputs[0].shape());
        for axis in (shape.len() - 2..shape.len()).rev() {
            let (old, new) = (old[axis], shape[axis]);
            if old == new {
                continue;
            }
            let op = ResizeTaps { interpolation: self.interpolation, old, new };
            let taps = b.builder().apply(OpRef::new(op), &[], &[])?;
            let [outer, inner] =
                [&shape[..axis], &shape[axis + 1..]].map(|own| own.iter().product());
            let lines = g.reshape(&[outer, 1, new, inner]);
            let shares = taps[1..].iter().fold(lines, |lines, weights| lines * weights.leading(3));
            let count = taps[0].elements();
            shape[axis] = old;
            g = shares
                .reshape(&[outer, count, inner])
                .sum_by_ids(1, taps[0].reshape(&[count]), old)
                .reshape(&shape);
        }
        b.give(0, || g);
        Ok(())
    }
}

/// The ids of the pixels that a [`Resize`] reads along one axis, and their weights if it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ResizeTaps {
    interpolation: Interpolation,
    old: usize,
    new: usize,
}

impl Op for ResizeTaps {
    fn name(&self) -> &'static str {
        "resize_taps"
    }

    fn check(&self, _: &[&Type]) -> Checked<Types> {
        let spline = self.interpolation.spline();
        let shape = [spline.map_or(1, Spline::taps), self.new];
        Ok([U32]
            .into_iter()
            .chain(spline.map(|_| F32))
            .map(|dtype| Type::fixed(dtype, &shape))
            .collect())
    }

    fn lower(&self, steps: &mut Steps, _: &Operands<'_>) -> Views {
        let Taps { ids, weights } = self.interpolation.taps(steps, self.old, self.new);
        [ids].into_iter().chain(weights).collect()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}

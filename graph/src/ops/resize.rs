//! Changes the size of images, one axis at a time.

use heapwise_backend::DType::{F32, I32};
use heapwise_backend::{Scalar, View};

use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef};
use crate::steps::Steps;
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
}

impl Interpolation {
    /// Where a new index lies among the old, as an exact fraction.
    fn place(self, f: &ExprBuilder, old: usize, new: usize) -> [ExprRef<'_>; 2] {
        let (index, old, new) =
            (f.index(0).cast(Scalar::I64), f.long(old as i64), f.long(new as i64));
        match self {
            Self::Nearest => [index * old, new],
            Self::Bilinear => [((index * 2 + 1) * old - new).maximum(0), new * 2],
            Self::BilinearAlignCorners => [index * (old - 1), (new - 1).maximum(1)],
        }
    }

    fn resize_axis(self, steps: &mut Steps, x: &View, axis: usize, new: usize) -> View {
        let old = x.shape[axis];
        let mut neighbour = |step: u32| {
            let ids = steps.compute(I32, &[new], |f| {
                let [above, below] = self.place(f, old, new);
                ((above / below).cast(Scalar::U32) + f.word(step)).minimum(f.word(old as u32 - 1))
            });
            steps.take(x, axis, &ids)
        };
        let before = neighbour(0);
        if self == Self::Nearest {
            return before;
        }
        let after = neighbour(1);
        let shares = steps.compute(F32, &[new], |f| {
            let [above, below] = self.place(f, old, new);
            (above - above / below * below).cast(Scalar::F32) / below.cast(Scalar::F32)
        });
        steps.compute(F32, &before.shape, |f| {
            let share = f.load(&shares.leading(x.rank() - axis));
            f.load(&before) * (share.number(1) - share) + f.load(&after) * share
        })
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
        let (mut image, shape) = (operands.inputs[0].clone(), operands.shape());
        for axis in [shape.len() - 1, shape.len() - 2] {
            if image.shape[axis] != shape[axis] {
                image = self.interpolation.resize_axis(steps, &image, axis, shape[axis]);
            }
        }
        [steps.convert(&image, operands.dtype())].into()
    }
}

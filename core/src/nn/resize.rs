//! Changes the size of images, one axis at a time.

use heapwise_backend::{Scalar, View};

use crate::DType::{F32, I32};
use crate::graph::{Formula, Graph, Term};
use crate::runtime::{Call, Takes};
use crate::{Result, Tensor};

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
    fn place(self, f: &Formula, old: usize, new: usize) -> [Term<'_>; 2] {
        let (index, old, new) =
            (f.index(0).cast(Scalar::I64), f.long(old as i64), f.long(new as i64));
        match self {
            Self::Nearest => [index * old, new],
            Self::Bilinear => [((index * 2 + 1) * old - new).maximum(0), new * 2],
            Self::BilinearAlignCorners => [index * (old - 1), (new - 1).maximum(1)],
        }
    }

    fn resize_axis(self, graph: &mut Graph, x: &View, axis: usize, new: usize) -> View {
        let old = x.shape[axis];
        let mut neighbour = |step: u32| {
            let ids = graph.compute(I32, &[new], |f| {
                let [above, below] = self.place(f, old, new);
                ((above / below).cast(Scalar::U32) + f.word(step)).minimum(f.word(old as u32 - 1))
            });
            graph.take(x, axis, &ids)
        };
        let before = neighbour(0);
        if self == Self::Nearest {
            return before;
        }
        let after = neighbour(1);
        let shares = graph.compute(F32, &[new], |f| {
            let [above, below] = self.place(f, old, new);
            (above - above / below * below).cast(Scalar::F32) / below.cast(Scalar::F32)
        });
        graph.compute(F32, &before.shape, |f| {
            let share = f.load(&shares.leading(x.rank() - axis));
            f.load(&before) * (share.number(1) - share) + f.load(&after) * share
        })
    }
}

/// Gives the last two axes a new `[height, width]`.
#[doc(alias = "interpolate", alias = "upsample")]
pub fn resize(x: &Tensor, size: [usize; 2], interpolation: Interpolation) -> Result<Tensor> {
    Call::run("resize", [x], |call, [mut image]| {
        if interpolation != Interpolation::Nearest {
            call.require_dtype(Takes::Floats, x.dtype())?;
        }
        let rows = call.axis(x.rank(), -2)?;
        for (axis, new) in [(rows + 1, size[1]), (rows, size[0])] {
            let mut shape = image.shape.clone();
            call.require_indexable(&shape, axis)?;
            call.require(shape[axis] > 0, "an image needs at least one pixel")?;
            if std::mem::replace(&mut shape[axis], new) != new {
                call.require_indexable(&shape, axis)?;
                image = interpolation.resize_axis(&mut call.graph, &image, axis, new);
            }
        }
        Ok(call.graph.convert(&image, x.dtype()))
    })
}

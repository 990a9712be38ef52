//! Pools whose windows follow from the size of their result.

use heapwise_backend::DType::{F32, U32};
use heapwise_backend::{Dims, Layout, Scalar, View};

use super::pool_gradient::{Cover, pool_gradient};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef};
use crate::steps::{Steps, Taps};
use crate::{Dim, Op, Operands, Type, Types, Views};

/// Gives the last axes new lengths. Along each, element `i` is the greatest or the mean of those from
/// `floor(i * old / new)` to before `ceil((i + 1) * old / new)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AdaptivePool {
    pub is_max: bool,
    pub size: Vec<Dim>,
}

/// The first index and the length of the window of each index along axis 1.
fn window(f: &ExprBuilder, old: usize, new: usize) -> (ExprRef<'_>, ExprRef<'_>) {
    let (index, old, new) = (f.index(1).cast(Scalar::I64), f.long(old as i64), f.long(new as i64));
    let (start, end) = (index * old / new, ((index + 1) * old + new - 1) / new);
    (start.cast(Scalar::U32), (end - start).cast(Scalar::U32))
}

impl AdaptivePool {
    /// Pools the axes whose windows are all alike, in one reduction.
    fn pool_evenly(&self, steps: &mut Steps, x: &View, shape: &[usize]) -> View {
        let first = x.rank() - self.size.len();
        let (mut pooled, mut split) = (x.shape.clone(), Dims::new());
        split.push(shape[..first].iter().product());
        for (length, &new) in pooled.iter_mut().zip(shape).skip(first) {
            let size = if length.is_multiple_of(new) { *length / new } else { 1 };
            *length /= size;
            split.extend([*length, size]);
        }
        if pooled == x.shape {
            return x.clone();
        }
        let (windows, axes) = (steps.reshape(x, &split), [2, 4, 6]);
        steps
            .pool(&windows, &axes[..self.size.len()], self.is_max)
            .with_layout(Layout::dense(&pooled))
    }

    fn pool_axis(&self, steps: &mut Steps, x: &View, axis: usize, new: usize) -> View {
        let (old, mut shape) = (x.shape[axis], x.shape.clone());
        let longest = old.div_ceil(new) + 1;
        let (taps, chunks) = (longest.min(Taps::MAX_SUMMED), longest.div_ceil(Taps::MAX_SUMMED));
        // A window that is short of the longest repeats its last element, or reads nothing.
        let ids = steps.compute(U32, &[taps, new, chunks], |f| {
            let ((start, length), tap) =
                (window(f, old, new), f.index(2) * f.word(taps as u32) + f.index(0));
            let spare = if self.is_max { start + length - 1 } else { f.word(old as u32) };
            spare.unless(tap.less(length), start + tap)
        });
        let weights = (!self.is_max).then(|| {
            steps.compute(F32, &ids.shape, |f| window(f, old, new).1.cast(Scalar::F32).reciprocal())
        });
        let flat = |view: View| view.with_layout(Layout::dense(&[taps, new * chunks]));
        let (lines, taps) =
            (steps.around(x, axis), Taps { ids: flat(ids), weights: weights.map(flat) });
        let mut pooled = steps.resample_axis(&lines, 1, taps, F32);
        if chunks > 1 {
            let parts = pooled.with_layout(pooled.split_axis(1, new));
            pooled =
                if self.is_max { steps.pool(&parts, &[2], true) } else { steps.sum(&parts, &[2]) };
        }
        shape[axis] = new;
        pooled.with_layout(Layout::dense(&shape))
    }
}

impl Op for AdaptivePool {
    fn name(&self) -> &'static str {
        if self.is_max { "adaptive_max_pool" } else { "adaptive_avg_pool" }
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.size.iter_mut().collect()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::floats(inputs)?;
        let (mut shape, count) = (inputs[0].shape.clone(), self.size.len());
        let most = shape.len().min(3);
        require!((1..=most).contains(&count), "`size` must have 1 to {most} lengths, not {count}");
        for (axis, &new) in (shape.len() - count..).zip(&self.size) {
            check::indexable(&shape, axis)?;
            require!(shape[axis].get() > 0, "an axis that is pooled needs at least one element");
            check::countable("the sum of the two lengths", shape[axis] + new + new)?;
            shape[axis] = new;
            check::indexable(&shape, axis)?;
        }
        check::one(inputs[0].dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let shape = operands.shape();
        if shape.contains(&0) {
            return [operands.output(steps)].into();
        }
        let mut x = self.pool_evenly(steps, &operands.inputs[0], &shape);
        for (axis, &new) in shape.iter().enumerate() {
            if x.shape[axis] != new {
                x = self.pool_axis(steps, &x, axis, new);
            }
        }
        [steps.convert(&x, operands.dtype())].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (x, shape) = (b.inputs[0], b.inputs[0].shape());
        let lengths = shape[shape.len() - self.size.len()..].iter().zip(&self.size);
        let covers =
            Vec::from_iter(lengths.map(|(&old, new)| Cover::adaptive(b.builder(), old, new.get())));
        b.give(0, || pool_gradient(x, b.cotangent(), &covers, self.is_max));
        Ok(())
    }
}

//! Reads and writes by strides of the caller's choice.

use heapwise_backend::{DType, Layout};

use super::views::lower;
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

fn check_inside(layout: &Layout, x: &Type) -> Checked {
    check::shape(&layout.shape)?;
    let last = layout.axes().try_fold(layout.offset, |last, (length, stride)| {
        length.checked_sub(1)?.checked_mul(stride)?.checked_add(last)
    });
    require!(
        last.is_some_and(|last| last < x.elements()),
        "the shape {:?} with strides {:?} from {} must lie inside the tensor",
        layout.shape,
        layout.strides,
        layout.offset
    );
    Ok(())
}

/// False only if no two indices meet.
fn may_overlap(layout: &Layout) -> bool {
    let mut axes = Vec::from_iter(layout.axes().filter(|&(length, _)| length > 1));
    axes.sort_by_key(|&(_, stride)| stride);
    let mut span = 1;
    axes.into_iter().any(|(length, stride)| {
        let inner = span;
        span += (length - 1) * stride;
        stride < inner
    })
}

/// Any view of the operand's elements, counted in row-major order. Neither is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AsStrided(pub Layout);

impl Op for AsStrided {
    fn name(&self) -> &'static str {
        "as_strided"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check_inside(&self.0, inputs[0])?;
        Ok([Type::fixed(inputs[0].dtype, &self.0.shape)].into())
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        operand.compose(&self.0)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        lower(self, steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let x = b.inputs[0];
        let mut distinct = self.0.clone();
        for (length, _) in
            distinct.shape.iter_mut().zip(&self.0.strides).filter(|(_, stride)| **stride == 0)
        {
            *length = 1;
        }
        let sums = b.cotangent().sum_to(&distinct.shape);
        b.give(0, || {
            sums.then(StridedSum { layout: distinct, len: x.elements() }).reshape(&x.shape())
        });
        Ok(())
    }
}

/// A vector in which each element is the sum of those that a layout puts there: the transpose of
/// [`AsStrided`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct StridedSum {
    layout: Layout,
    len: usize,
}

impl Op for StridedSum {
    fn name(&self) -> &'static str {
        "strided_sum"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        if may_overlap(&self.layout) {
            check::sortable(&[self.layout.len().into()], 0)?;
            check::indexable(&[self.len.into()], 0)?;
        }
        check::one(inputs[0].dtype, &[self.len.into()])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x], out) = (operands.first(), operands.output(steps));
        if may_overlap(&self.layout) || x.len() < self.len {
            steps.push(maps::zero(&out));
        }
        if !may_overlap(&self.layout) {
            steps.push(maps::convert(x, &out.with_layout(self.layout.clone())));
            return [out].into();
        }
        let ids = steps.compute(DType::U32, &x.shape, |f| f.count(&self.layout));
        let [out, ids, x] = [&out, &ids, x].map(|own| steps.reshape(own, &[1, own.len(), 1]));
        operands.reshaped(&steps.scatter(&out, &ids, &x, true))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent().then(AsStrided(self.layout.clone())));
        Ok(())
    }
}

/// The first operand, with the second written where [`AsStrided`] would read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AssignStrided(pub Layout);

impl Op for AssignStrided {
    fn name(&self) -> &'static str {
        "assign_strided"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (x, values) = (inputs[0], inputs[1]);
        check::same_dtype(x.dtype, values.dtype)?;
        check_inside(&self.0, x)?;
        require!(
            !may_overlap(&self.0),
            "each of the strides {:?} must step over all that the smaller ones reach, so that no \
             element is written twice",
            self.0.strides
        );
        check::one(x.dtype, &x.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x, values] = operands.first();
        let whole = if x.is_contiguous() { steps.update(x) } else { steps.copy(x) };
        let place = Layout { offset: whole.offset + self.0.offset, ..self.0.clone() };
        steps.push(maps::convert(values, &whole.with_layout(place)));
        [whole].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let g = b.cotangent();
        b.give(1, || g.then(AsStrided(self.0.clone())));
        b.give(0, || g.with(self.clone(), &[b.builder().zeros(g.dtype(), &self.0.shape)]));
        Ok(())
    }
}

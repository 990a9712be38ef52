//! Stable sorts along an axis.

use heapwise_backend::DType;

use super::Scatter;
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Type, Types, Views};

/// What a [`Sort`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sorted {
    Values,
    Indices,
    Both,
}

/// The first `count` elements in order along an axis, or their i64 indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub axis: usize,
    pub descending: bool,
    pub count: Dim,
    pub gives: Sorted,
}

impl Sort {
    fn chosen<T, C: FromIterator<T>>(&self, [values, indices]: [T; 2]) -> C {
        let values = (self.gives != Sorted::Indices).then_some(values);
        values.into_iter().chain((self.gives != Sorted::Values).then_some(indices)).collect()
    }
}

impl Op for Sort {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.count]
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (mut shape, count) = (inputs[0].shape.clone(), self.count.get());
        check::sortable(&shape, self.axis)?;
        let length = std::mem::replace(&mut shape[self.axis], self.count).get();
        require!(count <= length, "`k` is {count}, and the axis has {length}");
        Ok(self.chosen([inputs[0].dtype, DType::I64].map(|dtype| Type::new(dtype, &shape))))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        // The compiler prunes the part that is not given.
        self.chosen(steps.along(operands.first(), self.axis, |steps, [lines]| {
            let [values, order] = steps.sort(&lines, self.count.get(), self.descending);
            [values, steps.convert(&order, DType::I64)]
        }))
    }

    fn with_residuals(&self, _: &[Type]) -> Option<Box<dyn Op>> {
        (self.gives == Sorted::Values).then(|| Box::new(Self { gives: Sorted::Both, ..*self }) as _)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (x, scatter) = (b.inputs[0], Scatter { axis: self.axis, adds: false });
        b.give(0, || x.zeros_like().with(scatter, &[b.results[1], b.cotangent()]));
        Ok(())
    }
}

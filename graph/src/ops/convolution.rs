//! Convolutions.

use heapwise_backend::{self as backend, Constant, DType, Layout, Step};

use super::Window;
use crate::check::{self, Checked};
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

/// Correlates `[batch, inputs, ..]` with `[outputs, inputs / groups, ..]`, and adds a third operand to
/// each channel if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution<const N: usize> {
    pub window: Window<N>,
    pub groups: usize,
}

impl<const N: usize> Op for Convolution<N> {
    fn name(&self) -> &'static str {
        ["conv1d", "conv2d"][N - 1]
    }

    fn check(&self, operands: &[&Type]) -> Checked<Types> {
        let (x, weight, groups) = (operands[0], operands[1], self.groups);
        check::floats(operands)?;
        require!(weight.rank() == N + 2, "`weight` must have {} axes", N + 2);
        let filters = weight.lengths();
        let shape = self.window.result_shape(x, &filters[2..], weight.shape[0])?;
        let (inputs, outputs, width) = (x.shape[1].get(), filters[0], filters[1]);
        require!(
            (1..=inputs.max(1)).contains(&groups)
                && width.checked_mul(groups) == Some(inputs)
                && outputs.is_multiple_of(groups),
            "with {groups} groups, that number must divide the {outputs} outputs, and times the \
             weight's {width} inputs it must give the {inputs} channels of `x`"
        );
        check::countable("the size of one filter", filters[1..].iter().product::<usize>())?;
        operands[2..].iter().try_for_each(|bias| check::vector("bias", bias, weight.shape[0]))?;
        check::one(x.dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, weight], bias, shape) =
            (operands.first(), operands.inputs.get(2), operands.shape());
        let windows = self.window.slide(steps, x, &weight.shape[2..], Constant(0).into());
        // With a bias to come, the sums stay in f32, so that the result is rounded once.
        let dtype = if bias.is_some() { DType::F32 } else { x.dtype };
        let sums =
            steps.temporary(dtype, &[shape[0], shape[1], windows.shape[2], windows.shape[3]]);
        if weight.is_empty() || windows.is_empty() {
            steps.push(maps::zero(&sums));
        } else {
            let weight = steps.reshape(weight, &[shape[1], weight.len() / shape[1]]);
            let (groups, out) = (self.groups, sums.clone());
            steps.push(Step::Convolution(backend::Convolution { windows, weight, groups, out }));
        }
        let sums = sums.with_layout(Layout::dense(&shape));
        [match bias.map(|bias| bias.leading(N + 1)) {
            Some(bias) => steps.compute(x.dtype, &shape, |f| f.load(&sums) + f.load(&bias)),
            None => sums,
        }]
        .into()
    }
}

//! Convolutions.

use heapwise_backend::{Constant, DType, Slide, View};

use super::{TransposedConvolution, Window};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::map;
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

/// Correlates `[batch, inputs, ..]` with `[outputs, inputs / groups, ..]`, and adds a third operand to
/// each channel if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution<const N: usize> {
    pub window: Window<N>,
    pub groups: usize,
}

impl<const N: usize> Convolution<N> {
    /// The sums of filters of some size, which are the rows of `weight`. No operand is empty.
    pub(super) fn correlate(
        &self,
        steps: &mut Steps,
        [x, weight]: [&View; 2],
        size: &[usize],
        dtype: DType,
    ) -> View {
        let convolve = |steps: &mut Steps, images: &View| {
            steps.convolve(self.window.over(images, size), weight, self.groups, dtype)
        };
        if N < 3 {
            let out = convolve(steps, x);
            return if N == 1 { out.with_layout(out.select(2, 0)) } else { out };
        }
        // Each place along the depth is an image, whose channels are the planes under the window.
        let stacks =
            steps.unfold(x, &[self.window.along(0, size), Slide::NONE, Slide::NONE], Constant(0));
        let stacks = stacks.with_layout(stacks.permute(&[0, 2, 1, 5, 3, 4]));
        let [batch, places, channels, depth, height, width] =
            std::array::from_fn(|axis| stacks.shape[axis]);
        let images = steps.reshape(&stacks, &[batch * places, channels * depth, height, width]);
        let out = convolve(steps, &images);
        out.with_layout(out.split_axis(0, batch).transpose(1, 2))
    }
}

/// Gives the third operand, if there is one, the sum of the cotangent of each channel.
pub(super) fn give_bias(b: &Backward<'_, '_>) {
    b.give(2, || b.cotangent().around(1).f32().sum(&[0, 2]).reshape(&b.inputs[2].shape()));
}

/// With a bias to come, sums stay in f32, so that the result is rounded once.
pub(super) fn sum_dtype(operands: &Operands<'_>) -> DType {
    if operands.inputs.len() > 2 { DType::F32 } else { operands.dtype() }
}

/// Adds the third operand to each channel, if there is one.
pub(super) fn add_bias(steps: &mut Steps, operands: &Operands<'_>, sums: View) -> Views {
    let Some(bias) = operands.inputs.get(2) else { return [sums].into() };
    let bias = bias.leading(sums.rank() - 1);
    let out = steps.temporary_like(std::slice::from_ref(&sums), operands.dtype(), &sums.shape);
    steps.push(map(&out, |f| f.load(&sums) + f.load(&bias)));
    [out].into()
}

impl<const N: usize> Op for Convolution<N> {
    fn name(&self) -> &'static str {
        ["conv1d", "conv2d", "conv3d"][N - 1]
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
        let ([x, weight], shape, dtype) = (operands.first(), operands.shape(), sum_dtype(operands));
        let sums = if weight.is_empty() || x.is_empty() {
            let sums = steps.temporary(dtype, &shape);
            steps.push(maps::zero(&sums));
            sums
        } else {
            let filters = steps.reshape(weight, &[shape[1], weight.len() / shape[1]]);
            self.correlate(steps, [x, &filters], &weight.shape[2..], dtype)
        };
        add_bias(steps, operands, sums)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([x, weight], g, Self { window, groups }) = (b.first(), b.cotangent(), *self);
        give_bias(b);
        if x.elements() == 0 || weight.elements() == 0 {
            return Ok(());
        }
        let (shape, filters) = (x.shape(), weight.shape());
        b.give(0, || {
            // The last inputs that no window reaches.
            let output_padding = std::array::from_fn(|axis| {
                let reach = (filters[axis + 2] - 1) * window.dilation[axis] + 1;
                (shape[axis + 2] + 2 * window.padding[axis] - reach) % window.stride[axis]
            });
            g.with(TransposedConvolution { window, output_padding, groups }, &[weight])
        });
        b.give(1, || self.filter_gradient([x, g], &filters));
        Ok(())
    }
}

//! Convolutions.

use heapwise_backend::{self as backend, Constant, DType, Dims, Layout, Slide, Step, View};

use super::{AsStrided, Pad, Padding, TransposedConvolution, Window};
use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked};
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

/// About the most elements that the gradient of the filters unfolds at a time, and the most times.
const UNFOLDED_ELEMENTS: usize = 1 << 24;
const MAX_PIECES: usize = 64;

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
            let (windows, weight) = (self.window.over(images, size), weight.clone());
            let out = steps.temporary(dtype, &windows.result_shape(weight.shape[0]));
            let groups = self.groups;
            let step =
                backend::Convolution { windows, weight, groups, epilogue: None, out: out.clone() };
            steps.push(Step::Convolution(step));
            out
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

impl<const N: usize> Convolution<N> {
    /// The gradient of filters of this shape, from the images and the cotangent of the sums, as a
    /// matmul with their im2col. The two swap places for a transposed convolution.
    pub(super) fn filter_gradient<'a>(
        &self,
        [images, g]: [Var<'a>; 2],
        filters: &[usize],
    ) -> Var<'a> {
        let (mut padded, sums, groups) = (images.shape(), g.shape(), self.groups);
        let Window { stride, padding, dilation } = self.window;
        let margins = padding.map(|own| [own.into(); 2]).into();
        let images = images.builder.one(
            Pad { padding: Padding::Constant, margins },
            &[images],
            &[Constant(0).into()],
        );
        padded[2..].iter_mut().zip(padding).for_each(|(length, padding)| *length += 2 * padding);

        // The patches are [channels, taps.., batch, places..].
        let dense = Layout::dense(&padded);
        let along = |counts: &[usize], gaps: [usize; N]| {
            Vec::from_iter((0..N).map(|axis| {
                (
                    counts[axis],
                    dense.stepped(axis + 2, 0, counts[axis], gaps[axis]).strides[axis + 2],
                )
            }))
        };
        let [batch, channels] = [0, 1].map(|axis| vec![(padded[axis], dense.strides[axis])]);
        let axes =
            [channels, along(&filters[2..], dilation), batch, along(&sums[2..], stride)].concat();
        let (shape, strides) = axes.into_iter().unzip();
        let patches = images.then(AsStrided(Layout { shape, strides, offset: 0 }));
        let g = g.permute(&Dims::from_iter([1, 0].into_iter().chain(2..N + 2)));
        if filters[0] == groups && filters[1] == 1 {
            let g = g.reshape(&[&[groups][..], &[1; N], &sums[..1], &sums[2..]].concat());
            return (patches.f32() * g.f32())
                .sum(&Dims::from_iter(N + 1..2 * N + 2))
                .reshape(filters);
        }

        let (terms, places) =
            (filters[1..].iter().product::<usize>(), sums[2..].iter().product::<usize>());
        let step =
            (UNFOLDED_ELEMENTS / (groups * terms * places)).max(sums[0].div_ceil(MAX_PIECES));
        let piece = |start: usize| {
            let run = start..sums[0].min(start + step);
            let rows = g.narrow(1, run.clone()).reshape(&[
                groups,
                filters[0] / groups,
                run.len() * places,
            ]);
            let columns =
                patches.narrow(N + 1, run.clone()).reshape(&[groups, terms, run.len() * places]);
            rows.matmul(columns.transposed(), DType::F32)
        };
        (step..sums[0])
            .step_by(step)
            .fold(piece(0), |sum, start| sum + piece(start))
            .reshape(filters)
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
    [steps.compute(operands.dtype(), &sums.shape, |f| f.load(&sums) + f.load(&bias))].into()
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

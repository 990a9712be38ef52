//! Convolutions.

use heapwise_backend::{Constant, DType, Dims, Layout, Slide, View};

use super::{AsStrided, Pad, Padding, TransposedConvolution, Window};
use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked};
use crate::expr::map;
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

/// About the most elements that the gradient of the filters unfolds at a time, and the most times.
const UNFOLDED_ELEMENTS: usize = 1 << 26;
const MAX_PIECES: usize = 64;
/// About the most pixels in one of its sums. The filters are few tiles, so a long sum would leave most of
/// a GPU idle.
const SUMMED_PIXELS: usize = 1 << 12;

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

impl<const N: usize> Convolution<N> {
    /// What the window sees of images that have their channels on this axis, as
    /// `[batch, places.., taps.., channels]`.
    fn patches<'a>(
        &self,
        images: Var<'a>,
        channel_axis: usize,
        [places, taps]: [&[usize]; 2],
    ) -> Var<'a> {
        let Window { stride, padding, dilation } = self.window;
        let unpadded = (channel_axis > 1).then_some(0);
        let margins = padding.into_iter().chain(unpadded).map(|own| [own.into(); 2]).collect();
        let pad = Pad { padding: Padding::Constant, margins };
        let padded = images.builder.one(pad, &[images], &[Constant(0).into()]);
        let pixels = Layout::dense(&padded.shape()).move_axis(channel_axis, N + 1);
        let along = |counts: &[usize], gaps: [usize; N]| {
            let all = (0..N).map(|axis| pixels.stepped(axis + 1, 0, counts[axis], gaps[axis]));
            Vec::from_iter(all.zip(1..).map(|(own, axis)| (own.shape[axis], own.strides[axis])))
        };
        let [batch, channels] = [0, N + 1].map(|at| vec![(pixels.shape[at], pixels.strides[at])]);
        let axes = [batch, along(places, stride), along(taps, dilation), channels].concat();
        let (shape, strides) = axes.into_iter().unzip();
        padded.then(AsStrided(Layout { shape, strides, offset: 0 }))
    }

    /// The gradient of filters of this shape, from the images and the cotangent of the sums, as a
    /// matmul with their im2col. The two swap places for a transposed convolution.
    pub(super) fn filter_gradient<'a>(
        &self,
        [images, g]: [Var<'a>; 2],
        filters: &[usize],
    ) -> Var<'a> {
        let (sums, groups) = (g.shape(), self.groups);
        let (batch, counts) = (sums[0], [&sums[2..], &filters[2..]]);
        let [places, taps] = counts.map(|own| own.iter().product::<usize>());
        let by_pixel = Dims::from_iter([0].into_iter().chain(2..N + 2).chain([1]));
        let g = g.permute(&by_pixel);
        if filters[0] == groups && filters[1] == 1 {
            let g = g.reshape(&[&sums[..1], &sums[2..], &[1; N], &[groups]].concat());
            let by_tap = (self.patches(images, 1, counts).f32() * g.f32())
                .sum(&Dims::from_iter(0..N + 1))
                .reshape(&[taps, groups]);
            return by_tap.transposed().reshape(filters);
        }

        let patches = self.patches(images.permute(&by_pixel), N + 1, counts);
        let (outputs, channels) = (filters[0] / groups, filters[1]);
        let step = (UNFOLDED_ELEMENTS / (groups * channels * taps * places))
            .max(batch.div_ceil(MAX_PIECES));
        let piece = |start: usize| {
            let run = start..batch.min(start + step);
            let divides = |images: &usize| run.len().is_multiple_of(*images);
            let images = (1..=SUMMED_PIXELS / places).rfind(divides).unwrap_or(1);
            let (blocks, pixels) = (run.len() / images, images * places);
            let rows = g.narrow(0, run.clone()).reshape(&[blocks, pixels, groups, outputs]);
            let columns = patches.narrow(0, run).reshape(&[blocks, pixels, taps, groups, channels]);
            let columns = columns.permute(&[0, 3, 1, 2, 4]);
            let columns = columns.reshape(&[blocks, groups, pixels, taps * channels]);
            rows.permute(&[0, 2, 3, 1]).matmul(columns, DType::F32).sum(&[0])
        };
        let total = (step..batch).step_by(step).fold(piece(0), |sum, start| sum + piece(start));
        total.reshape(&[filters[0], taps, channels]).transposed().reshape(filters)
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

//! The gradient of a convolution's filters.

use std::ops::Range;

use heapwise_backend::{self as backend, Constant, DType, Dims, Layout, Slide, Step, Windows};

use super::window::as_images;
use super::{AsStrided, Convolution, Pad, Padding, Window};
use crate::autodiff::{Backward, Builder, Var};
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Op, Operands, Type, Types, Views};

/// About the most elements that are unfolded at a time, and the most times.
const UNFOLDED_ELEMENTS: usize = 1 << 26;
const MAX_PIECES: usize = 64;
/// About the most pixels in one sum. The filters are few tiles, so a long sum would leave most of
/// a GPU idle.
const SUMMED_PIXELS: usize = 1 << 12;
/// With fewer channels in each of several groups, im2col with the channels last would copy very short runs.
const MIN_RUN: usize = 16;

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

    /// The order of axes that has the channels last.
    fn by_pixel() -> Dims {
        Dims::from_iter([0].into_iter().chain(2..N + 2).chain([1]))
    }

    /// The `[channels, taps]` gradient of one filter of this size for each channel.
    fn depthwise_gradient<'a>(&self, [images, g]: [Var<'a>; 2], size: &[usize]) -> Var<'a> {
        let sums = g.shape();
        let shape = [&sums[..1], &sums[2..], &[1; N], &[self.groups]].concat();
        let g = g.permute(&Self::by_pixel()).reshape(&shape);
        (self.patches(images, 1, [&sums[2..], size]).f32() * g.f32())
            .sum(&Dims::from_iter(0..N + 1))
            .reshape(&[size.iter().product(), self.groups])
            .transposed()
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
        if filters[0] == groups && filters[1] == 1 {
            if N == 3 {
                return self.depthwise_gradient([images, g], &filters[2..]).reshape(filters);
            }
            let op = DepthwiseFilterGradient(self.window.last_slides(&filters[2..]));
            return as_images(images).with(op, &[as_images(g)]).reshape(filters);
        }

        let (outputs, channels) = (filters[0] / groups, filters[1]);
        let step = (UNFOLDED_ELEMENTS / (groups * channels * taps * places))
            .max(batch.div_ceil(MAX_PIECES));
        let total = |piece: &dyn Fn(Range<usize>) -> Var<'a>| {
            let piece = |start: usize| piece(start..batch.min(start + step));
            (step..batch).step_by(step).fold(piece(0), |sum, start| sum + piece(start))
        };
        if groups > 1 && channels < MIN_RUN {
            let order = [0, 2 * N + 1].into_iter().chain(N + 1..2 * N + 1).chain(1..N + 1);
            let planes = self.patches(images, 1, counts).permute(&Dims::from_iter(order));
            let piece = |run: Range<usize>| {
                let [rows, columns] =
                    [(g, outputs), (planes, channels * taps)].map(|(own, count)| {
                        own.narrow(0, run.clone()).reshape(&[run.len(), groups, count, places])
                    });
                rows.matmul(columns.transposed(), DType::F32).sum_to(&[
                    groups,
                    outputs,
                    channels * taps,
                ])
            };
            return total(&piece).reshape(filters);
        }

        let by_pixel = Self::by_pixel();
        let (g, patches) =
            (g.permute(&by_pixel), self.patches(images.permute(&by_pixel), N + 1, counts));
        let piece = |run: Range<usize>| {
            let divides = |images: &usize| run.len().is_multiple_of(*images);
            let images = (1..=SUMMED_PIXELS / places).rfind(divides).unwrap_or(1);
            let (blocks, pixels) = (run.len() / images, images * places);
            let rows = g.narrow(0, run.clone()).reshape(&[blocks, pixels, groups, outputs]);
            let columns = patches.narrow(0, run).reshape(&[blocks, pixels, taps, groups, channels]);
            let columns = columns.permute(&[0, 3, 1, 2, 4]);
            let columns = columns.reshape(&[blocks, groups, pixels, taps * channels]);
            let sums = rows.permute(&[0, 2, 3, 1]).matmul(columns, DType::F32);
            sums.sum_to(&[groups, outputs, taps * channels])
        };
        total(&piece).reshape(&[filters[0], taps, channels]).transposed().reshape(filters)
    }
}

/// The f32 `[channels, taps]` gradient of one filter for each channel, from the images and the cotangent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct DepthwiseFilterGradient([Slide; 2]);

impl DepthwiseFilterGradient {
    /// The same in other ops.
    fn in_ops<'a>(self, inputs: [Var<'a>; 2]) -> Var<'a> {
        let [_, groups] = inputs[0].lengths();
        Convolution { window: Window::of(self.0), groups }
            .depthwise_gradient(inputs, &self.0.map(|slide| slide.size))
    }
}

impl Op for DepthwiseFilterGradient {
    fn name(&self) -> &'static str {
        "depthwise_filter_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        Builder::rehearse(inputs, |own| self.in_ops([own[0], own[1]]))?;
        check::one(DType::F32, &[inputs[0].shape[1], (self.0[0].size * self.0[1].size).into()])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, cotangent], out) = (operands.first().map(Clone::clone), operands.output(steps));
        let windows = Windows { x, slides: self.0 };
        let step = backend::DepthwiseFilterGradient { windows, cotangent, out: out.clone() };
        steps.push(Step::DepthwiseFilterGradient(step));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.like(0, || self.in_ops(b.first()))
    }
}

impl Steps {
    /// The decomposition of the fused step.
    pub fn depthwise_filter_gradient(&mut self, step: &backend::DepthwiseFilterGradient) {
        let op = DepthwiseFilterGradient(step.windows.slides);
        self.through_ops(&[&step.windows.x, &step.cotangent], [&step.out], |inputs| {
            [op.in_ops([inputs[0], inputs[1]])]
        });
    }
}

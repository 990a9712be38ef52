//! The gradient of a convolution's filters.

use std::ops::Range;

use heapwise_backend::{Constant, DType, Dims, Layout};

use super::{AsStrided, Convolution, Pad, Padding, Window};
use crate::autodiff::Var;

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
        if filters[0] == groups && filters[1] == 1 {
            let g = g
                .permute(&by_pixel)
                .reshape(&[&sums[..1], &sums[2..], &[1; N], &[groups]].concat());
            let by_tap = (self.patches(images, 1, counts).f32() * g.f32())
                .sum(&Dims::from_iter(0..N + 1))
                .reshape(&[taps, groups]);
            return by_tap.transposed().reshape(filters);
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

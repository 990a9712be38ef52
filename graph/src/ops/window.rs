//! The windows that convolutions and pools slide over their input, and the pools.

use heapwise_backend::{self as backend, DType, Layout, Slide, Step, View, Windows};

use super::pool_gradient::{AvgPoolGradient, Cover, MaxPoolGradient, pool_gradient};
use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::steps::{Steps, maps};
use crate::{Dim, Op, Operands, Shape, Type, Types, Views};

/// How a window moves along `N` axes. The default takes every place that lies wholly inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Window<const N: usize> {
    /// The distance from one place of the window to the next.
    pub stride: [usize; N],
    /// The indices that are added at both ends of each axis.
    pub padding: [usize; N],
    /// The distance between the elements that the window takes.
    pub dilation: [usize; N],
}

impl<const N: usize> Default for Window<N> {
    fn default() -> Self {
        Self::new(1, 0)
    }
}

impl<const N: usize> Window<N> {
    /// The same stride and padding along every axis, and no dilation.
    pub const fn new(stride: usize, padding: usize) -> Self {
        Self { stride: [stride; N], padding: [padding; N], dilation: [1; N] }
    }

    /// Whether a window of some size can move over `x` at all.
    pub(super) fn check(&self, x: &Type, size: &[usize]) -> Checked {
        let axes = ["length", "height, width", "depth, height, width"][N - 1];
        require!(x.rank() == N + 2, "`x` must have the shape [batch, channels, {axes}]");
        require!(
            self.stride.iter().chain(&self.dilation).chain(size).min() != Some(&0),
            "the window's size, stride and dilation must be at least 1"
        );
        Ok(())
    }

    /// The shape of a result with these `channels` for each place of a window of some size.
    pub(super) fn result_shape(&self, x: &Type, size: &[usize], channels: Dim) -> Checked<Shape> {
        self.check(x, size)?;
        let mut shape = x.shape.clone();
        for (length, padding) in shape[2..].iter_mut().zip(self.padding) {
            *length = *length + padding.saturating_mul(2);
        }
        check::shape(&lengths(&shape))?;
        for (axis, (length, &size)) in shape[2..].iter_mut().zip(size).enumerate() {
            let reach = (size - 1).saturating_mul(self.dilation[axis]).saturating_add(1);
            require!(
                reach <= length.get(),
                "the window spans {reach}, and the padded input only {length:?}"
            );
            *length = (*length - reach).div_floor(self.stride[axis]) + 1;
        }
        check::shape(&[&lengths(&shape)[..], size].concat())?;
        shape[1] = channels;
        Ok(shape)
    }

    /// The windows of some size on `[batch, channels, ..]`, along its last axis or its last two, which
    /// take the last settings. One axis is seen as a single row.
    pub(super) fn over(&self, x: &View, size: &[usize]) -> Windows {
        let x = if x.rank() == 3 { x.with_layout(x.insert_axis(2, 1)) } else { x.clone() };
        Windows { x, slides: self.last_slides(size) }
    }

    pub(super) fn last_slides(&self, size: &[usize]) -> [Slide; 2] {
        [0, 1]
            .map(|axis| (N + axis).checked_sub(2).map_or(Slide::NONE, |own| self.along(own, size)))
    }

    pub(super) fn along(&self, axis: usize, size: &[usize]) -> Slide {
        let (stride, padding) = (self.stride[axis], self.padding[axis]);
        Slide { size: size[axis], stride, padding, dilation: self.dilation[axis] }
    }
}

impl Window<2> {
    pub(super) fn of(slides: [Slide; 2]) -> Self {
        let (stride, padding) = (slides.map(|own| own.stride), slides.map(|own| own.padding));
        Self { stride, padding, dilation: slides.map(|own| own.dilation) }
    }
}

/// `[batch, channels, length]` as images of a single row. Images stay as they are.
pub(super) fn as_images(x: Var<'_>) -> Var<'_> {
    match x.shape()[..] {
        [batch, channels, length] => x.reshape(&[batch, channels, 1, length]),
        _ => x,
    }
}

/// The greatest or the mean element under each place of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool<const N: usize> {
    pub is_max: bool,
    pub size: [usize; N],
    pub window: Window<N>,
}

impl<const N: usize> Op for Pool<N> {
    fn name(&self) -> &'static str {
        match self.is_max {
            true => ["max_pool1d", "max_pool2d", "max_pool3d"][N - 1],
            false => ["avg_pool1d", "avg_pool2d", "avg_pool3d"][N - 1],
        }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let x = inputs[0];
        check::floats(inputs)?;
        let channels = x.shape.get(1).copied().unwrap_or(Dim::ONE);
        check::one(x.dtype, &self.window.result_shape(x, &self.size, channels)?)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x] = operands.first();
        let pool = |steps: &mut Steps, windows: Windows, dtype: DType| {
            let shape = windows.result_shape(windows.x.shape[1]);
            let channels_last = N < 3
                && steps.is_channels_last(&windows.x)
                && Windows::has_channel_vectors(&windows.x)
                && windows.is_countable();
            let out = match channels_last {
                true => steps.channels_last(dtype, &shape),
                false => steps.temporary(dtype, &shape),
            };
            let is_max = self.is_max;
            let step = backend::Pool { windows, is_max, channels_last, out: out.clone() };
            match step.windows.x.is_empty() {
                true => steps.push(maps::fill(step.filler(), &out)),
                false => steps.push(Step::Pool(step)),
            }
            out
        };
        if N < 3 {
            let out = pool(steps, self.window.over(x, &self.size), x.dtype);
            return [if N == 1 { out.with_layout(out.select(2, 0)) } else { out }].into();
        }
        // Each plane is pooled first, and then each column of planes.
        let [batch, channels, depth, height, width] = std::array::from_fn(|axis| x.shape[axis]);
        let planes = steps.reshape(x, &[batch, channels * depth, height, width]);
        let planes = pool(steps, self.window.over(&planes, &self.size), DType::F32);
        let stacks = Layout::dense(&[batch, channels, depth, planes.shape[2] * planes.shape[3]]);
        let slides = [self.window.along(0, &self.size), Slide::NONE];
        operands.reshaped(&pool(steps, Windows { x: planes.with_layout(stacks), slides }, x.dtype))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (x, shape) = (b.inputs[0], b.inputs[0].shape());
        if N < 3 && x.elements() > 0 {
            let ([images, g], slides) =
                ([x, b.cotangent()].map(as_images), self.window.last_slides(&self.size));
            let [_, _, lengths @ ..] = images.lengths::<4>();
            b.give(0, || match self.is_max {
                true => images.with(MaxPoolGradient(slides), &[g]).reshape(&shape),
                false => g.then(AvgPoolGradient { slides, lengths }).reshape(&shape),
            });
            return Ok(());
        }
        let cover = |axis| {
            Cover::sliding(b.builder(), self.window.along(axis, &self.size), shape[axis + 2])
        };
        b.give(0, || {
            pool_gradient(x, b.cotangent(), &Vec::from_iter((0..N).map(cover)), self.is_max)
        });
        Ok(())
    }
}

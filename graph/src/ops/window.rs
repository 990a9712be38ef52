//! The windows that convolutions and pools slide over their input, and the pools.

use heapwise_backend::{Layout, ReduceOp, Scalar, Uniform, View};

use crate::check::{self, Checked};
use crate::dim::lengths;
use crate::steps::Steps;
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

    pub(super) fn pad(&self, steps: &mut Steps, x: &View, filler: Uniform) -> View {
        steps.pad(x, &self.padding.map(|margin| [margin; 2]), filler)
    }

    /// Slides along the axes of a padded `[batch, channels, ..]`, by the settings from `first` on, as
    /// far as `size` goes. Each axis becomes the places of the window, whose own axes come last.
    pub(super) fn slide(&self, padded: &Layout, first: usize, size: &[usize]) -> Layout {
        let mut layout = padded.clone();
        for (axis, (setting, &size)) in (2..).zip((first..).zip(size)) {
            let (stride, dilation) = (self.stride[setting], self.dilation[setting]);
            let places = (padded.shape[axis] - (size - 1) * dilation - 1) / stride + 1;
            layout.shape.push(size);
            layout.strides.push(padded.stepped(axis, 0, size, dilation).strides[axis]);
            layout = layout.stepped(axis, 0, places, stride);
        }
        layout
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
        let ([x], op) = (operands.first(), if self.is_max { ReduceOp::Max } else { ReduceOp::Sum });
        let padded = self.window.pad(steps, x, op.identity(Scalar::F32).into());
        let windows = padded.with_layout(self.window.slide(&padded, 0, &self.size));
        let pooled = steps.pool(&windows, &Vec::from_iter(N + 2..2 * N + 2), self.is_max);
        operands.reshaped(&steps.convert(&pooled, x.dtype))
    }
}

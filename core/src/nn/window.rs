//! The windows that convolutions and pools slide over their input.

use heapwise_backend::{Constant, Layout, View};

use crate::Result;
use crate::runtime::Call;

/// How a window moves along `N` axes. The default takes every place that lies wholly inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// What a window of some size sees of `[batch, channels, ..]`, padded with `filler`, as
    /// `[batch, channels, rows, columns, height, width]`. One axis is seen as a single row.
    pub(super) fn slide(
        &self,
        call: &mut Call<'_>,
        x: &View,
        size: &[usize],
        filler: Constant,
    ) -> Result<View> {
        let form =
            if N == 1 { "[batch, channels, length]" } else { "[batch, channels, height, width]" };
        call.require(x.rank() == N + 2, format_args!("`x` must have the shape {form}"))?;
        let settings = self.stride.iter().chain(&self.dilation).chain(size);
        call.require(
            settings.min() != Some(&0),
            "the window's size, stride and dilation must be at least 1",
        )?;
        let mut shape = x.shape.clone();
        for (length, padding) in shape[2..].iter_mut().zip(self.padding) {
            *length = length.saturating_add(padding.saturating_mul(2));
        }
        call.require_shape(&shape)?;
        let padded = call.graph.pad(x, &self.padding.map(|margin| [margin; 2]), filler);
        let mut layout: Layout = padded.layout.clone();
        for (axis, &size) in size.iter().enumerate() {
            let (length, dilation) = (shape[axis + 2], self.dilation[axis]);
            let reach = (size - 1).saturating_mul(dilation).saturating_add(1);
            call.require(
                reach <= length,
                format_args!("the window spans {reach}, and the padded input only {length}"),
            )?;
            layout.shape.push(size);
            layout.strides.push(padded.stepped(axis + 2, 0, size, dilation).strides[axis + 2]);
            let stride = self.stride[axis];
            layout = layout.stepped(axis + 2, 0, (length - reach) / stride + 1, stride);
        }
        if N == 1 {
            layout = layout.insert_axis(2, 1).insert_axis(4, 1);
        }
        call.require_shape(&layout.shape)?;
        Ok(padded.with_layout(layout))
    }

    /// The shape of a result with so many channels for each place of what `slide` gave.
    pub(super) fn result_shape(&self, windows: &View, channels: usize) -> Vec<usize> {
        [&[windows.shape[0], channels], &windows.shape[4 - N..4]].concat()
    }
}

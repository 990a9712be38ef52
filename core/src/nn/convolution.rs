//! Convolutions.

use heapwise_graph::Op;
use heapwise_graph::ops::{Convolution, TransposedConvolution};

use super::{Window, given};
use crate::ops::specialized;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// As [`conv2d`], from `[batch, inputs, length]` and `[outputs, inputs / groups, size]`.
pub fn conv1d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<1>,
    groups: usize,
) -> Result<Tensor> {
    convolve(&given([Some(x), Some(weight), bias]), window, groups)
}

/// Correlates an image with `[outputs, inputs / groups, height, width]` weights, as PyTorch does,
/// and adds a bias for each output channel. Padding is zeros.
pub fn conv2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<2>,
    groups: usize,
) -> Result<Tensor> {
    convolve(&given([Some(x), Some(weight), bias]), window, groups)
}

/// As [`conv2d`], with a depth before each height. It holds a copy of `x` for each plane of a filter.
pub fn conv3d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<3>,
    groups: usize,
) -> Result<Tensor> {
    convolve(&given([Some(x), Some(weight), bias]), window, groups)
}

/// As [`conv_transpose2d`], from `[batch, inputs, length]` and `[inputs, outputs / groups, size]`.
pub fn conv_transpose1d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<1>,
    output_padding: usize,
    groups: usize,
) -> Result<Tensor> {
    spread(&given([Some(x), Some(weight), bias]), window, [output_padding], groups)
}

/// The transpose of [`conv2d`], by `[inputs, outputs / groups, height, width]` weights, as in PyTorch.
///
/// Each pixel adds a copy of the filter to the result, a stride from that of its neighbour. Then
/// `output_padding` indices are added at the end of each axis, and the padding is cut from both ends.
#[doc(alias = "deconvolution")]
pub fn conv_transpose2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<2>,
    output_padding: [usize; 2],
    groups: usize,
) -> Result<Tensor> {
    spread(&given([Some(x), Some(weight), bias]), window, output_padding, groups)
}

/// As [`conv_transpose2d`], with a depth before each height.
pub fn conv_transpose3d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<3>,
    output_padding: [usize; 3],
    groups: usize,
) -> Result<Tensor> {
    spread(&given([Some(x), Some(weight), bias]), window, output_padding, groups)
}

fn convolve<const N: usize>(
    operands: &[&Tensor],
    window: Window<N>,
    groups: usize,
) -> Result<Tensor> {
    let op = Convolution { window: specialized_window(window), groups: specialized(groups) };
    OpContext::new(op.name(), operands)?.apply_one(op, operands, &[])
}

fn spread<const N: usize>(
    operands: &[&Tensor],
    window: Window<N>,
    output_padding: [usize; N],
    groups: usize,
) -> Result<Tensor> {
    let op = TransposedConvolution {
        window: specialized_window(window),
        output_padding: output_padding.map(specialized),
        groups: specialized(groups),
    };
    OpContext::new(op.name(), operands)?.apply_one(op, operands, &[])
}

pub(super) fn specialized_window<const N: usize>(mut window: Window<N>) -> Window<N> {
    for setting in [&mut window.stride, &mut window.padding, &mut window.dilation] {
        *setting = setting.map(specialized);
    }
    window
}

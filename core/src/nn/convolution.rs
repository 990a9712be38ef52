//! Convolutions.

use heapwise_graph::ops::Convolution;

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
    convolve("conv1d", &given([Some(x), Some(weight), bias]), window, groups)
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
    convolve("conv2d", &given([Some(x), Some(weight), bias]), window, groups)
}

fn convolve<const N: usize>(
    name: &'static str,
    operands: &[&Tensor],
    window: Window<N>,
    groups: usize,
) -> Result<Tensor> {
    let op = Convolution { window: specialized_window(window), groups: specialized(groups) };
    OpContext::new(name, operands)?.apply_one(op, operands, &[])
}

pub(super) fn specialized_window<const N: usize>(mut window: Window<N>) -> Window<N> {
    for setting in [&mut window.stride, &mut window.padding, &mut window.dilation] {
        *setting = setting.map(specialized);
    }
    window
}

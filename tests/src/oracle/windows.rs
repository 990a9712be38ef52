//! Convolutions and pools, one element at a time.

use std::cmp::Ordering::Greater;

use heapwise_core::nn::Window;

use super::reductions::{extreme, reals};
use super::{Array, Estimate, Number, Result, noise};

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |starts, &length| {
        starts.iter().flat_map(|start| (0..length).map(|i| [start, &[i][..]].concat())).collect()
    })
}

/// Gives `element` each channel of the result, and a function from a channel of `x` to what the
/// window sees there.
fn slide<const N: usize>(
    x: &Array,
    (size, window, filler): (&[usize], Window<N>, f64),
    channels: usize,
    element: impl Fn(usize, &dyn Fn(usize) -> Vec<Number>) -> Number,
) -> Result<Array> {
    let padded =
        x.each(x.dtype(), |x| x)?.pad(&window.padding.map(|margin| [margin; 2]), filler)?;
    let places = (0..N).map(|axis| {
        let spare = padded.shape()[axis + 2] - 1 - (size[axis] - 1) * window.dilation[axis];
        spare / window.stride[axis] + 1
    });
    let (shape, taps) =
        (Vec::from_iter([x.shape()[0], channels].into_iter().chain(places)), indices(size));
    Ok(Array::from_fn(x.dtype(), &shape, |index| {
        element(index[1], &|channel| {
            let mut at = [index[0], channel, 0, 0, 0];
            Vec::from_iter(taps.iter().map(|tap| {
                for axis in 0..N {
                    at[axis + 2] =
                        index[axis + 2] * window.stride[axis] + tap[axis] * window.dilation[axis];
                }
                padded.at(&at[..N + 2])
            }))
        })
    }))
}

/// The weights as a product with `x` may read them.
fn factors(weight: &Array, x: &Array) -> Vec<Estimate> {
    weight.reals().into_iter().map(|factor| factor.maybe_rounded(x.dtype())).collect()
}

fn biased(sum: Estimate, bias: Option<&Array>, channel: usize) -> Number {
    Number::Real(
        bias.map_or(sum, |bias| (sum + bias.at(&[channel]).real()).blur(noise::ARITHMETIC)),
    )
}

fn conv<const N: usize>(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    window: Window<N>,
    groups: usize,
) -> Result<Array> {
    let ([outputs, inputs], weights) =
        ([0, 1].map(|axis| weight.shape()[axis]), factors(weight, x));
    slide(x, (&weight.shape()[2..], window, 0.0), outputs, |output, seen| {
        let first = output / (outputs / groups) * inputs;
        let patch = reals(&Vec::from_iter((first..first + inputs).flat_map(seen)));
        let sum = Estimate::dot(&patch, &weights[output * patch.len()..][..patch.len()], x.dtype());
        biased(sum, bias, output)
    })
}

fn conv_transpose<const N: usize>(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    Window { stride, padding, dilation, .. }: Window<N>,
    output_padding: [usize; N],
    groups: usize,
) -> Result<Array> {
    let (inputs, outputs, size) = (x.shape()[1] / groups, weight.shape()[1], &weight.shape()[2..]);
    let mut shape = x.shape_with(1, outputs * groups);
    for (axis, length) in shape[2..].iter_mut().enumerate() {
        let last = (*length - 1) * stride[axis] + (size[axis] - 1) * dilation[axis];
        *length = last + 1 + output_padding[axis] - 2 * padding[axis];
    }
    let (values, weights, taps) = (x.reals(), factors(weight, x), indices(size));
    Ok(Array::from_fn(x.dtype(), &shape, |index| {
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for (number, tap) in taps.iter().enumerate() {
            let source = |axis: usize| {
                let start =
                    (index[axis + 2] + padding[axis]).checked_sub(tap[axis] * dilation[axis])?;
                let source = start / stride[axis];
                (start.is_multiple_of(stride[axis]) && source < x.shape()[axis + 2])
                    .then_some(source)
            };
            let Some(source) = Option::<Vec<_>>::from_iter((0..N).map(source)) else { continue };
            for input in (0..inputs).map(|input| index[1] / outputs * inputs + input) {
                left.push(values[x.flat(&[&[index[0], input], &source[..]].concat())]);
                right.push(weights[(input * outputs + index[1] % outputs) * taps.len() + number]);
            }
        }
        biased(Estimate::dot(&left, &right, x.dtype()), bias, index[1])
    }))
}

pub fn conv1d(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    window: Window<1>,
    groups: usize,
) -> Result<Array> {
    conv(x, weight, bias, window, groups)
}

pub fn conv_transpose1d(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    window: Window<1>,
    output_padding: usize,
    groups: usize,
) -> Result<Array> {
    conv_transpose(x, weight, bias, window, [output_padding], groups)
}

fn greatest(window: &[Number]) -> Number {
    extreme(window, Greater)
}

fn mean(window: &[Number]) -> Number {
    Number::Real(Estimate::mean(&reals(window)))
}

fn max_pool<const N: usize>(x: &Array, size: [usize; N], window: Window<N>) -> Result<Array> {
    slide(x, (&size, window, f64::NEG_INFINITY), x.shape()[1], |channel, seen| {
        greatest(&seen(channel))
    })
}

fn avg_pool<const N: usize>(x: &Array, size: [usize; N], window: Window<N>) -> Result<Array> {
    slide(x, (&size, window, 0.0), x.shape()[1], |channel, seen| mean(&seen(channel)))
}

pub fn max_pool1d(x: &Array, size: usize, window: Window<1>) -> Result<Array> {
    max_pool(x, [size], window)
}

pub fn avg_pool1d(x: &Array, size: usize, window: Window<1>) -> Result<Array> {
    avg_pool(x, [size], window)
}

fn adaptive_pool(x: &Array, size: &[usize], pool: fn(&[Number]) -> Number) -> Result<Array> {
    let (x, first) = (x.each(x.dtype(), |x| x)?, x.shape().len() - size.len());
    let shape = [&x.shape()[..first], size].concat();
    Ok(Array::from_fn(x.dtype(), &shape, |index| {
        let bounds = index.iter().zip(x.shape()).zip(&shape);
        let (starts, lengths): (Vec<_>, Vec<_>) = bounds
            .map(|((i, old), new)| (i * old / new, ((i + 1) * old).div_ceil(*new) - i * old / new))
            .unzip();
        let at =
            |tap: Vec<usize>| x.at(&Vec::from_iter(tap.iter().zip(&starts).map(|(a, b)| a + b)));
        pool(&Vec::from_iter(indices(&lengths).into_iter().map(at)))
    }))
}

pub fn adaptive_avg_pool(x: &Array, size: &[usize]) -> Result<Array> {
    adaptive_pool(x, size, mean)
}

pub fn adaptive_max_pool(x: &Array, size: &[usize]) -> Result<Array> {
    adaptive_pool(x, size, greatest)
}

/// The engine's names for two and three axes.
macro_rules! by_rank {
    ($($n:literal: $conv:ident, $transpose:ident, $max:ident, $avg:ident;)*) => {$(
        pub fn $conv(
            x: &Array,
            weight: &Array,
            bias: Option<&Array>,
            window: Window<$n>,
            groups: usize,
        ) -> Result<Array> {
            conv(x, weight, bias, window, groups)
        }

        pub fn $transpose(
            x: &Array,
            weight: &Array,
            bias: Option<&Array>,
            window: Window<$n>,
            output_padding: [usize; $n],
            groups: usize,
        ) -> Result<Array> {
            conv_transpose(x, weight, bias, window, output_padding, groups)
        }

        pub fn $max(x: &Array, size: [usize; $n], window: Window<$n>) -> Result<Array> {
            max_pool(x, size, window)
        }

        pub fn $avg(x: &Array, size: [usize; $n], window: Window<$n>) -> Result<Array> {
            avg_pool(x, size, window)
        }
    )*};
}

by_rank! {
    2: conv2d, conv_transpose2d, max_pool2d, avg_pool2d;
    3: conv3d, conv_transpose3d, max_pool3d, avg_pool3d;
}

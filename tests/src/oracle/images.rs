//! Convolutions, pools and resizing, one pixel at a time.

use std::cmp::Ordering::Greater;

use heapwise_core::nn::{Interpolation, Window};

use super::reductions::{extreme, reals};
use super::{Array, Estimate, Number, Result, noise};

/// The same window over an image of one row.
fn one_row(window: Window<1>) -> Window<2> {
    let mut wide = Window::default();
    ([wide.stride[1]], [wide.padding[1]]) = (window.stride, window.padding);
    [wide.dilation[1]] = window.dilation;
    wide
}

/// Gives `pixel` each index of the result, and a function from a channel to what the window sees there.
fn slide(
    x: &Array,
    (size, window, filler): ([usize; 2], Window<2>, f64),
    channels: usize,
    pixel: impl Fn(usize, &dyn Fn(usize) -> Vec<Number>) -> Number,
) -> Result<Array> {
    let padded =
        x.each(x.dtype(), |x| x)?.pad(&window.padding.map(|margin| [margin; 2]), filler)?;
    let [rows, columns] = [0, 1].map(|axis| {
        let spare = padded.shape()[axis + 2] - 1 - (size[axis] - 1) * window.dilation[axis];
        spare / window.stride[axis] + 1
    });
    Ok(Array::from_fn(x.dtype(), &[x.shape()[0], channels, rows, columns], |index| {
        let at =
            |axis: usize, tap| index[axis + 2] * window.stride[axis] + tap * window.dilation[axis];
        pixel(index[1], &|channel| {
            let tap =
                |tap| padded.at(&[index[0], channel, at(0, tap / size[1]), at(1, tap % size[1])]);
            (0..size[0] * size[1]).map(tap).collect()
        })
    }))
}

pub fn conv2d(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    window: Window<2>,
    groups: usize,
) -> Result<Array> {
    let [outputs, inputs, height, width] = weight.dims();
    let weights = Vec::from_iter(weight.reals().into_iter().map(|w| w.maybe_rounded(x.dtype())));
    slide(x, ([height, width], window, 0.0), outputs, |output, seen| {
        let first = output / (outputs / groups) * inputs;
        let patch = reals(&Vec::from_iter((first..first + inputs).flat_map(seen)));
        let sum = Estimate::dot(&patch, &weights[output * patch.len()..][..patch.len()], x.dtype());
        Number::Real(
            bias.map_or(sum, |bias| (sum + bias.at(&[output]).real()).blur(noise::ARITHMETIC)),
        )
    })
}

pub fn conv1d(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    window: Window<1>,
    groups: usize,
) -> Result<Array> {
    conv2d(&x.expand_dims(2)?, &weight.expand_dims(2)?, bias, one_row(window), groups)?.squeeze(2)
}

pub fn max_pool2d(x: &Array, size: [usize; 2], window: Window<2>) -> Result<Array> {
    slide(x, (size, window, f64::NEG_INFINITY), x.shape()[1], |channel, seen| {
        extreme(&seen(channel), Greater)
    })
}

pub fn avg_pool2d(x: &Array, size: [usize; 2], window: Window<2>) -> Result<Array> {
    slide(x, (size, window, 0.0), x.shape()[1], |channel, seen| {
        Number::Real(Estimate::mean(&reals(&seen(channel))))
    })
}

pub fn max_pool1d(x: &Array, size: usize, window: Window<1>) -> Result<Array> {
    max_pool2d(&x.expand_dims(2)?, [1, size], one_row(window))?.squeeze(2)
}

pub fn avg_pool1d(x: &Array, size: usize, window: Window<1>) -> Result<Array> {
    avg_pool2d(&x.expand_dims(2)?, [1, size], one_row(window))?.squeeze(2)
}

pub fn resize(x: &Array, size: [usize; 2], interpolation: Interpolation) -> Result<Array> {
    [(-1, size[1]), (-2, size[0])].into_iter().try_fold(x.clone(), |image, (axis, new)| {
        image.map_lines(axis, (x.dtype(), new), |line| {
            (0..new).map(|index| sample(line, index, new, interpolation)).collect()
        })
    })
}

fn sample(line: &[Number], index: usize, new: usize, interpolation: Interpolation) -> Number {
    let [i, old_length, new_length] = [index, line.len(), new].map(|number| number as f64);
    let place = match interpolation {
        Interpolation::Nearest => return line[index * line.len() / new],
        Interpolation::Bilinear => ((i + 0.5) * old_length / new_length - 0.5).max(0.0),
        Interpolation::BilinearAlignCorners => i * (old_length - 1.0) / (new_length - 1.0).max(1.0),
        other => panic!("the oracle does not know {other:?}"),
    };
    let [before, after] =
        [0, 1].map(|step| line[(place as usize + step).min(line.len() - 1)].real());
    let [rest, share] =
        [1.0 - place.fract(), place.fract()].map(|x| Estimate::exact(x).blur_by(noise::DIVISION));
    Number::Real((before * rest + after * share).blur(noise::ARITHMETIC))
}

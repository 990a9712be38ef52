//! Softmax and the norms.

use std::cmp::Ordering::Greater;

use super::reductions::{extreme, reals};
use super::{Array, Estimate, Number, Result, noise};

/// `finish` takes an element less the greatest of its line, and the sum of the exponentials of those.
fn exponentials(
    x: &Array,
    axis: isize,
    finish: fn(Estimate, Estimate) -> Estimate,
) -> Result<Array> {
    let (dtype, length) = (x.dtype(), x.shape()[x.axis(axis)]);
    x.each(dtype, |x| x)?.map_lines(axis, (dtype, length), |line| {
        let Some(top) = line.first().map(|_| extreme(line, Greater).real().value) else {
            return vec![];
        };
        let shift = |x: Estimate| (x - Estimate::exact(top)).blur(noise::ARITHMETIC);
        let shifted = Vec::from_iter(reals(line).into_iter().map(shift));
        let sum = Estimate::sum(&Vec::from_iter(shifted.iter().map(|x| x.exp())));
        shifted.into_iter().map(|x| Number::Real(finish(x, sum))).collect()
    })
}

pub fn softmax(x: &Array, axis: isize) -> Result<Array> {
    exponentials(x, axis, |shifted, sum| shifted.exp() / sum)
}

pub fn log_softmax(x: &Array, axis: isize) -> Result<Array> {
    exponentials(x, axis, |shifted, sum| shifted - sum.ln())
}

pub fn rms_norm(x: &Array, weight: &Array, eps: f32) -> Result<Array> {
    let weight = weight.reals();
    let mut normalised = Vec::new();
    for row in x.reals().chunks(x.width().max(1)) {
        let squares: Vec<_> =
            row.iter().map(|x| x.through(x.value.powi(2), 2.0 * x.value)).collect();
        let mean = Estimate::sum(&squares) / Estimate::exact(row.len() as f64);
        let shifted = mean + Estimate::exact(eps.into());
        let root = shifted.value.sqrt();
        let root = shifted.through(root, 0.5 / root);
        normalised.extend(row.iter().zip(&weight).map(|(&x, &weight)| x * weight / root));
    }
    Ok(Array::from_reals(x.dtype(), x.shape(), normalised))
}

/// Takes statistics over each run of `count` elements.
fn standardise(x: &Array, count: usize, eps: f32) -> Vec<Estimate> {
    let run = |run: &[Estimate]| {
        let (mean, variance) = (Estimate::mean(run), Estimate::spread(run, count as f64));
        Vec::from_iter(run.iter().map(|&x| standard(x, mean, variance, eps)))
    };
    x.reals().chunks(count.max(1)).flat_map(run).collect()
}

fn standard(x: Estimate, mean: Estimate, variance: Estimate, eps: f32) -> Estimate {
    (x - mean).blur(noise::ARITHMETIC) / (variance + Estimate::exact(eps.into())).sqrt()
}

/// The element of a vector that belongs to each element of `x`, by its index along an axis.
fn along(x: &Array, axis: usize, vector: &Array) -> Vec<Estimate> {
    let (vector, inner) = (vector.reals(), x.shape()[axis + 1..].iter().product::<usize>());
    (0..x.elements.len()).map(|flat| vector[flat / inner % vector.len()]).collect()
}

fn affine(
    x: &Array,
    axis: usize,
    mut values: Vec<Estimate>,
    [weight, bias]: [Option<&Array>; 2],
) -> Result<Array> {
    for (value, weight) in values.iter_mut().zip(weight.map_or(vec![], |w| along(x, axis, w))) {
        *value = (*value * weight).blur(noise::ARITHMETIC);
    }
    for (value, bias) in values.iter_mut().zip(bias.map_or(vec![], |b| along(x, axis, b))) {
        *value = (*value + bias).blur(noise::ARITHMETIC);
    }
    Ok(Array::from_reals(x.dtype(), x.shape(), values))
}

pub fn layer_norm(
    x: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f32,
) -> Result<Array> {
    affine(x, x.axis(-1), standardise(x, x.width(), eps), [weight, bias])
}

pub fn group_norm(
    x: &Array,
    groups: usize,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f32,
) -> Result<Array> {
    affine(
        x,
        1,
        standardise(x, x.shape()[1..].iter().product::<usize>() / groups, eps),
        [weight, bias],
    )
}

pub fn batch_norm(
    x: &Array,
    mean: &Array,
    variance: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f32,
) -> Result<Array> {
    let statistics = along(x, 1, mean).into_iter().zip(along(x, 1, variance));
    let values = x.reals().into_iter().zip(statistics);
    let values = values.map(|(x, (mean, variance))| standard(x, mean, variance, eps));
    affine(x, 1, values.collect(), [weight, bias])
}

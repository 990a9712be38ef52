//! Group norm and GELU, as PyTorch exports them.

use std::f32::consts::FRAC_1_SQRT_2;

use heapwise_core::{DType, Tensor, nn};

use super::history::{History, Input};
use super::unscaled;
use crate::code::Attribute;
use crate::ops::Call;

/// The result of an Add node that ends `Reshape(InstanceNormalization(Reshape(x))) * weight + bias`.
pub fn group_norm(history: &History<'_>, c: &Call<'_>) -> Option<Tensor> {
    let ([restored, weight], bias) = (history.inputs(Input::of(c, 0), "Mul")?, Input::of(c, 1));
    let [normalised, _] = history.inputs(restored, "Reshape")?;
    let [grouped, ones, zeros] = history.inputs(normalised, "InstanceNormalization")?;
    let [x, _] = history.inputs(grouped, "Reshape")?;
    let (x, &[batch, groups, _]) = (x.on_device()?, grouped.on_device()?.shape()) else {
        return None;
    };
    let is_plain = ones.is_all(1.0) && zeros.is_all(0.0);
    if !is_plain
        || x.shape() != restored.on_device()?.shape()
        || x.rank() < 2
        || x.shape()[0] != batch
    {
        return None;
    }
    let by_channel = |own: Input<'_>| {
        let (own, channels) = (own.tensor(c).ok()?, x.shape()[1]);
        let axis = own.rank().checked_sub(x.rank() - 1).filter(|&axis| axis <= 1)?;
        (own.shape()[axis] == channels).then(|| own.reshape(&[channels]).ok())?
    };
    let epsilon = match history.maker(normalised)?.attribute("epsilon") {
        Some(&Attribute::Float(epsilon)) => epsilon,
        _ => 1e-5,
    };
    nn::group_norm(x, groups, Some(&by_channel(weight)?), Some(&by_channel(bias)?), epsilon).ok()
}

/// The result of a Mul node that ends a product of `x`, `erf(x / √2) + 1` and 0.5, in any order.
pub fn gelu(history: &History<'_>, c: &Call<'_>) -> Option<Tensor> {
    let (left, right) = (Input::of(c, 0), Input::of(c, 1));
    let products = [(left, right), (right, left)].into_iter().filter_map(|(inner, last)| {
        history.inputs(inner, "Mul").map(|[first, second]| [first, second, last])
    });
    let found = products.into_iter().find_map(|factors| {
        let x = factors.iter().find_map(|&own| under_erf(history, own))?;
        let has_half = factors.iter().any(|own| own.number() == Some(0.5));
        (has_half && factors.iter().any(|own| own.slot == x.slot)).then_some(x)
    });
    // A constant with more axes than `x` would add those to the result.
    let rank = c.shape(0).ok()?.len().max(c.shape(1).ok()?.len());
    found?.on_device().filter(|x| x.rank() == rank)?.gelu().ok()
}

/// The `x` of `erf(x / √2) + 1`.
fn under_erf<'a>(history: &'a History<'_>, sum: Input<'a>) -> Option<Input<'a>> {
    let [a, b] = history.inputs(sum, "Add")?;
    let (erf, _) = [(a, b), (b, a)].into_iter().find(|(_, one)| one.number() == Some(1.0))?;
    let [scaled] = history.inputs(erf, "Erf")?;
    let (x, factor) = unscaled(history, scaled);
    let rounding = if x.on_device()?.dtype() == DType::F32 { 1e-6 } else { 1e-3 };
    ((factor - FRAC_1_SQRT_2).abs() < rounding).then_some(x)
}

//! Losses.

use heapwise_core::DType;

use super::layers::linear_to_f32;
use super::norms::log_softmax;
use super::{Array, Estimate, Result, noise};

/// The engine takes the target's logit from the logarithm of the whole sum, so it rounds at their size.
pub fn cross_entropy(logits: &Array, targets: &Array) -> Result<Array> {
    let wide = Array::from_reals(DType::F32, logits.shape(), logits.reals());
    let (all, shares, classes) = (wide.reals(), log_softmax(&wide, -1)?.reals(), logits.width());
    let loss = |(row, target): (usize, &super::Number)| match usize::try_from(target.integer()) {
        Ok(target) => {
            let (logit, share) = (all[row * classes + target], shares[row * classes + target]);
            (-share).blur_by(noise::ARITHMETIC * (logit.value - share.value).abs())
        }
        Err(_) => Estimate::exact(0.0),
    };
    Ok(Array::from_reals(
        DType::F32,
        targets.shape(),
        targets.elements.iter().enumerate().map(loss),
    ))
}

pub fn linear_cross_entropy(x: &Array, weight: &Array, targets: &Array) -> Result<Array> {
    cross_entropy(&linear_to_f32(x, weight)?, targets)
}

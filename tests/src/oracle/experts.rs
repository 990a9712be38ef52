//! Top-k routing, and the grouped matmul.

use heapwise_core::DType;
use heapwise_core::nn::Activation;

use super::nn::{gated, linear, softmax};
use super::{Array, Number, Result};

pub fn route(logits: &Array, k: usize, normalize: bool) -> Result<(Array, Array)> {
    let logits = Array::from_reals(DType::F32, logits.shape(), logits.reals());
    let (chosen, ids) = logits.top_k(k, -1)?;
    let weights = match normalize {
        true => softmax(&chosen, -1)?,
        false => softmax(&logits, -1)?.take_along_axis(&ids, -1)?,
    };
    Ok((weights, ids.astype(DType::I32)?))
}

pub fn grouped_linear(x: &Array, weight: &Array, experts: &Array) -> Result<Array> {
    let [count, n, k] = weight.dims();
    let rows = x.broadcast_to(&[experts.shape(), &[k]].concat())?;
    let mut elements = Vec::new();
    for (at, id) in experts.elements.iter().enumerate() {
        let Some(expert) = usize::try_from(id.integer()).ok().filter(|&own| own < count) else {
            elements.extend(vec![Number::zero(x.dtype()); n]);
            continue;
        };
        let row = Array::new(x.dtype(), &[k], rows.elements[at * k..][..k].iter().copied());
        let matrix = weight.narrow(0, expert, 1)?.reshape(&[n, k])?;
        elements.extend(linear(&row, &matrix)?.elements);
    }
    Ok(Array::new(x.dtype(), &[experts.shape(), &[n]].concat(), elements))
}

pub fn grouped_gated(
    x: &Array,
    gate: &Array,
    up: &Array,
    experts: &Array,
    activation: Activation,
) -> Result<Array> {
    gated(&grouped_linear(x, gate, experts)?, &grouped_linear(x, up, experts)?, activation)
}

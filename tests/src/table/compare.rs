//! Judges a tensor by the oracle's array.

use heapwise_core::{DType, Tensor};

use super::transfer::download;
use crate::case::Outcome;
use crate::oracle::{Array, Number};

/// How many wrong elements a failure spells out.
const SHOWN: usize = 4;

/// `label` says which tensor of the case this is.
pub fn compare(label: &str, tensor: &Tensor, expected: &Array) -> Outcome {
    let (dtype, shape) = (expected.dtype(), expected.shape());
    if (tensor.dtype(), tensor.shape()) != (dtype, shape) {
        let actual = format!("{} {:?}", tensor.dtype(), tensor.shape());
        return Err(format!("{label} is {actual}, but should be {dtype} {shape:?}").into());
    }
    let actual = download(tensor)?;
    let count = expected.elements.len();
    assert_eq!(actual.len(), count, "the elements read from {label}");
    let wrong: Vec<_> =
        (0..count).filter(|&i| !admits(expected.elements[i], actual[i], dtype)).collect();
    let Some(&last) = wrong.last() else { return Ok(()) };

    let mut message = format!(
        "{label}, {dtype} {shape:?}: {} of {count} elements are wrong, the last at {:?}",
        wrong.len(),
        unflatten(last, shape)
    );
    for &i in wrong.iter().take(SHOWN) {
        let difference = describe(expected.elements[i], actual[i], dtype);
        message += &format!("\n  at {:?}: {difference}", unflatten(i, shape));
    }
    Err(message.into())
}

fn admits(expected: Number, actual: Number, dtype: DType) -> bool {
    match expected {
        Number::Integer(value) => value == actual.integer(),
        Number::Real(estimate) => estimate.admits(actual.real().value, dtype),
        Number::Undecided => true,
    }
}

fn describe(expected: Number, actual: Number, dtype: DType) -> String {
    let Number::Real(estimate) = expected else {
        return format!("got {}, expected exactly {}", actual.integer(), expected.integer());
    };
    let (actual, value) = (actual.real().value as f32, estimate.value);
    if estimate.is_exact() || !value.is_finite() {
        return format!("got {actual:?}, expected exactly {:?}", value as f32);
    }
    let (least, greatest) = estimate.allowed(dtype).into_inner();
    format!(
        "got {actual:?}, expected {value:?} with a tolerance of {:.1e}: {:?} to {:?} in {dtype}",
        estimate.tolerance(),
        least as f32,
        greatest as f32,
    )
}

fn unflatten(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (axis, length) in shape.iter().enumerate().rev() {
        (flat, index[axis]) = (flat / length, flat % length);
    }
    index
}

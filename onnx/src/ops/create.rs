//! Tensors that are made from a shape or a few numbers.

use heapwise_core::{DType, Literal, Tensor};

use super::call::{along, axis_among, cast, invalid, size, sizes};
use super::{Call, Outcome};
use crate::code::Attribute;
use crate::values::Array;

ops! { c:
    "ConstantOfShape" => fill_value(c)?.tensor(c.device)?.broadcast_to(&sizes(&c.read(0)?.integers())?),
    "EyeLike" => eye(c),
    "OneHot" => one_hot(c),
    "Range" => range(c),
}

/// What a ConstantOfShape node repeats, with no axes.
pub fn fill_value(c: &Call<'_>) -> Outcome<Array> {
    match c.node.attribute("value") {
        None => Ok(Array::of_words(DType::F32, &[], vec![0])),
        Some(Attribute::Tensor(stored)) if stored.len() == 1 && !stored.data_type.has_4_bits() => {
            Ok(Array::of_stored(stored).pick(&[], 0..1))
        }
        Some(_) => {
            Err(invalid("`value` must be a tensor of one element, of a type that heapwise has"))
        }
    }
}

fn eye(c: &Call<'_>) -> Outcome {
    let shape = c.shape(0)?.try_into().map_err(|_| invalid("it needs a matrix"))?;
    let diagonal = c.int("k", 0)?.clamp(i32::MIN.into(), i32::MAX.into()) as isize;
    Ok(Tensor::eye(c.device, c.named_dtype("dtype")?.unwrap_or(c.dtype(0)?), shape, diagonal)?)
}

fn one_hot(c: &Call<'_>) -> Outcome {
    let (indices, values) = (cast(&c.tensor(0)?, DType::I64)?, c.tensor(2)?);
    let (depth, rank) = (size(c.read_integer(1)?)?, indices.rank() + 1);
    let axis = axis_among(rank, c.int("axis", -1)?)?;
    let indices = indices.less(0)?.r#where(indices.add(depth as i64)?, &indices)?;
    let is_hot =
        indices.expand_dims(axis as isize)?.equal(along(&c.indices(depth)?, axis, rank)?)?;
    Ok(is_hot.r#where(values.slice(1)?, values.slice(0)?)?)
}

pub fn range_length(c: &Call<'_>) -> Outcome<usize> {
    let count = match [c.read_number(0)?, c.read_number(1)?, c.read_number(2)?] {
        [Literal::Integer(start), Literal::Integer(end), Literal::Integer(step)] if step != 0 => {
            let (span, step) = (i128::from(end) - i128::from(start), i128::from(step));
            ((span + step - step.signum()) / step).min(i64::MAX.into()).max(0) as i64
        }
        [Literal::Float(start), Literal::Float(end), Literal::Float(step)] if step != 0.0 => {
            ((end - start) / step).ceil() as i64
        }
        _ => return Err(invalid("it needs three numbers of one type, and a step that is not 0")),
    };
    size(count.max(0))
}

fn range(c: &Call<'_>) -> Outcome {
    let wide = if c.dtype(0)?.is_float() { DType::F32 } else { DType::I64 };
    let steps = cast(&c.indices(range_length(c)?)?, wide)?.multiply(c.read_number(2)?)?;
    c.like_first(&steps.add(c.read_number(0)?)?)
}

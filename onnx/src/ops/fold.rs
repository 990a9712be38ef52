//! Computes ops on the host where their inputs are known and their result is small. So arithmetic on
//! shapes costs the device nothing. What is not folded here runs on the device, with the same result.

use heapwise_core::DType;

use super::call::{broadcast, index_among, sizes};
use super::{Call, Outcome, create, elementwise, rearrange, reductions, shapes};
use crate::limits::{MAX_RANK, volume};
use crate::values::{Array, Held, MAX_KNOWN};

pub fn fold(c: &Call<'_>) -> Outcome<Option<Vec<Held>>> {
    let is_on_host = |held: &Held| matches!(held, Held::Known(_) | Held::Absent);
    let (Some(x), true) = (c.known(0), c.inputs.iter().all(is_on_host)) else { return Ok(None) };
    let folded = match c.node.op.name {
        "Cast" => Some(x.astype(elementwise::cast_dtype(c)?)),
        "Gather" => gather(x, c.read(1)?, c.axis(0)?),
        "Concat" => concat(c, c.axis(0)?),
        "Slice" => slice(x, &rearrange::cuts(c)?),
        "Split" => return split(c, x),
        "Transpose" => {
            let (order, strides) = (shapes::permutation(c)?, x.strides());
            let shape = Vec::from_iter(order.iter().map(|&axis| x.shape()[axis]));
            Some(x.strided(&shape, &Vec::from_iter(order.iter().map(|&axis| strides[axis])), 0))
        }
        "Expand" => small(shapes::expanded(c)?).map(|shape| x.broadcast_to(&shape)),
        "ConstantOfShape" => {
            let value = create::fill_value(c)?;
            small(sizes(&x.integers())?).map(|shape| value.broadcast_to(&shape))
        }
        "Range" => range(c, x)?,
        "ReduceProd" => reduce(c, x, i64::wrapping_mul)?,
        "ReduceSum" => reduce(c, x, i64::wrapping_add)?,
        "ReduceMax" => reduce(c, x, i64::max)?,
        "ReduceMin" => reduce(c, x, i64::min)?,
        "Where" => operands(c).and_then(|own| choose(&own)),
        name => operands(c).and_then(|own| match &own[..] {
            [x] => unary(name, x),
            [x, y] if x.dtype() == y.dtype() => binary(c, x, y),
            _ => None,
        }),
    };
    Ok(folded.map(|array| vec![array.into()]))
}

fn small(shape: Vec<usize>) -> Option<Vec<usize>> {
    (shape.len() <= MAX_RANK && volume(&shape)? <= MAX_KNOWN).then_some(shape)
}

/// The inputs of an elementwise op, in one shape.
fn operands(c: &Call<'_>) -> Option<Vec<Array>> {
    let arrays = (0..c.inputs.len()).map(|place| c.known(place)).collect::<Option<Vec<_>>>()?;
    let shape = small(broadcast(&Vec::from_iter(arrays.iter().map(|own| own.shape()))).ok()?)?;
    Some(arrays.iter().map(|own| own.broadcast_to(&shape)).collect())
}

fn unary(name: &str, x: &Array) -> Option<Array> {
    let (dtype, shape) = (x.dtype(), x.shape());
    if dtype.is_float() {
        let function = match name {
            "Neg" => |x: f32| -x,
            "Abs" => f32::abs,
            "Floor" => f32::floor,
            "Ceil" => f32::ceil,
            "Sqrt" => f32::sqrt,
            "Reciprocal" => f32::recip,
            _ => return None,
        };
        return Some(Array::of_floats(dtype, shape, x.floats().map(function)));
    }
    let function = match name {
        "Neg" => i64::wrapping_neg,
        "Abs" => i64::wrapping_abs,
        "Not" => |x| (x == 0).into(),
        _ => return None,
    };
    Some(Array::of_integers(dtype, shape, x.words().iter().copied().map(function)))
}

fn binary(c: &Call<'_>, x: &Array, y: &Array) -> Option<Array> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let (name, dtype, shape) = (c.node.op.name, x.dtype(), x.shape());
    let floats = || x.floats().zip(y.floats());
    let integers = || x.words().iter().copied().zip(y.words().iter().copied());
    let wanted: &[_] = match name {
        "Equal" => &[Equal],
        "Less" => &[Less],
        "LessOrEqual" => &[Less, Equal],
        "Greater" => &[Greater],
        "GreaterOrEqual" => &[Greater, Equal],
        _ => &[],
    };
    if !wanted.is_empty() {
        let orders: Vec<_> = match dtype.is_float() {
            true => floats().map(|(x, y)| x.partial_cmp(&y)).collect(),
            false => integers().map(|(x, y)| x.partial_cmp(&y)).collect(),
        };
        let holds =
            orders.iter().map(|order| order.is_some_and(|own| wanted.contains(&own)).into());
        return Some(Array::of_words(DType::Bool, shape, holds.collect()));
    }
    if dtype.is_float() {
        let function: fn((f32, f32)) -> f32 = match name {
            "Add" => |(x, y)| x + y,
            "Sub" => |(x, y)| x - y,
            "Mul" => |(x, y)| x * y,
            "Div" => |(x, y)| x / y,
            _ => return None,
        };
        return Some(Array::of_floats(dtype, shape, floats().map(function)));
    }
    let function: fn(i64, i64) -> Option<i64> = match name {
        "Add" => i64::checked_add,
        "Sub" => i64::checked_sub,
        "Mul" => i64::checked_mul,
        "Div" => i64::checked_div,
        "Mod" if c.node.int("fmod").unwrap_or(0) != 0 => i64::checked_rem,
        "Mod" => |x, y| x.checked_rem(y)?.checked_add(y)?.checked_rem(y),
        "Min" | "And" => |x, y| Some(x.min(y)),
        "Max" | "Or" => |x, y| Some(x.max(y)),
        _ => return None,
    };
    let results = integers().map(|(x, y)| function(x, y)).collect::<Option<Vec<_>>>()?;
    Some(Array::of_integers(dtype, shape, results.into_iter()))
}

fn choose(operands: &[Array]) -> Option<Array> {
    let [condition, yes, no] = operands else { return None };
    let sides = yes.words().iter().zip(no.words());
    let chosen = condition
        .words()
        .iter()
        .zip(sides)
        .map(|(&own, (&yes, &no))| if own != 0 { yes } else { no });
    (yes.dtype() == no.dtype()).then(|| Array::of_words(yes.dtype(), yes.shape(), chosen.collect()))
}

fn gather(x: &Array, indices: &Array, axis: usize) -> Option<Array> {
    let (outer, length, inner) = (&x.shape()[..axis], x.shape()[axis], &x.shape()[axis + 1..]);
    let shape = small([outer, indices.shape(), inner].concat()).filter(|own| !own.contains(&0))?;
    let indices = indices.integers().into_iter().map(|index| index_among(length, index));
    let (indices, run) = (indices.collect::<Option<Vec<_>>>()?, volume(inner)?);
    let starts = (0..volume(outer)?)
        .flat_map(|row| indices.iter().map(move |index| (row * length + index) * run));
    Some(x.pick(&shape, starts.flat_map(|start| start..start + run)))
}

fn concat(c: &Call<'_>, axis: usize) -> Option<Array> {
    let parts = (0..c.inputs.len()).map(|place| c.known(place)).collect::<Option<Vec<_>>>()?;
    let (dtype, mut shape) = (parts[0].dtype(), parts[0].shape().to_vec());
    let fits = |part: &&Array| {
        let mut lengths = part.shape().iter().zip(&shape).enumerate();
        (part.dtype(), part.shape().len()) == (dtype, shape.len())
            && lengths.all(|(own, (a, b))| own == axis || a == b)
    };
    if !parts.iter().all(fits) {
        return None;
    }
    shape[axis] = parts.iter().try_fold(0usize, |sum, part| sum.checked_add(part.shape()[axis]))?;
    let shape = small(shape)?;
    let rows = if shape.contains(&0) { 0 } else { volume(&shape[..axis])? };
    let words = (0..rows).flat_map(|row| {
        parts.iter().flat_map(move |part| {
            part.words().iter().skip(row * part.len() / rows).take(part.len() / rows)
        })
    });
    Some(Array::of_words(dtype, &shape, words.copied().collect()))
}

fn slice(x: &Array, cuts: &[rearrange::Cut]) -> Option<Array> {
    let shape = small(cuts.iter().map(|cut| cut.count).collect())?;
    let pairs = || cuts.iter().zip(x.strides());
    let strides = Vec::from_iter(pairs().map(|(cut, stride)| cut.step * stride));
    Some(x.strided(
        &shape,
        &strides,
        pairs().map(|(cut, stride)| cut.start as isize * stride).sum(),
    ))
}

fn split(c: &Call<'_>, x: &Array) -> Outcome<Option<Vec<Held>>> {
    let (axis, strides, mut start) = (c.axis(0)?, x.strides(), 0);
    let parts = rearrange::split_lengths(c)?.into_iter().map(|length| {
        let shape = [&x.shape()[..axis], &[length], &x.shape()[axis + 1..]].concat();
        start += length;
        x.strided(&shape, &strides, (start - length) as isize * strides[axis]).into()
    });
    Ok(Some(parts.collect()))
}

fn range(c: &Call<'_>, start: &Array) -> Outcome<Option<Array>> {
    if start.dtype().is_float() {
        return Ok(None);
    }
    let (first, step, count) = (c.read_integer(0)?, c.read_integer(2)?, create::range_length(c)?);
    let numbers = (0..count as i64).map(|index| first.wrapping_add(index.wrapping_mul(step)));
    Ok(small(vec![count]).map(|shape| Array::of_integers(start.dtype(), &shape, numbers)))
}

/// Reduces a vector of integers.
fn reduce(c: &Call<'_>, x: &Array, combine: fn(i64, i64) -> i64) -> Outcome<Option<Array>> {
    if x.shape().len() != 1 || !x.dtype().is_integer() || reductions::axes(c)? != [0] {
        return Ok(None);
    }
    let shape: &[usize] = if c.flag("keepdims", true)? { &[1] } else { &[] };
    let total = x.words().iter().copied().reduce(combine);
    Ok(total.map(|total| Array::of_integers(x.dtype(), shape, [total].into_iter())))
}

//! Reductions, running totals and top-k.

use heapwise_core::{DType, Literal, Result, Tensor};

use super::call::{along, as_matrix, axis_among, cast, signed, size};
use super::shapes::distinct_axes;
use super::{Call, Outcome};

ops! { c:
    "ArgMax" => position(c, |x, axis, keep| x.argmax(axis, keep)),
    "ArgMin" => position(c, |x, axis, keep| x.argmin(axis, keep)),
    "CumProd" => running(c, 1, Tensor::cumulative_prod),
    "CumSum" => running(c, 0, Tensor::cumulative_sum),
    "Hardmax" => by_lines(c, |x, axis| {
        let places = along(&c.indices(x.shape()[axis])?, axis, x.rank())?;
        cast(&x.argmax(axis as isize, true)?.equal(places)?, x.dtype())
    }),
    "LogCumSumExp" => running_log_sum_exp(c),
    "ReduceL1" => reduce(c, &c.tensor(0)?.abs()?, sum),
    "ReduceL2" => reduce(c, &c.wide(0)?, |x, axes, keep| x.square()?.sum(axes, keep)?.sqrt()),
    "ReduceLogSum" => reduce(c, &c.wide(0)?, |x, axes, keep| x.sum(axes, keep)?.log()),
    "ReduceLogSumExp" => reduce(c, &c.wide(0)?, log_sum_exp),
    "ReduceMax" => reduce(c, &c.tensor(0)?, |x, axes, keep| nonempty(x, axes, false)?.max(axes, keep)),
    "ReduceMean" => reduce(c, &c.tensor(0)?, mean),
    "ReduceMin" => reduce(c, &c.tensor(0)?, |x, axes, keep| nonempty(x, axes, true)?.min(axes, keep)),
    "ReduceProd" => reduce(c, &c.tensor(0)?, |x, axes, keep| x.prod(axes, keep)),
    "ReduceSum" => reduce(c, &c.tensor(0)?, sum),
    "ReduceSumSquare" => {
        let x = if c.dtype(0)?.is_float() { c.wide(0)? } else { c.tensor(0)? };
        reduce(c, &x.square()?, sum)
    },
    "TopK" => top_k(c),
}

/// The axes that a node reduces.
pub fn axes(c: &Call<'_>) -> Outcome<Vec<usize>> {
    let rank = c.shape(0)?.len();
    let axes = c.ints_or_input("axes", 1)?.unwrap_or_default();
    match axes.is_empty() && !c.flag("noop_with_empty_axes", false)? {
        true => Ok((0..rank).collect()),
        false => distinct_axes(rank, &axes),
    }
}

fn reduce(
    c: &Call<'_>,
    x: &Tensor,
    function: fn(&Tensor, &[isize], bool) -> Result<Tensor>,
) -> Outcome {
    c.like_first(&function(x, &signed(axes(c)?), c.flag("keepdims", true)?)?)
}

fn sum(x: &Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    x.sum(axes, keep)
}

fn mean(x: &Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    let count: usize = axes.iter().map(|&axis| x.shape()[axis as usize]).product();
    if x.dtype().is_float() {
        x.mean(axes, keep)
    } else {
        x.sum(axes, keep)?.trunc_divide(count as i64)
    }
}

/// Gives each empty one of some axes the greatest or the least number, which is what ONNX makes the
/// minimum or the maximum of nothing.
fn nonempty(x: &Tensor, axes: &[isize], with_greatest: bool) -> Result<Tensor> {
    let is_empty = |axis: usize| x.shape()[axis] == 0 && axes.contains(&(axis as isize));
    if !(0..x.rank()).any(is_empty) {
        return Ok(x.clone());
    }
    let margins = Vec::from_iter((0..x.rank()).map(|axis| [0, is_empty(axis).into()]));
    x.pad(&margins, extremes(x.dtype())[usize::from(with_greatest)])
}

/// The least and the greatest number of a dtype.
pub fn extremes(dtype: DType) -> [Literal; 2] {
    if dtype.is_float() {
        return [f64::NEG_INFINITY, f64::INFINITY].map(Literal::Float);
    }
    dtype.integer_range().unwrap_or([0, 1]).map(Literal::Integer)
}

fn log_sum_exp(x: &Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    let greatest = nonempty(x, axes, false)?.max(axes, true)?;
    let shift = greatest.isfinite()?.r#where(&greatest, 0)?;
    let total = x.subtract(&shift)?.exp()?.sum(axes, true)?.log()?.add(shift)?;
    if keep { Ok(total) } else { total.squeeze(axes) }
}

fn position(c: &Call<'_>, find: fn(&Tensor, isize, bool) -> Result<Tensor>) -> Outcome {
    let (x, axis, keep) = (c.tensor(0)?, c.axis(0)?, c.flag("keepdims", true)?);
    if !c.flag("select_last_index", false)? {
        return Ok(find(&x, axis as isize, keep)?);
    }
    let from_end = find(&x.flip(axis as isize)?, axis as isize, keep)?;
    Ok((x.shape()[axis] as i64 - 1 - from_end)?)
}

/// Applies a function along the node's axis. Before opset 13, all the axes from there count as one.
pub fn by_lines(c: &Call<'_>, function: impl FnOnce(&Tensor, usize) -> Outcome) -> Outcome {
    let x = c.tensor(0)?;
    let axis = c.axis(if c.node.opset < 13 { 1 } else { -1 })?;
    if c.node.opset >= 13 || axis + 1 == x.rank() {
        return function(&x, axis);
    }
    Ok(function(&as_matrix(&x, axis)?, 1)?.reshape(x.shape())?)
}

/// Moves each element on by `shift` along an axis, and fills the start.
pub fn shifted(x: &Tensor, axis: usize, shift: usize, fill: Literal) -> Outcome {
    let length = x.shape()[axis];
    let mut margins = vec![[0; 2]; x.rank()];
    margins[axis][0] = shift.min(length);
    Ok(x.narrow(axis as isize, 0, length - shift.min(length))?.pad(&margins, fill)?)
}

fn running(c: &Call<'_>, identity: i64, total: fn(&Tensor, isize) -> Result<Tensor>) -> Outcome {
    let mut x = c.tensor(0)?;
    let axis = axis_among(x.rank(), c.read_integer(1)?)?;
    let is_reversed = c.flag("reverse", false)?;
    let reverse = |x: Tensor| if is_reversed { x.flip(axis as isize) } else { Ok(x) };
    x = reverse(x)?;
    if c.flag("exclusive", false)? {
        x = shifted(&x, axis, 1, Literal::Integer(identity))?;
    }
    c.like_first(&reverse(total(&x, axis as isize)?)?)
}

/// The distances of a scan by doubling, after which each element has met all that are before it.
pub fn doublings(length: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|power| 1 << power).take_while(move |&distance| distance < length)
}

fn running_log_sum_exp(c: &Call<'_>) -> Outcome {
    let (mut x, axis) = (c.wide(0)?, c.axis(0)?);
    for distance in doublings(x.shape()[axis]) {
        x = x.logaddexp(shifted(&x, axis, distance, Literal::Float(f64::NEG_INFINITY))?)?;
    }
    c.like_first(&x)
}

fn top_k(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (x, axis) = (c.tensor(0)?, c.axis(-1)? as isize);
    let k = size(c.maybe_int("k")?.map_or_else(|| c.read_integer(1), Ok)?)?;
    if c.flag("largest", true)? {
        let (values, indices) = x.top_k(k, axis)?;
        return Ok(vec![values, indices]);
    }
    let indices = x.argsort(axis, false)?.narrow(axis, 0, k)?;
    Ok(vec![x.sort(axis, false)?.narrow(axis, 0, k)?, indices])
}

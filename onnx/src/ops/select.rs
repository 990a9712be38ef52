//! Ops whose results have a length that depends on the data. A prelude counts it on the device, and
//! the host reads only that count.

use heapwise_core::{DType, Literal, Tensor};

use super::call::{as_matrix, cast, move_axis, size};
use super::reductions::shifted;
use super::{Call, Outcome, PRELUDE};

pub const COUNT_NONZERO: &str = "#CountNonZero";
pub const COUNT_UNIQUE: &str = "#CountUnique";

/// The most elements in each of the slices that Unique compares. Each costs a sort.
const MAX_SORT_KEYS: usize = 1024;

ops! { c:
    // The input of NonZero, or the condition of Compress.
    COUNT_NONZERO => count_nonzero(&c.tensor(usize::from(c.has(1)))?),
    COUNT_UNIQUE => count_unique(c),
    "Compress" => lines(c).and_then(|(x, axis)| Ok(x.take(&nonzero_places(c)?, axis as isize)?)),
    "NonZero" => coordinates(&nonzero_places(c)?, c.shape(0)?),
    "Unique" => unique(c),
}

/// How many elements are not zero, and how many up to each in row-major order.
pub fn count_nonzero(x: &Tensor) -> Outcome<Vec<Tensor>> {
    let is_set = cast(x, DType::Bool)?.reshape(&[x.len()])?;
    Ok(vec![is_set.sum(0, false)?, is_set.cumulative_sum(0)?])
}

/// The place of each element that a prelude's [`count_nonzero`] counted.
pub fn nonzero_places(c: &Call<'_>) -> Outcome {
    let count = size(c.read_integer(PRELUDE)?)?;
    Ok(c.tensor(PRELUDE + 1)?.searchsorted(&c.indices(count)?, true)?)
}

/// Places in row-major order as `[axes, places]`.
pub fn coordinates(places: &Tensor, shape: &[usize]) -> Outcome {
    if shape.is_empty() {
        return Ok(places.expand_dims(0)?.narrow(0, 0, 0)?);
    }
    let along = |axis: usize| {
        let stride: usize = shape[axis + 1..].iter().product();
        places.floor_divide(stride.max(1) as i64)?.remainder(shape[axis].max(1) as i64)
    };
    Ok(Tensor::stack(&(0..shape.len()).map(along).collect::<Result<Vec<_>, _>>()?, 0)?)
}

/// The input and its axis, or all its elements as one axis if the node names none.
fn lines(c: &Call<'_>) -> Outcome<(Tensor, usize)> {
    let x = c.tensor(0)?;
    Ok(if c.maybe_int("axis")?.is_some() { (x, c.axis(0)?) } else { (x.reshape(&[x.len()])?, 0) })
}

/// How many slices are distinct. Then, stacked: the order that sorts them, and the number of the
/// distinct one at each place of that order.
fn count_unique(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (x, axis) = lines(c)?;
    let rows = as_matrix(&move_axis(&x, axis, 0)?, 1)?;
    let [count, width] = [rows.shape()[0], rows.shape()[1]];
    require!(width <= MAX_SORT_KEYS, "it compares slices of at most {MAX_SORT_KEYS} elements");
    let mut order = c.indices(count)?;
    for column in rows.unstack(1)?.iter().rev() {
        order = order.take(&column.take(&order, 0)?.argsort(0, false)?, 0)?;
    }
    let sorted = rows.take(&order, 0)?;
    let before = shifted(&sorted, 0, 1, Literal::Integer(0))?;
    let mut differs = sorted.not_equal(&before)?;
    if sorted.dtype().is_float() {
        differs =
            differs.logical_and(sorted.isnan()?.logical_and(before.isnan()?)?.logical_not()?)?;
    }
    let is_new = differs.any(1, false)?.logical_or(c.indices(count)?.equal(0)?)?;
    let groups = is_new.cumulative_sum(0)?.subtract(1)?;
    Ok(vec![is_new.sum(0, false)?, Tensor::stack(&[order, groups], 0)?])
}

fn unique(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (distinct, both) = (c.indices(size(c.read_integer(PRELUDE)?)?)?, c.tensor(PRELUDE + 1)?);
    let (order, groups) = (both.slice(0)?, both.slice(1)?);
    let starts = groups.searchsorted(&distinct, false)?;
    let mut counts = groups.searchsorted(&distinct, true)?.subtract(&starts)?;
    let mut firsts = order.take(&starts, 0)?;
    let mut inverse = groups.index_copy(&order, &groups, 0)?;
    if !c.flag("sorted", true)? {
        let by_first = firsts.argsort(0, false)?;
        inverse = by_first.argsort(0, false)?.take(&inverse, 0)?;
        (firsts, counts) = (firsts.take(&by_first, 0)?, counts.take(&by_first, 0)?);
    }
    let (x, axis) = lines(c)?;
    Ok(vec![x.take(&firsts, axis as isize)?, firsts, inverse, counts])
}

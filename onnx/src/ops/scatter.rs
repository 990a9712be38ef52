//! Writes by indices.

use heapwise_core::{DType, Literal, Side, Tensor, nn};

use super::call::{along, cast, product};
use super::gather::{checked, rows_of_tuples};
use super::reductions::{doublings, shifted};
use super::{Call, Outcome};

ops! { c:
    "Scatter" => scatter_elements(c),
    "ScatterElements" => scatter_elements(c),
    "ScatterND" => scatter_nd(c),
    "TensorScatter" => tensor_scatter(c),
}

fn reduction(c: &Call<'_>) -> Outcome<&'static str> {
    c.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])
}

fn scatter_elements(c: &Call<'_>) -> Outcome {
    let (x, indices, updates, axis) = (c.tensor(0)?, c.tensor(1)?, c.tensor(2)?, c.axis(0)?);
    let others = || {
        (0..x.rank()).filter(|&own| own != axis).map(|own| (indices.shape()[own], x.shape()[own]))
    };
    require!(
        indices.shape() == updates.shape()
            && indices.rank() == x.rank()
            && others().all(|(given, length)| given <= length),
        "the indices and the updates must have one shape, which fits the data"
    );
    if others().all(|(given, length)| given == length) && x.dtype() != DType::Bool {
        match reduction(c)? {
            "none" => return Ok(x.scatter(&indices, &updates, axis as isize)?),
            "add" => return Ok(x.scatter_add(&indices, &updates, axis as isize)?),
            _ => {}
        }
    }
    let mut places = c.full(DType::I64, indices.shape(), 0)?;
    for (own, &length) in x.shape().iter().enumerate() {
        let part = match own == axis {
            true => checked(c, &indices, length)?,
            false => along(&c.indices(indices.shape()[own])?, own, x.rank())?,
        };
        places = places.multiply(length as i64)?.add(part)?;
    }
    Ok(scatter_rows(c, &x.reshape(&[x.len()])?, &places, &updates)?.reshape(x.shape())?)
}

fn scatter_nd(c: &Call<'_>) -> Outcome {
    let (x, rows) = rows_of_tuples(c, 0)?;
    Ok(scatter_rows(c, &x, &rows, &c.tensor(2)?)?.reshape(c.shape(0)?)?)
}

/// Combines each update with the row of `x` that it is for.
fn scatter_rows(c: &Call<'_>, x: &Tensor, rows: &Tensor, updates: &Tensor) -> Outcome {
    let rows = rows.reshape(&[rows.len()])?;
    let updates = updates.reshape(&[rows.shape(), &x.shape()[1..]].concat())?;
    let is_bool = x.dtype() == DType::Bool;
    let function = match reduction(c)? {
        "none" => return Ok(x.index_copy(&rows, &updates, 0)?),
        "add" if !is_bool => return Ok(x.index_add(&rows, &updates, 0)?),
        "mean" => return mean(c, x, &rows, &updates),
        "mul" if !is_bool => "multiply",
        "max" | "add" => "maximum",
        _ => "minimum",
    };
    let combine =
        |a: &Tensor, b: &Tensor| Tensor::elementwise(function, &[Side::Tensor(a), Side::Tensor(b)]);
    // After a sort, the last update for each row gathers all the others, and it is the one that wins.
    let order = rows.argsort(0, false)?;
    let (rows, mut totals) = (rows.take(&order, 0)?, updates.take(&order, 0)?);
    for distance in doublings(rows.len()) {
        let is_same = rows.equal(shifted(&rows, 0, distance, Literal::Integer(-1))?)?;
        let combined = combine(&totals, &shifted(&totals, 0, distance, Literal::Integer(0))?)?;
        totals = along(&is_same, 0, x.rank())?.r#where(combined, &totals)?;
    }
    Ok(x.index_copy(&rows, &combine(&x.take(&rows, 0)?, &totals)?, 0)?)
}

fn mean(c: &Call<'_>, x: &Tensor, rows: &Tensor, updates: &Tensor) -> Outcome {
    let wide = if x.dtype().is_float() { DType::F32 } else { DType::I64 };
    let totals = cast(x, wide)?.index_add(rows, &cast(updates, wide)?, 0)?;
    let counts =
        c.full(wide, &x.shape()[..1], 1)?.index_add(rows, &c.full(wide, rows.shape(), 1)?, 0)?;
    let counts = along(&counts, 0, x.rank())?;
    c.like_first(&if wide.is_float() {
        totals.divide(counts)?
    } else {
        totals.floor_divide(counts)?
    })
}

fn tensor_scatter(c: &Call<'_>) -> Outcome {
    let (axis, shape) = (c.axis(-2)?, c.shape(0)?);
    require!(axis > 0, "the axis cannot be that of the batch");
    let (batch, capacity) = (shape[0], shape[axis]);
    let starts = c.optional(2)?.map_or_else(|| c.full(DType::I64, &[batch], 0), Ok)?;
    let (cache, update) = (c.tensor(0)?, c.tensor(1)?);
    require!(update.rank() == cache.rank(), "the update must have the rank of the cache");
    let tokens = update.shape()[axis];
    if c.choice("mode", &["linear", "circular"])? == "circular" {
        let steps = along(&c.indices(tokens)?, axis, cache.rank())?;
        let places = along(&starts, 0, cache.rank())?.add(steps)?.remainder(capacity as i64)?;
        return Ok(cache.scatter(&places.broadcast_to(update.shape())?, &update, axis as isize)?);
    }
    // The axes before the tokens count as the batch, so that a bound cache is written in place.
    let (repeats, width) = (product(&shape[1..axis])?, product(&shape[axis + 1..])?);
    let mut rows = cache.reshape(&[batch * repeats, capacity, 1, width])?;
    // The engine would skip what falls outside the cache, and this reports it.
    let valid = (capacity + 1).saturating_sub(tokens);
    let starts = checked(c, &starts.less(0)?.r#where(valid as i64, &starts)?, valid)?;
    let starts = starts.astype(DType::I32)?.repeat(repeats, 0)?;
    nn::write_cache(&mut rows, &update.reshape(&[batch * repeats, tokens, 1, width])?, &starts)?;
    Ok(rows.reshape(shape)?)
}

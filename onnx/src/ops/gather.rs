//! Reads by indices.

use heapwise_core::{DType, Tensor};

use super::call::{along, cast, index_among, invalid, product, size};
use super::{Call, Outcome};

ops! { c:
    "Gather" => gather(c),
    "GatherElements" => gather_elements(c),
    "GatherND" => gather_nd(c),
}

fn gather(c: &Call<'_>) -> Outcome {
    let (x, axis) = (c.tensor(0)?, c.axis(0)?);
    let (length, Some(indices)) = (x.shape()[axis], c.known(1)) else {
        return Ok(x.take(&c.tensor(1)?, axis as isize)?);
    };
    let places = indices.integers().into_iter().map(|index| {
        index_among(length, index)
            .ok_or_else(|| invalid(format!("{index} is outside an axis of {length}")))
    });
    let places = places.collect::<Outcome<Vec<_>>>()?;
    // Neighbours in order are a view.
    match places.first() {
        Some(&first) if places.iter().copied().eq(first..first + places.len()) => {
            let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
            Ok(x.narrow(axis as isize, first, places.len())?.reshape(&shape)?)
        }
        _ => Ok(x.take(&c.tensor(1)?, axis as isize)?),
    }
}

fn gather_elements(c: &Call<'_>) -> Outcome {
    let (mut x, indices, axis) = (c.tensor(0)?, c.tensor(1)?, c.axis(0)?);
    require!(indices.rank() == x.rank(), "the indices must have the rank of the data");
    for (other, &length) in indices.shape().iter().enumerate().filter(|(own, _)| *own != axis) {
        x = x.narrow(other as isize, 0, length)?;
    }
    Ok(x.take_along_axis(&indices, axis as isize)?)
}

/// Indices from 0 in place of those that count from the end. One that is outside the axis is reported
/// when a result is read.
pub fn checked(c: &Call<'_>, indices: &Tensor, length: usize) -> Outcome {
    Ok(c.indices(length)?.take(indices, 0)?)
}

/// The data as rows, and the row that each tuple along the last axis of the indices names. The first
/// `batch` axes of both go together.
pub fn rows_of_tuples(c: &Call<'_>, batch: usize) -> Outcome<(Tensor, Tensor)> {
    let (x, indices) = (c.tensor(0)?, cast(&c.tensor(1)?, DType::I64)?);
    let Some((&depth, tuples)) = indices.shape().split_last() else {
        return Err(invalid("the indices need an axis"));
    };
    require!(
        batch <= tuples.len() && batch + depth <= x.rank() && tuples[..batch] == x.shape()[..batch],
        "the indices {:?} do not fit the data {:?}",
        indices.shape(),
        x.shape()
    );
    let mut rows = c.full(DType::I64, tuples, 0)?;
    for (axis, &length) in x.shape()[..batch + depth].iter().enumerate() {
        let part = match axis.checked_sub(batch) {
            None => along(&c.indices(length)?, axis, tuples.len())?,
            Some(place) => checked(c, &indices.narrow(-1, place, 1)?.squeeze(-1)?, length)?,
        };
        rows = rows.multiply(length as i64)?.add(part)?;
    }
    let (indexed, rest) = x.shape().split_at(batch + depth);
    Ok((x.reshape(&[&[product(indexed)?], rest].concat())?, rows))
}

fn gather_nd(c: &Call<'_>) -> Outcome {
    let (x, rows) = rows_of_tuples(c, size(c.int("batch_dims", 0)?)?)?;
    Ok(x.take(&rows, 0)?)
}

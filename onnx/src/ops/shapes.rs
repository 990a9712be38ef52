//! Ops that give a shape, or see the same elements under another.

use heapwise_core::DType;

use super::call::{axis_among, broadcast, invalid, product, signed, size, sizes};
use super::{Call, Outcome};
use crate::limits::MAX_RANK;
use crate::values::{Array, Held};

ops! { c:
    "Expand" => c.tensor(0)?.broadcast_to(&expanded(c)?),
    "Flatten" => with_shape(c, &flattened(c)?),
    "Identity" => Outcome::Ok(c.held(0).clone()),
    "Reshape" => with_shape(c, &reshaped(c, c.shape(0)?)?),
    "Shape" => shape(c),
    "Size" => product(c.shape(0)?).map(|count| Array::scalar(count as i64)),
    "Squeeze" => with_shape(c, &squeezed(c)?),
    "Transpose" => c.tensor(0)?.permute_dims(&signed(permutation(c)?)),
    "Unsqueeze" => with_shape(c, &unsqueezed(c)?),
}

/// Takes a shape with as many elements as the first input.
fn with_shape(c: &Call<'_>, shape: &[usize]) -> Outcome<Held> {
    require!(shape.len() <= MAX_RANK, "a tensor has at most {MAX_RANK} axes, not {}", shape.len());
    Ok(match c.known(0) {
        Some(array) => Array::of_words(array.dtype(), shape, array.words().into()).into(),
        None => c.tensor(0)?.reshape(shape)?.into(),
    })
}

fn shape(c: &Call<'_>) -> Outcome<Array> {
    let shape = c.shape(0)?;
    let rank = shape.len() as i64;
    let bound = |own: i64| (if own < 0 { own + rank } else { own }).clamp(0, rank) as usize;
    let (start, end) = (bound(c.int("start", 0)?), bound(c.int("end", rank)?));
    Ok(Array::of_lengths(&shape[start..end.max(start)]))
}

/// The shape that a Reshape node makes of `old`.
pub fn reshaped(c: &Call<'_>, old: &[usize]) -> Outcome<Vec<usize>> {
    require!(c.dtype(1)? == DType::I64, "a shape must be i64");
    let (wanted, keeps_zeros) = (c.read(1)?.integers(), c.flag("allowzero", false)?);
    let mismatch = || invalid(format!("{old:?} cannot take the shape {wanted:?}"));
    let length = |(axis, &own): (usize, &i64)| match own {
        -1 => Ok(1),
        0 if !keeps_zeros => old.get(axis).copied().ok_or_else(mismatch),
        _ => usize::try_from(own).map_err(|_| mismatch()),
    };
    let mut shape = wanted.iter().enumerate().map(length).collect::<Outcome<Vec<_>>>()?;
    let count = product(old)?;
    if let Some(open) = wanted.iter().position(|&own| own == -1) {
        // As in onnxruntime, lengths of 0 on both sides cancel.
        let nonzero = |own: &[usize]| product(&Vec::from_iter(own.iter().map(|&own| own.max(1))));
        let (all, rest) = if shape.contains(&0) {
            (nonzero(old)?, nonzero(&shape)?)
        } else {
            (count, product(&shape)?)
        };
        shape[open] = all / rest;
    }
    let is_valid = product(&shape)? == count && wanted.iter().filter(|&&own| own == -1).count() < 2;
    if is_valid && shape.len() <= MAX_RANK { Ok(shape) } else { Err(mismatch()) }
}

fn flattened(c: &Call<'_>) -> Outcome<Vec<usize>> {
    let (shape, axis) = (c.shape(0)?, c.int("axis", 1)?);
    let axis =
        if size(axis).is_ok_and(|own| own == shape.len()) { shape.len() } else { c.axis(1)? };
    Ok(vec![product(&shape[..axis])?, product(&shape[axis..])?])
}

/// Axes among so many, none of which is named twice.
pub fn distinct_axes(rank: usize, axes: &[i64]) -> Outcome<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = axis_among(rank, axis)?;
        require!(!found.contains(&axis), "axis {axis} is named twice");
        found.push(axis);
    }
    Ok(found)
}

fn squeezed(c: &Call<'_>) -> Outcome<Vec<usize>> {
    let shape = c.shape(0)?;
    let axes = match c.ints_or_input("axes", 1)?.filter(|own| !own.is_empty()) {
        Some(axes) => distinct_axes(shape.len(), &axes)?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    require!(axes.iter().all(|&axis| shape[axis] == 1), "{shape:?} cannot lose the axes {axes:?}");
    Ok((0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect())
}

fn unsqueezed(c: &Call<'_>) -> Outcome<Vec<usize>> {
    let axes = c.ints_or_input("axes", 1)?.ok_or_else(|| invalid("it needs `axes`"))?;
    require!(axes.len() <= MAX_RANK, "a tensor has at most {MAX_RANK} axes");
    let mut shape = c.shape(0)?.to_vec();
    let mut axes = distinct_axes(shape.len() + axes.len(), &axes)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(shape)
}

pub fn permutation(c: &Call<'_>) -> Outcome<Vec<usize>> {
    let rank = c.shape(0)?.len();
    let Some(order) = c.ints("perm")? else { return Ok((0..rank).rev().collect()) };
    require!(order.len() == rank, "{order:?} is no order of {rank} axes");
    distinct_axes(rank, order)
}

pub fn expanded(c: &Call<'_>) -> Outcome<Vec<usize>> {
    broadcast(&[c.shape(0)?, &sizes(&c.read(1)?.integers())?])
}

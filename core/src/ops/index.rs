//! Reads and writes at indices that a tensor holds.

use heapwise_backend::{Layout, View};

use super::sort::require_sortable;
use crate::runtime::{Call, Takes};
use crate::{Result, Tensor};

/// Checks the indices and the axis, which it gives as an index.
fn indexed_axis(call: &mut Call<'_>, x: &View, indices: &View, axis: isize) -> Result<usize> {
    call.require_dtype(Takes::Integers, indices.dtype)?;
    let axis = call.axis(x.rank(), axis)?;
    call.require_indexable(&x.shape, axis)?;
    let length = x.shape[axis] as i64;
    call.check_indices(indices, -length..length);
    Ok(axis)
}

/// Broadcasts two views along every axis but one.
fn align(call: &Call<'_>, x: &View, indices: &View, axis: usize) -> Result<[View; 2]> {
    call.require(x.rank() == indices.rank(), "the indices must have as many axes as the tensor")?;
    let mut shape =
        call.broadcast(&x.narrow(axis, 0, 1).shape, &indices.narrow(axis, 0, 1).shape)?;
    let mut repeat = |view: &View| {
        shape[axis] = view.shape[axis];
        call.require_indexable(&shape, axis).map(|()| view.with_layout(view.repeat(&shape)))
    };
    Ok([repeat(x)?, repeat(indices)?])
}

/// The values to write, broadcast to `shape`.
fn values_as(
    call: &Call<'_>,
    x: &View,
    values: &View,
    shape: &[usize],
    adds: bool,
) -> Result<View> {
    call.require_dtype(if adds { Takes::Numbers } else { Takes::Any }, x.dtype)?;
    call.require_same_dtype(x.dtype, values.dtype)?;
    let repeated = values.broadcast(shape).map(|layout| values.with_layout(layout));
    repeated.ok_or_else(|| call.invalid(format_args!("the values must broadcast to {shape:?}")))
}

impl Tensor {
    /// The parts of an axis that integer `indices` name. Their axes take the place of that one.
    ///
    /// Here and in the other ops that take indices, a negative one counts from the end. One that is
    /// outside the axis touches no memory, and a read of anything made from the result gives
    /// [`Error::BadIndex`](crate::Error::BadIndex).
    #[doc(alias = "index_select")]
    pub fn take(&self, indices: &Self, axis: isize) -> Result<Self> {
        Call::run("take", [self, indices], |call, [x, indices]| {
            let axis = indexed_axis(call, &x, &indices, axis)?;
            let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
            call.require_shape(&shape)?;
            let ids = call.graph.reshape(&indices, &[indices.len()]);
            Ok(call.graph.take(&x, axis, &ids).with_layout(Layout::dense(&shape)))
        })
    }

    /// For each line along an axis, the elements that the same line of `indices` names. The other
    /// axes broadcast.
    #[doc(alias = "gather")]
    pub fn take_along_axis(&self, indices: &Self, axis: isize) -> Result<Self> {
        Call::run("take_along_axis", [self, indices], |call, [x, indices]| {
            let axis = indexed_axis(call, &x, &indices, axis)?;
            let [x, indices] = align(call, &x, &indices, axis)?;
            let [out] =
                call.graph.along([&x, &indices], axis, |graph, [x, ids]| [graph.lookup(&x, &ids)]);
            Ok(out)
        })
    }

    /// A copy with `values` written where [`take_along_axis`](Self::take_along_axis) would read.
    /// Of several for one place, the last wins.
    #[doc(alias = "put_along_axis")]
    pub fn scatter(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        write_elements("scatter", [self, indices, values], axis, false)
    }

    /// As [`scatter`](Self::scatter), but it adds all the values, in the same order on every run.
    pub fn scatter_add(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        write_elements("scatter_add", [self, indices, values], axis, true)
    }

    /// A copy with `values` written where [`take`](Self::take) would read, for a vector of indices.
    /// Of several for one place, the last wins.
    pub fn index_copy(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        write_parts("index_copy", [self, indices, values], axis, false)
    }

    /// As [`index_copy`](Self::index_copy), but it adds all the values, in the same order on every
    /// run.
    pub fn index_add(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        write_parts("index_add", [self, indices, values], axis, true)
    }
}

fn write_elements(
    name: &'static str,
    operands: [&Tensor; 3],
    axis: isize,
    adds: bool,
) -> Result<Tensor> {
    Call::run(name, operands, |call, [x, indices, values]| {
        let axis = indexed_axis(call, &x, &indices, axis)?;
        let [aligned, indices] = align(call, &x, &indices, axis)?;
        call.require(
            aligned.shape == x.shape,
            format_args!("except along axis {axis}, the indices must broadcast to the tensor"),
        )?;
        require_sortable(call, &indices.shape, axis)?;
        let values = values_as(call, &x, &values, &indices.shape, adds)?;
        let [out] = call.graph.along([&x, &indices, &values], axis, |graph, [x, ids, values]| {
            [graph.scatter(&x, &ids, &values, adds)]
        });
        Ok(out)
    })
}

fn write_parts(
    name: &'static str,
    operands: [&Tensor; 3],
    axis: isize,
    adds: bool,
) -> Result<Tensor> {
    Call::run(name, operands, |call, [x, indices, values]| {
        let (axis, mut shape) = (indexed_axis(call, &x, &indices, axis)?, x.shape.clone());
        [shape[axis]] = call.axes("indices", operands[1], ["count"])?;
        require_sortable(call, &shape, axis)?;
        let values = values_as(call, &x, &values, &shape, adds)?;
        // With the axis first, the indices are sorted once, and whole parts move.
        let [table, values] = [&x, &values].map(|view| {
            let first = view.transposed(0, axis);
            call.graph.around(&first, 0)
        });
        let ids = indices.with_layout(indices.insert_axis(0, 1)).leading(3);
        let out = call.graph.scatter(&table, &ids, &values, adds);
        Ok(out.with_layout(Layout::dense(&x.transpose(0, axis).shape).transpose(0, axis)))
    })
}

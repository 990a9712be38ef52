//! Reads and writes at indices that a tensor holds.

use heapwise_graph::Op;
use heapwise_graph::ops::{CheckIndices, IndexCopy, Scatter, Take, TakeAlongAxis};

use crate::runtime::OpContext;
use crate::tensor::error_flag;
use crate::{Result, Tensor};

/// Has a read of `result` fail if one of the `indices` is outside an axis of this length.
pub(crate) fn flag_bad_indices(
    context: &OpContext<'_>,
    indices: &Tensor,
    length: usize,
    counts_from_end: bool,
    mut result: Tensor,
) -> Result<Tensor> {
    let code = error_flag::code_of(context.op);
    let check = CheckIndices { length: context.dim(length)?, counts_from_end, code };
    context.flag(check, indices, std::slice::from_mut(&mut result))?;
    Ok(result)
}

/// The second operand holds indices along an axis of the first.
fn indexed<O: Op>(
    name: &'static str,
    operands: &[&Tensor],
    axis: isize,
    op: impl FnOnce(usize) -> O,
) -> Result<Tensor> {
    let context = OpContext::new(name, operands)?;
    let axis = context.axis(operands[0].rank(), axis)?;
    let result = context.apply_one(op(axis), operands, &[])?;
    flag_bad_indices(&context, operands[1], operands[0].shape()[axis], true, result)
}

impl Tensor {
    /// The parts of an axis that integer `indices` name. Their axes take the place of that one.
    ///
    /// Here and in the other ops that take indices, a negative one counts from the end. One that is
    /// outside the axis touches no memory, and a read of anything made from the result gives
    /// [`Error::BadIndex`](crate::Error::BadIndex).
    #[doc(alias = "index_select")]
    pub fn take(&self, indices: &Self, axis: isize) -> Result<Self> {
        indexed("take", &[self, indices], axis, Take)
    }

    /// For each line along an axis, the elements that the same line of `indices` names. The other
    /// axes broadcast.
    #[doc(alias = "gather")]
    pub fn take_along_axis(&self, indices: &Self, axis: isize) -> Result<Self> {
        indexed("take_along_axis", &[self, indices], axis, TakeAlongAxis)
    }

    /// A copy with `values` written where [`take_along_axis`](Self::take_along_axis) would read.
    /// Of several for one place, the last wins.
    #[doc(alias = "put_along_axis")]
    pub fn scatter(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        indexed("scatter", &[self, indices, values], axis, |axis| Scatter { axis, adds: false })
    }

    /// As [`scatter`](Self::scatter), but it adds all the values, in the same order on every run.
    pub fn scatter_add(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        indexed("scatter_add", &[self, indices, values], axis, |axis| Scatter { axis, adds: true })
    }

    /// A copy with `values` written where [`take`](Self::take) would read, for a vector of indices.
    /// Of several for one place, the last wins.
    pub fn index_copy(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        indexed("index_copy", &[self, indices, values], axis, |axis| IndexCopy {
            axis,
            adds: false,
        })
    }

    /// As [`index_copy`](Self::index_copy), but it adds all the values, in the same order on every
    /// run.
    pub fn index_add(&self, indices: &Self, values: &Self, axis: isize) -> Result<Self> {
        indexed("index_add", &[self, indices, values], axis, |axis| IndexCopy { axis, adds: true })
    }
}

//! Windows on the buffers of a run: strided rows and matrices of any dtype.
//!
//! Tasks write interleaved parts of one buffer at the same time, which slices cannot express, so a
//! window holds a raw pointer. Its bounds are checked when it is made or narrowed.

mod matrix;
mod row;

use heapwise_backend::{Buffer, Constant, View};

use crate::memory::Allocation;
pub use matrix::Matrix;
pub use row::Row;

/// The buffers of a run, and its arguments.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    buffers: &'a [Buffer],
    pub arguments: &'a [Constant],
}

impl<'a> Slots<'a> {
    /// # Safety
    /// While a task uses these slots, nothing else may touch an element that it writes, or write
    /// one that it reads.
    pub unsafe fn new(buffers: &'a [Buffer], arguments: &'a [Constant]) -> Self {
        Self { buffers, arguments }
    }

    /// The whole slot of a view, as one row of its dtype.
    pub fn whole(self, view: &View) -> Row<'a> {
        let memory =
            self.buffers[view.slot].native::<Allocation>().expect("checked before the run");
        Row::new(
            memory.start(),
            view.dtype,
            memory.bytes() / view.dtype.size() * view.dtype.block_len(),
        )
    }

    pub fn bind<'v>(self, view: &'v View) -> Bound<'a, 'v> {
        Bound { whole: self.whole(view), view }
    }

    /// As [`Bound::row`].
    pub fn row(self, view: &View, index: &[usize]) -> Row<'a> {
        self.bind(view).row(index)
    }

    /// As [`Bound::matrix`].
    pub fn matrix(self, view: &View, index: &[usize]) -> Matrix<'a> {
        self.bind(view).matrix(index)
    }
}

/// A view with its slot, for a task that reaches into it often.
#[derive(Clone, Copy)]
pub struct Bound<'a, 'v> {
    pub whole: Row<'a>,
    pub view: &'v View,
}

impl<'a> Bound<'a, '_> {
    /// The first element at an index of the first axes.
    #[inline(always)]
    pub fn offset(self, index: &[usize]) -> usize {
        let strides = &self.view.strides[..index.len()];
        self.view.offset + index.iter().zip(strides).map(|(at, stride)| at * stride).sum::<usize>()
    }

    /// A slot of f32, from the element at an index on.
    #[inline(always)]
    pub fn floats_from(self, index: &[usize]) -> &'a [f32] {
        &self.whole.as_slice()[self.offset(index)..]
    }

    /// The last axis, at an index of the others.
    #[inline(always)]
    pub fn row(self, index: &[usize]) -> Row<'a> {
        let (Self { whole, view }, axis) = (self, index.len());
        whole.strided(self.offset(index), view.shape[axis], view.strides[axis])
    }

    /// The last two axes, at an index of the others.
    #[inline(always)]
    pub fn matrix(self, index: &[usize]) -> Matrix<'a> {
        let (Self { whole, view }, axis) = (self, index.len());
        let shape = [view.shape[axis], view.shape[axis + 1]];
        Matrix::new(whole, self.offset(index), shape, [view.strides[axis], view.strides[axis + 1]])
    }
}

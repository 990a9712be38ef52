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

    /// The last axis of a view, at an index of the others.
    pub fn row(self, view: &View, index: &[usize]) -> Row<'a> {
        let axis = index.len();
        self.whole(view).strided(offset(view, index), view.shape[axis], view.strides[axis])
    }

    /// The last two axes of a view, at an index of the others.
    pub fn matrix(self, view: &View, index: &[usize]) -> Matrix<'a> {
        let axis = index.len();
        let shape = [view.shape[axis], view.shape[axis + 1]];
        let strides = [view.strides[axis], view.strides[axis + 1]];
        Matrix::new(self.whole(view), offset(view, index), shape, strides)
    }
}

fn offset(view: &View, index: &[usize]) -> usize {
    view.offset + index.iter().zip(&view.strides).map(|(at, stride)| at * stride).sum::<usize>()
}

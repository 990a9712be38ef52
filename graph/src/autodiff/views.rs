//! The views and lookups of a gradient rule.

use std::ops::Range;

use heapwise_backend::Dims;

use super::Var;
use crate::Type;
use crate::ops::{
    Assign, Broadcast, Concat, Cut, IndexCopy, Narrow, Permute, Position, Reshape, Slice, Take,
};

const ALL: Cut = Cut::Range { start: None, stop: None, step: 1 };

/// Keeps a run of one axis.
pub(crate) fn cuts(axis: usize, run: Range<usize>) -> Vec<Cut> {
    let [start, stop] = [run.start, run.end].map(|end| Some(Position::FromStart(end.into())));
    [vec![ALL; axis], vec![Cut::Range { start, stop, step: 1 }]].concat()
}

impl Var<'_> {
    /// For an op that would index the shape of whatever value a failure has left.
    fn if_sound(self, make: impl FnOnce(Dims) -> Self) -> Self {
        if self.builder.check().is_ok() { make(self.shape()) } else { self }
    }

    pub(crate) fn reshape(self, shape: &[usize]) -> Self {
        if self.shape()[..] == *shape {
            return self;
        }
        self.then(Reshape(Type::fixed(self.dtype(), shape).shape))
    }

    pub(crate) fn broadcast(self, shape: &[usize]) -> Self {
        if self.shape()[..] == *shape {
            return self;
        }
        self.then(Broadcast(Type::fixed(self.dtype(), shape).shape))
    }

    /// With axes of length 1 at the end, so that it broadcasts along the first of so many.
    pub(crate) fn leading(self, rank: usize) -> Self {
        let mut shape = self.shape();
        shape.resize(rank, 1);
        self.reshape(&shape)
    }

    pub(crate) fn permute(self, axes: &[usize]) -> Self {
        self.then(Permute(axes.into()))
    }

    /// Undoes a [`permute`](Self::permute) by these axes.
    pub(crate) fn unpermute(self, axes: &[usize]) -> Self {
        let mut back = axes.to_vec();
        axes.iter().enumerate().for_each(|(new, &old)| back[old] = new);
        self.permute(&back)
    }

    /// Swaps its last two axes.
    pub(crate) fn transposed(self) -> Self {
        self.if_sound(|shape| {
            let (mut axes, last) = (Dims::from_iter(0..shape.len()), shape.len() - 1);
            axes.swap(last - 1, last);
            self.permute(&axes)
        })
    }

    /// As three axes: those before `axis`, that one, and those after it.
    pub(crate) fn around(self, axis: usize) -> Self {
        self.if_sound(|shape| {
            let (before, after) = (&shape[..axis], &shape[axis + 1..]);
            self.reshape(&[before.iter().product(), shape[axis], after.iter().product()])
        })
    }

    pub(crate) fn narrow(self, axis: usize, run: Range<usize>) -> Self {
        self.if_sound(|shape| match run == (0..shape[axis]) {
            true => self,
            false => self.then(Narrow { axis, start: run.start.into(), length: run.len().into() }),
        })
    }

    pub(crate) fn flip(self, axis: usize) -> Self {
        let backwards = Cut::Range { start: None, stop: None, step: -1 };
        self.then(Slice([vec![ALL; axis], vec![backwards]].concat()))
    }

    pub(crate) fn concat(self, others: &[Self], axis: usize) -> Self {
        if others.is_empty() { self } else { self.with(Concat(axis), others) }
    }

    /// Adds to a slice, in place unless the old value is still needed.
    pub(crate) fn add_to_slice(self, cuts: Vec<Cut>, part: Self) -> Self {
        self.with(Assign(cuts.clone()), &[self.then(Slice(cuts)) + part])
    }

    /// An id past the end of the axis gives zeros.
    pub(crate) fn take(self, axis: usize, ids: Self) -> Self {
        self.with(Take(axis), &[ids])
    }

    /// Undoes a [`take`](Self::take) of a vector of ids from an axis of this length.
    pub(crate) fn sum_by_ids(self, axis: usize, ids: Self, length: usize) -> Self {
        self.if_sound(|mut shape| {
            shape[axis] = length;
            let zeros = self.builder.zeros(self.dtype(), &shape);
            zeros.with(IndexCopy { axis, adds: true }, &[ids, self])
        })
    }
}

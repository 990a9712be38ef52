//! Moves a range of a view's indices to or from a register.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use heapwise_backend::{DType, Layout, MAX_RANK, View};

use super::program::GRAIN;
use crate::operand::{Matrix, Row, Slots};
use crate::simd::Isa;

/// Some of a layout's rows, or a part of one.
struct Run {
    /// Its first index in the register.
    at: usize,
    first: usize,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Run {
    fn of<'a>(&self, whole: Row<'a>) -> Matrix<'a> {
        Matrix::new(whole, self.first, self.shape, self.strides)
    }

    /// The rows, with their indices in the register.
    #[inline(always)]
    fn rows<'a>(&self, whole: Row<'a>) -> impl Iterator<Item = (Row<'a>, Range<usize>)> {
        let (matrix, at, len) = (self.of(whole), self.at, self.shape[1]);
        (0..self.shape[0]).map(move |row| (matrix.row(row), at + row * len..at + (row + 1) * len))
    }
}

/// Divides a range of indices into the fewest runs.
#[inline(always)]
fn runs(layout: &Layout, indices: &Range<usize>) -> impl Iterator<Item = Run> {
    let (shape, strides, last) = (&layout.shape[..], &layout.strides[..], layout.rank() - 1);
    let (mut index, mut rest) = ([0; MAX_RANK], indices.start);
    for axis in (1..=last).rev() {
        (index[axis], rest) = (rest % shape[axis], rest / shape[axis]);
    }
    index[0] = rest;
    let (mut at, count, above) = (0, indices.len(), last.saturating_sub(1));
    std::iter::from_fn(move || {
        let len = (shape[last] - index[last]).min(count - at);
        if len == 0 {
            return None;
        }
        let rows = if last > 0 && len == shape[last] {
            ((count - at) / len).min(shape[above] - index[above])
        } else {
            1
        };
        let steps = index.iter().zip(strides).map(|(at, &stride)| at.wrapping_mul(stride));
        let first = steps.fold(layout.offset, usize::wrapping_add);
        let run = Run { at, first, shape: [rows, len], strides: [strides[above], strides[last]] };
        at += rows * len;
        index[last] = 0;
        let mut carry = rows;
        for axis in (0..last).rev() {
            index[axis] += std::mem::replace(&mut carry, 1);
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
        Some(run)
    })
}

/// The runs of a view's indices, where they lie. Views of one shape have runs of the same shapes.
#[inline(always)]
pub fn matrices<'a>(
    slots: Slots<'a>,
    view: &View,
    indices: &Range<usize>,
) -> impl Iterator<Item = Matrix<'a>> {
    let whole = slots.whole(view);
    runs(view, indices).map(move |run| run.of(whole))
}

/// The first element of the indices, if they lie in memory as they would in a register.
fn start_of_words(view: &View, indices: &Range<usize>) -> Option<usize> {
    if view.dtype.size() < size_of::<u32>() || !view.has_contiguous_rows() {
        return None;
    }
    let last = view.rank() - 1;
    if last > 0 && indices.start % view.shape[last] + indices.len() > view.shape[last] {
        return None;
    }
    Some(element_at(view, indices.start))
}

/// The element that a layout gives an index.
#[inline(always)]
pub fn element_at(layout: &Layout, index: usize) -> usize {
    let (mut element, mut rest) = (layout.offset, index);
    for axis in (1..layout.rank()).rev() {
        element += rest % layout.shape[axis] * layout.strides[axis];
        rest /= layout.shape[axis];
    }
    element + rest * layout.strides[0]
}

/// Their elements, in that case.
pub fn row_of_words<'a>(slots: Slots<'a>, view: &View, indices: &Range<usize>) -> Option<Row<'a>> {
    start_of_words(view, indices)
        .map(|first| slots.whole(view).narrow(first..first + indices.len()))
}

/// An input's words where they lie, up to a whole grain, if they can be read so.
pub fn lend<'a>(slots: Slots<'a>, view: &View, indices: &Range<usize>) -> Option<&'a [u32]> {
    let (first, whole) = (start_of_words(view, indices)?, slots.whole(view));
    let end = first + indices.len().next_multiple_of(GRAIN);
    (end <= whole.len()).then(|| whole.narrow(first..end).words())
}

pub fn load<S: Isa>(isa: S, slots: Slots<'_>, view: &View, indices: &Range<usize>, to: &mut [u32]) {
    let whole = slots.whole(view);
    for run in runs(view, indices) {
        if view.dtype.is_float() {
            run.of(whole).read_exactly(isa, &mut cast_slice_mut(to)[run.at..], run.shape[1]);
            continue;
        }
        isa.vectorize(
            #[inline(always)]
            || {
                for (row, at) in run.rows(whole) {
                    match view.dtype {
                        DType::I64 => row.read_bits::<u64>(&mut cast_slice_mut(to)[at]),
                        DType::I32 | DType::U32 => row.read_bits(&mut to[at]),
                        DType::I16 => row.read_widened::<i16>(&mut cast_slice_mut(to)[at]),
                        DType::U16 => row.read_widened::<u16>(&mut cast_slice_mut(to)[at]),
                        DType::I8 => row.read_widened::<i8>(&mut cast_slice_mut(to)[at]),
                        _ => row.read_widened::<u8>(&mut cast_slice_mut(to)[at]),
                    }
                }
            },
        );
    }
}

pub fn store<S: Isa>(isa: S, slots: Slots<'_>, view: &View, indices: &Range<usize>, from: &[u32]) {
    let whole = slots.whole(view);
    for run in runs(view, indices) {
        if view.dtype.is_float() {
            run.of(whole).write(isa, &cast_slice(from)[run.at..], run.shape[1]);
            continue;
        }
        isa.vectorize(
            #[inline(always)]
            || {
                for (row, at) in run.rows(whole) {
                    match view.dtype {
                        DType::I64 => row.write_bits::<u64>(&cast_slice(from)[at]),
                        DType::I32 | DType::U32 => row.write_bits(&from[at]),
                        DType::I16 | DType::U16 => row.write_narrowed(&from[at], |own| own as u16),
                        _ => row.write_narrowed(&from[at], |own| own as u8),
                    }
                }
            },
        );
    }
}

pub fn count<S: Isa>(isa: S, layout: &Layout, indices: &Range<usize>, to: &mut [u32]) {
    isa.vectorize(
        #[inline(always)]
        || {
            for Run { at, first, shape, strides } in runs(layout, indices) {
                for (row, to) in
                    to[at..][..shape[0] * shape[1]].chunks_exact_mut(shape[1]).enumerate()
                {
                    let first = first.wrapping_add(row.wrapping_mul(strides[0])) as u32;
                    for (step, to) in (0u32..).zip(to) {
                        *to = first.wrapping_add(step.wrapping_mul(strides[1] as u32));
                    }
                }
            }
        },
    );
}

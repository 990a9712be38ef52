//! Windows on the buffers of a run: strided rows and matrices of any dtype.
//!
//! Tasks write interleaved parts of one buffer at the same time, which slices cannot express, so a
//! window holds a raw pointer. Its bounds are checked when it is made or narrowed.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use bytemuck::Pod;
use heapwise_core::DType;
use heapwise_core::backend::{Buffer, View};

use crate::memory::Allocation;
use crate::simd::{Float, Isa, MAX_LANES, prefetch, unroll, with_float};

/// The buffers of a run.
#[derive(Clone, Copy)]
pub struct Slots<'a>(&'a [Buffer]);

impl<'a> Slots<'a> {
    /// # Safety
    /// While a task uses these slots, nothing else may touch an element that it writes, or write
    /// one that it reads.
    pub unsafe fn new(buffers: &'a [Buffer]) -> Self {
        Self(buffers)
    }

    /// The whole slot of a view, as one row of its dtype.
    pub fn whole(self, view: &View) -> Row<'a> {
        let memory = self.0[view.slot].native::<Allocation>().expect("checked before the run");
        let len = memory.bytes() / view.dtype.size();
        Row { start: memory.start(), dtype: view.dtype, len, stride: 1, memory: PhantomData }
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
        self.whole(view).matrix(offset(view, index), shape, strides)
    }
}

fn offset(view: &View, index: &[usize]) -> usize {
    view.offset + index.iter().zip(&view.strides).map(|(at, stride)| at * stride).sum::<usize>()
}

/// Evenly spaced elements.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    start: *mut u8,
    dtype: DType,
    len: usize,
    stride: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Every `step`th element from `first`.
    #[inline(always)]
    pub fn strided(self, first: usize, len: usize, step: usize) -> Self {
        assert!(len == 0 || first + (len - 1) * step < self.len);
        let start = self.start.wrapping_add(first * self.stride * self.dtype.size());
        Self { start, len, stride: if len > 1 { step * self.stride } else { 1 }, ..self }
    }

    #[inline(always)]
    pub fn narrow(self, range: Range<usize>) -> Self {
        self.strided(range.start, range.len(), 1)
    }

    fn matrix(self, first: usize, shape: [usize; 2], steps: [usize; 2]) -> Matrix<'a> {
        assert!(first + (shape[0] - 1) * steps[0] + (shape[1] - 1) * steps[1] < self.len);
        let first = self.strided(first, shape[1], steps[1]);
        Matrix { first, rows: shape[0], stride: steps[0] * self.stride }
    }

    /// The elements, which must be contiguous and of the size of `T`.
    #[inline(always)]
    pub fn as_slice<T: Pod>(self) -> &'a [T] {
        assert!(self.stride == 1 && size_of::<T>() == self.dtype.size());
        // SAFETY: the row is inside its buffer and aligned for its elements, any bits are a `T`,
        // and by the promise of `Slots::new` nothing writes what this task reads.
        unsafe { slice::from_raw_parts(self.start.cast(), self.len) }
    }

    #[inline(always)]
    fn address<T: Pod>(self, index: usize) -> *mut T {
        assert!(index < self.len && size_of::<T>() == self.dtype.size());
        self.start.cast::<T>().wrapping_add(index.wrapping_mul(self.stride))
    }

    /// The bits of one element.
    #[inline(always)]
    pub fn get<T: Pod>(self, index: usize) -> T {
        // SAFETY: `address` checked the index and the size; otherwise as in `as_slice`.
        unsafe { self.address::<T>(index).read() }
    }

    #[inline(always)]
    pub fn set<T: Pod>(self, index: usize, value: T) {
        // SAFETY: `address` checked the index and the size, and by the promise of `Slots::new`
        // nothing else touches what this task writes.
        unsafe { self.address::<T>(index).write(value) }
    }

    /// One element of an integer row.
    pub fn integer(self, index: usize) -> i64 {
        match self.dtype {
            DType::I64 => self.get(index),
            DType::U32 => self.get::<u32>(index).into(),
            _ => self.get::<i32>(index).into(),
        }
    }

    /// Copies the bits of the elements to `to`.
    pub fn read_bits<T: Pod>(self, to: &mut [T]) {
        match self.stride {
            1 => to.copy_from_slice(self.as_slice()),
            _ => to.iter_mut().enumerate().for_each(|(index, to)| *to = self.get(index)),
        }
    }

    pub fn write_bits<T: Pod>(self, from: &[T]) {
        assert!(from.len() == self.len && size_of::<T>() == self.dtype.size());
        match self.stride {
            // SAFETY: the lengths and sizes agree; otherwise as in `set`.
            1 => unsafe { self.start.cast::<T>().copy_from(from.as_ptr(), self.len) },
            _ => from.iter().enumerate().for_each(|(index, &from)| self.set(index, from)),
        }
    }

    /// Copies a row of the same dtype, or writes zeros if there is none.
    pub fn assign(self, from: Option<Row<'_>>) {
        fn assign<T: Pod>(to: Row<'_>, from: Option<Row<'_>>) {
            match from {
                Some(from) if from.stride == 1 => to.write_bits(from.as_slice::<T>()),
                Some(from) => (0..to.len).for_each(|index| to.set(index, from.get::<T>(index))),
                None => (0..to.len).for_each(|index| to.set(index, T::zeroed())),
            }
        }
        match self.dtype.size() {
            2 => assign::<u16>(self, from),
            4 => assign::<u32>(self, from),
            _ => assign::<u64>(self, from),
        }
    }

    /// Converts the floats into the start of `to`, and returns that part.
    pub fn read<S: Isa>(self, isa: S, to: &mut [f32]) -> &mut [f32] {
        let to = &mut to[..self.len];
        isa.vectorize(
            #[inline(always)]
            || with_float!(self.dtype, T => self.read_as::<S, T>(isa, to)),
        );
        to
    }

    #[inline(always)]
    fn read_as<S: Isa, T: Float>(self, isa: S, to: &mut [f32]) {
        match self.stride {
            0 => to.fill(self.get::<T>(0).widen()),
            1 => T::widen_all(isa, self.as_slice(), to),
            _ => to.iter_mut().enumerate().for_each(|(i, to)| *to = self.get::<T>(i).widen()),
        }
    }

    /// Rounds the start of `from` into the row.
    pub fn write<S: Isa>(self, isa: S, from: &[f32]) {
        let from = &from[..self.len];
        isa.vectorize(
            #[inline(always)]
            || with_float!(self.dtype, T => self.write_as::<S, T>(isa, from)),
        );
    }

    #[inline(always)]
    fn write_as<S: Isa, T: Float>(self, isa: S, from: &[f32]) {
        if self.stride != 1 || self.len == 0 {
            return from.iter().enumerate().for_each(|(i, &from)| self.set(i, T::narrow(from)));
        }
        // SAFETY: the row is contiguous, and `address` checked the size; otherwise as in `set`.
        T::narrow_all(isa, from, unsafe { slice::from_raw_parts_mut(self.address(0), self.len) });
    }
}

/// Evenly spaced rows.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    first: Row<'a>,
    rows: usize,
    stride: usize,
}

impl<'a> Matrix<'a> {
    /// The rows that start every `stride` elements of a thread's own memory.
    pub fn of(values: &'a mut [f32], shape: [usize; 2], stride: usize) -> Self {
        let (start, len) = (values.as_mut_ptr().cast(), values.len());
        let whole = Row { start, dtype: DType::F32, len, stride: 1, memory: PhantomData };
        whole.matrix(0, shape, [stride, 1])
    }

    #[inline(always)]
    pub fn dtype(self) -> DType {
        self.first.dtype
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.first.len
    }

    #[inline(always)]
    pub fn has_contiguous_rows(self) -> bool {
        self.first.stride == 1
    }

    /// The bytes from one row to the next.
    #[inline(always)]
    pub fn pitch(self) -> usize {
        self.stride.wrapping_mul(self.dtype().size())
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> Row<'a> {
        assert!(index < self.rows);
        Row { start: self.first.start.wrapping_add(index.wrapping_mul(self.pitch())), ..self.first }
    }

    #[inline(always)]
    pub fn narrow(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows);
        Self { first: self.row(rows.start).narrow(columns), rows: rows.len(), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let stride = if self.rows > 1 { self.stride } else { 1 };
        let first = Row { len: self.rows, stride, ..self.first };
        Self { first, rows: self.first.len, stride: self.first.stride }
    }

    /// Asks for the cache line that each row has at `column`.
    #[inline(always)]
    pub fn prefetch_column(self, column: usize) {
        let mut address = self.first.start.wrapping_add(column.wrapping_mul(self.dtype().size()));
        for _ in 0..self.rows {
            prefetch(address);
            address = address.wrapping_add(self.pitch());
        }
    }

    /// Converts the floats into rows that start every `stride` elements of `to`. Each may be
    /// followed by zeros, up to a whole vector.
    pub fn read<S: Isa>(self, isa: S, to: &mut [f32], stride: usize) {
        let columns = self.transposed();
        if !self.has_contiguous_rows() && columns.has_contiguous_rows() && self.rows >= S::LANES {
            return isa.vectorize(
                #[inline(always)]
                || with_float!(self.dtype(), T => columns.read_transposed::<S, T>(isa, to, stride)),
            );
        }
        for row in 0..self.rows {
            self.row(row).read(isa, &mut to[row * stride..]);
        }
    }

    /// Puts column `c` at `to[c * stride..]`. The rows are contiguous, and at least a vector long.
    #[inline(always)]
    fn read_transposed<S: Isa, T: Float>(self, isa: S, to: &mut [f32], stride: usize) {
        for top in (0..self.rows).step_by(S::LANES) {
            let rows = self.narrow(top..self.rows.min(top + S::LANES), 0..self.columns());
            for left in (0..self.columns()).step_by(S::LANES) {
                // The last square overlaps the one before it.
                let left = left.min(self.columns() - S::LANES);
                let rows = rows.narrow(0..rows.rows, left..left + S::LANES);
                let mut square = [isa.splat(0.0); MAX_LANES];
                unroll!(lane in ..S::LANES => {
                    if lane < rows.rows {
                        square[lane] = T::load(isa, rows.row(lane).as_slice());
                    }
                });
                isa.transpose(&mut square);
                unroll!(lane in ..S::LANES => {
                    isa.store(&mut to[(left + lane) * stride + top..], square[lane]);
                });
            }
        }
    }
}

//! A window with one axis.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use bytemuck::Pod;
use heapwise_backend::DType;

use super::Matrix;
use crate::simd::{Float, Isa, with_float};

/// Evenly spaced elements.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) start: *mut u8,
    pub(super) dtype: DType,
    /// The bytes of an element or a block, and the log of its length. Asking the dtype would put a
    /// jump in inner loops.
    size: u16,
    block_shift: u8,
    pub(super) len: usize,
    pub(super) stride: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a> Row<'a> {
    /// All of some memory, which is aligned for `dtype` and lives for `'a`.
    pub(super) fn new(start: *mut u8, dtype: DType, len: usize) -> Self {
        let (size, block_shift) = (dtype.size() as u16, dtype.block_len().ilog2() as u8);
        Self { start, dtype, size, block_shift, len, stride: 1, memory: PhantomData }
    }

    /// The bytes of so many elements, which are inside a buffer.
    #[inline(always)]
    pub(super) fn bytes(self, elements: usize) -> usize {
        (elements >> self.block_shift).wrapping_mul(self.size.into())
    }

    #[inline(always)]
    fn has_size_of<T>(self) -> bool {
        size_of::<T>() == self.size.into()
    }

    /// The same first element, with others after it.
    #[inline(always)]
    pub(super) fn reshaped(self, len: usize, stride: usize) -> Self {
        Self { len, stride, ..self }
    }

    /// The same, so many bytes on.
    #[inline(always)]
    pub(super) fn moved(self, bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(bytes), ..self }
    }

    /// A thread's own memory.
    pub fn of(values: &'a mut [f32]) -> Self {
        Self::new(values.as_mut_ptr().cast(), DType::F32, values.len())
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Every `step`th element from `first`.
    #[inline(always)]
    pub fn strided(self, first: usize, len: usize, step: usize) -> Self {
        assert!(len == 0 || first + (len - 1) * step < self.len);
        let start = self.start.wrapping_add(self.bytes(first * self.stride));
        Self { start, len, stride: if len > 1 { step * self.stride } else { 1 }, ..self }
    }

    #[inline(always)]
    pub fn narrow(self, range: Range<usize>) -> Self {
        self.strided(range.start, range.len(), 1)
    }

    /// The address and the size of the elements, which must be contiguous.
    #[inline(always)]
    pub fn raw_bytes(self) -> (*mut u8, usize) {
        assert!(self.stride == 1);
        (self.start, self.bytes(self.len))
    }

    /// Whether it is contiguous elements of this dtype.
    #[inline(always)]
    pub fn holds(self, dtype: DType) -> bool {
        self.stride == 1 && self.dtype == dtype
    }

    /// The words of contiguous elements that have one or two each.
    #[inline(always)]
    pub fn words(self) -> &'a [u32] {
        bytemuck::cast_slice(self.blocks())
    }

    /// The same, to write them.
    #[inline(always)]
    pub fn with_words(self, write: impl FnOnce(&mut [u32])) {
        self.with_bytes(
            #[inline(always)]
            |bytes| write(bytemuck::cast_slice_mut(bytes)),
        );
    }

    /// Writes contiguous f32.
    #[inline(always)]
    pub fn with_floats(self, write: impl FnOnce(&mut [f32])) {
        assert!(self.holds(DType::F32));
        // SAFETY: the row is contiguous f32; otherwise as in `with_bytes`.
        write(unsafe { slice::from_raw_parts_mut(self.start.cast(), self.len) });
    }

    /// Writes the bytes of contiguous elements.
    #[inline(always)]
    pub fn with_bytes(self, write: impl FnOnce(&mut [u8])) {
        let (start, bytes) = self.raw_bytes();
        // SAFETY: the bytes are the row's own; otherwise as in `set`. Callers read no part of an output
        // while they write it.
        write(unsafe { slice::from_raw_parts_mut(start, bytes) });
    }

    /// The bytes of contiguous elements, which may be quantised.
    #[inline(always)]
    pub fn blocks(self) -> &'a [u8] {
        let (start, bytes) = self.raw_bytes();
        // SAFETY: as in `as_slice`. Both the start and the size are rounded down to whole blocks.
        unsafe { slice::from_raw_parts(start, bytes) }
    }

    /// The elements, which must be contiguous and of the size of `T`.
    #[inline(always)]
    pub fn as_slice<T: Pod>(self) -> &'a [T] {
        assert!(self.stride == 1 && self.has_size_of::<T>());
        // SAFETY: the row is inside its buffer and aligned for its elements, any bits are a `T`,
        // and by the promise of `Slots::new` nothing writes what this task reads.
        unsafe { slice::from_raw_parts(self.start.cast(), self.len) }
    }

    #[inline(always)]
    fn address<T: Pod>(self, index: usize) -> *mut T {
        assert!(index < self.len && self.has_size_of::<T>());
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
    #[inline(always)]
    pub fn read_bits<T: Pod>(self, to: &mut [T]) {
        match self.stride {
            0 => to.fill(self.get(0)),
            1 => to.copy_from_slice(self.as_slice()),
            _ => to.iter_mut().enumerate().for_each(|(index, to)| *to = self.get(index)),
        }
    }

    /// Copies the bits of the element at each id, or zeros if there is none.
    #[inline(always)]
    pub fn gather<T: Pod>(self, ids: &[u32], to: &mut [T]) {
        assert!(self.has_size_of::<T>() && self.len > 0);
        let (start, zero) = (self.start.cast::<T>().cast_const(), T::zeroed());
        for (to, &id) in to.iter_mut().zip(ids) {
            let own = start.wrapping_add((id as usize).wrapping_mul(self.stride));
            let address =
                std::hint::select_unpredictable((id as usize) < self.len, own, &raw const zero);
            // SAFETY: it is that of `zero` or of an element, whose size was checked; otherwise as in `as_slice`.
            *to = unsafe { address.read() };
        }
    }

    /// Extends narrow integers to 32 bits.
    #[inline(always)]
    pub fn read_widened<T: Pod + Into<i32>>(self, to: &mut [i32]) {
        match self.stride {
            0 => to.fill(self.get::<T>(0).into()),
            1 => to.iter_mut().zip(self.as_slice::<T>()).for_each(|(to, &from)| *to = from.into()),
            _ => {
                to.iter_mut().enumerate().for_each(|(index, to)| *to = self.get::<T>(index).into())
            }
        }
    }

    #[inline(always)]
    pub fn write_narrowed<T: Pod>(self, from: &[u32], narrow: impl Fn(u32) -> T) {
        for (piece, words) in from.chunks(64).enumerate() {
            let mut bits = [T::zeroed(); 64];
            bits.iter_mut().zip(words).for_each(|(own, &word)| *own = narrow(word));
            self.narrow(64 * piece..64 * piece + words.len()).write_bits(&bits[..words.len()]);
        }
    }

    /// Sorts contiguous i32 or i64.
    pub fn sort(self) {
        self.with_bytes(|bytes| match self.dtype {
            DType::I32 => bytemuck::cast_slice_mut::<_, i32>(bytes).sort_unstable(),
            _ => bytemuck::cast_slice_mut::<_, i64>(bytes).sort_unstable(),
        });
    }

    #[inline(always)]
    pub fn write_bits<T: Pod>(self, from: &[T]) {
        assert!(from.len() == self.len && self.has_size_of::<T>());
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
                Some(from) if from.stride == 1 && to.len > 1 => to.write_bits(from.as_slice::<T>()),
                Some(from) => (0..to.len).for_each(|index| to.set(index, from.get::<T>(index))),
                None => (0..to.len).for_each(|index| to.set(index, T::zeroed())),
            }
        }
        match self.size {
            1 => assign::<u8>(self, from),
            2 => assign::<u16>(self, from),
            4 => assign::<u32>(self, from),
            _ => assign::<u64>(self, from),
        }
    }

    /// Converts floats or quantised elements into the start of `to`, and returns that part.
    pub fn read<S: Isa>(self, isa: S, to: &mut [f32]) -> &mut [f32] {
        let to = &mut to[..self.len];
        if self.dtype.is_quantized() {
            Matrix::new(self, 0, [1, self.len], [0, 1]).read(isa, to, 0);
            return to;
        }
        isa.vectorize(
            #[inline(always)]
            || with_float!(self.dtype, T => self.read_as::<S, T>(isa, to)),
        );
        to
    }

    /// The elements, which are `T`s, as f32: where they lie if they can be, and else in `spare`.
    #[inline(always)]
    pub fn floats<'s, S: Isa, T: Float>(self, isa: S, spare: &'s mut [f32]) -> &'s [f32]
    where
        'a: 's,
    {
        if size_of::<T>() == size_of::<f32>() && self.stride == 1 {
            return self.as_slice();
        }
        self.read_as::<S, T>(isa, &mut spare[..self.len]);
        &spare[..self.len]
    }

    #[inline(always)]
    pub(super) fn read_as<S: Isa, T: Float>(self, isa: S, to: &mut [f32]) {
        match self.stride {
            0 => to.fill(self.get::<T>(0).widen()),
            1 => T::widen_all(isa, self.as_slice(), to),
            2 if self.len > S::LANES => {
                T::widen_strided(isa, self.reshaped(2 * self.len - 1, 1).as_slice(), 2, to)
            }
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
    pub(super) fn write_as<S: Isa, T: Float>(self, isa: S, from: &[f32]) {
        if self.stride != 1 || self.len == 0 {
            return from.iter().enumerate().for_each(|(i, &from)| self.set(i, T::narrow(from)));
        }
        // SAFETY: the row is contiguous, and `address` checked the size; otherwise as in `set`.
        T::narrow_all(isa, from, unsafe { slice::from_raw_parts_mut(self.address(0), self.len) });
    }
}

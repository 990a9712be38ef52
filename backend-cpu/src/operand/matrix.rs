//! A window with two axes.

use std::ops::Range;

use bytemuck::Pod;
use heapwise_backend::DType;

use super::Row;
use crate::simd::blocks::{self, Format, with_format};
use crate::simd::{Float, Isa, LINE, MAX_LANES, prefetch, unroll, with_float};

/// How many rows ahead of its use a row is asked for.
const ROWS_AHEAD: usize = 16;

/// Evenly spaced rows.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    first: Row<'a>,
    rows: usize,
    stride: usize,
    pitch: usize,
}

impl<'a> Matrix<'a> {
    /// The elements of `whole` at these strides from `offset`.
    #[inline(always)]
    pub fn new(whole: Row<'a>, offset: usize, shape: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(offset + (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] < whole.len);
        let first = whole.strided(offset, shape[1], strides[1]);
        Self::from_first(first, shape[0], strides[0] * whole.stride)
    }

    #[inline(always)]
    fn from_first(first: Row<'a>, rows: usize, stride: usize) -> Self {
        Self { first, rows, stride, pitch: first.bytes(stride) }
    }

    /// The rows that start every `stride` elements of a thread's own memory.
    pub fn of(values: &'a mut [f32], shape: [usize; 2], stride: usize) -> Self {
        Self::new(Row::of(values), 0, shape, [stride, 1])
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
        self.pitch
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> Row<'a> {
        assert!(index < self.rows);
        self.first.moved(index.wrapping_mul(self.pitch()))
    }

    #[inline(always)]
    pub fn narrow(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows);
        Self { first: self.row(rows.start).narrow(columns), rows: rows.len(), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let stride = if self.rows > 1 { self.stride } else { 1 };
        let first = self.first.reshaped(self.rows, stride);
        Self::from_first(first, self.first.len, self.first.stride)
    }

    /// Contiguous rows of bf16 as half as many f32, to move them, if each pair is a word.
    #[cfg(target_arch = "x86_64")]
    pub fn bf16_pairs(self) -> Option<Self> {
        let is_whole = [self.first.start.addr() / 2, self.stride, self.columns()]
            .iter()
            .all(|n| n.is_multiple_of(2));
        let first = Row::new(self.first.start, DType::F32, self.columns() / 2);
        (self.first.holds(DType::BF16) && is_whole)
            .then(|| Self::from_first(first, self.rows, self.stride / 2))
    }

    /// An input's memory from its first element to its last, and the distance between its contiguous rows.
    #[inline(always)]
    pub fn span<T: Pod>(self) -> (&'a [T], usize) {
        assert!(self.has_contiguous_rows());
        let len = (self.rows - 1) * self.stride + self.columns();
        (self.first.reshaped(len, 1).as_slice(), self.stride)
    }

    /// Copies a matrix of the same shape and dtype. The rows of both are contiguous, and at least half a
    /// cache line long.
    #[inline(always)]
    pub fn copy_rows(self, from: Self) {
        #[inline(always)]
        fn copy<const N: usize>(from: &[u8], to: &mut [u8]) {
            let (pieces, last) = (from.as_chunks::<N>().0, from.len() - N);
            // The compiler would make a call to `memcpy` of a plain loop, which costs more than a short row.
            for (to, piece) in to.as_chunks_mut::<N>().0.iter_mut().zip(pieces) {
                *to = *piece;
                std::hint::black_box(());
            }
            to[last..][..N].copy_from_slice(&from[last..]);
        }
        for row in 0..self.rows {
            let from = from.row(row).blocks();
            self.row(row).with_bytes(
                #[inline(always)]
                |to| {
                    if from.len() < LINE {
                        copy::<{ LINE / 2 }>(from, to)
                    } else {
                        copy::<LINE>(from, to)
                    }
                },
            );
        }
    }

    /// Asks for the cache line that each row has at `column`.
    #[inline(always)]
    pub fn prefetch_column(self, column: usize) {
        let mut address = self.first.start.wrapping_add(self.first.bytes(column));
        for _ in 0..self.rows {
            prefetch(address);
            address = address.wrapping_add(self.pitch());
        }
    }

    /// Converts the elements into rows that start every `stride` elements of `to`. Each may be
    /// followed by zeros, up to a whole vector.
    pub fn read<S: Isa>(self, isa: S, to: &mut [f32], stride: usize) {
        let columns = self.transposed();
        if self.dtype().is_quantized() {
            with_format!(self.dtype(), F => self.decode_rows::<S, F>(isa, to, stride));
        } else if self.is_worth_transposing::<S>() {
            isa.vectorize(
                #[inline(always)]
                move || with_float!(self.dtype(), T => columns.transpose::<S, T>(isa, to, stride)),
            );
        } else {
            self.read_exactly(isa, to, stride);
        }
    }

    fn is_worth_transposing<S: Isa>(self) -> bool {
        !self.has_contiguous_rows() && self.stride == 1 && self.rows >= S::LANES
    }

    /// All the elements, if its rows follow one another, as do those `stride` apart on the other side.
    fn as_one_row(self, stride: usize) -> Option<Row<'a>> {
        (self.has_contiguous_rows() && self.stride == self.columns() && stride == self.columns())
            .then(|| self.first.reshaped(self.rows * stride, 1))
    }

    /// The same as [`read`](Self::read) for floats, with nothing after each row.
    pub fn read_exactly<S: Isa>(self, isa: S, to: &mut [f32], stride: usize) {
        if let Some(all) = self.as_one_row(stride) {
            all.read(isa, to);
            return;
        }
        let interleaves = self.stride == 1 && stride == self.columns() && self.rows >= S::LANES;
        if interleaves && self.columns() > 4 && self.first.stride > 1 {
            // The zeros after each row are overwritten by those that follow, so the last are read apart.
            let spill = self.columns().next_multiple_of(S::LANES) - self.columns();
            let early = self.rows - spill.div_ceil(stride);
            if early >= S::LANES {
                self.narrow(0..early, 0..stride).read(isa, to, stride);
                if early < self.rows {
                    let late = self.narrow(early..self.rows, 0..stride);
                    late.read_exactly(isa, &mut to[early * stride..], stride);
                }
                return;
            }
        }
        isa.vectorize(
            #[inline(always)]
            move || {
                with_float!(self.dtype(), T => match self.columns() {
                    2 if interleaves => self.interleave::<T, 2>(to),
                    3 if interleaves => self.interleave::<T, 3>(to),
                    4 if interleaves => self.interleave::<T, 4>(to),
                    _ if self.first.stride == 0 && self.columns() >= S::LANES => {
                        self.spread::<S, T>(isa, to, stride)
                    }
                    _ => self.read_rows::<S, T>(isa, to, stride),
                })
            },
        );
    }

    /// Reads a few contiguous columns into dense rows. The compiler makes shuffles of it.
    #[inline(always)]
    fn interleave<T: Float, const COLUMNS: usize>(self, to: &mut [f32]) {
        let to = &mut to.as_chunks_mut::<COLUMNS>().0[..self.rows];
        let mut columns: [&[T]; COLUMNS] = [&[]; COLUMNS];
        unroll!(at in ..COLUMNS => { columns[at] = &self.transposed().row(at).as_slice()[..to.len()] });
        for (row, to) in to.iter_mut().enumerate() {
            unroll!(at in ..COLUMNS => { to[at] = columns[at][row].widen() });
        }
    }

    /// Reads rows that each repeat one element, for at least a vector.
    #[inline(always)]
    fn spread<S: Isa, T: Float>(self, isa: S, to: &mut [f32], stride: usize) {
        let (column, last) = (self.transposed().row(0), self.columns() - S::LANES);
        for row in 0..self.rows {
            let value = isa.splat(column.get::<T>(row).widen());
            let to = &mut to[row * stride..][..last + S::LANES];
            to[..last].chunks_exact_mut(S::LANES).for_each(|to| isa.store(to, value));
            isa.store(&mut to[last - last % S::LANES..], value);
            isa.store(&mut to[last..], value);
        }
    }

    /// Rounds rows that start every `stride` elements of `from` into the matrix.
    pub fn write<S: Isa>(self, isa: S, from: &[f32], stride: usize) {
        if let Some(all) = self.as_one_row(stride) {
            return all.write(isa, from);
        }
        isa.vectorize(
            #[inline(always)]
            move || {
                with_float!(self.dtype(), T => if self.is_worth_transposing::<S>() && self.columns() >= S::LANES {
                    self.transposed().write_columns::<S, T>(isa, from, stride);
                } else {
                    for row in 0..self.rows {
                        self.row(row).write_as::<S, T>(isa, &from[row * stride..][..self.columns()]);
                    }
                })
            },
        );
    }

    /// Takes column `c` from `from[c * stride..]`. The rows are contiguous, and both sides are at least a
    /// vector long. The last squares overlap those before them.
    #[inline(always)]
    fn write_columns<S: Isa, T: Float>(self, isa: S, from: &[f32], stride: usize) {
        let starts =
            |len: usize| (0..len).step_by(S::LANES).map(move |start| start.min(len - S::LANES));
        for top in starts(self.rows) {
            for left in starts(self.columns()) {
                let rows = self.narrow(top..top + S::LANES, left..left + S::LANES);
                let mut square = [isa.splat(0.0); MAX_LANES];
                unroll!(lane in ..S::LANES => {
                    square[lane] = isa.load(&from[(left + lane) * stride + top..]);
                });
                isa.transpose(&mut square);
                unroll!(lane in ..S::LANES => {
                    rows.row(lane).write_as::<S, T>(isa, bytemuck::cast_slice(&[square[lane]]));
                });
            }
        }
    }

    #[inline(never)]
    fn decode_rows<S: Isa, F: Format>(self, isa: S, to: &mut [f32], stride: usize) {
        isa.vectorize(
            #[inline(always)]
            move || {
                for row in 0..self.rows {
                    let blocks = self.row(row).blocks().chunks_exact(F::BLOCKS.bytes);
                    for (block, to) in
                        blocks.zip(to[row * stride..].chunks_exact_mut(F::BLOCKS.len))
                    {
                        prefetch(block.as_ptr().wrapping_add(ROWS_AHEAD.wrapping_mul(self.pitch)));
                        blocks::decode::<S, F>(
                            isa,
                            block,
                            #[inline(always)]
                            |at, vector| isa.store(&mut to[at * S::LANES..], vector),
                        );
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn read_rows<S: Isa, T: Float>(self, isa: S, to: &mut [f32], stride: usize) {
        // The hardware does not see a jump from one row to the next.
        let jumps = self.has_contiguous_rows() && self.stride > self.columns() + MAX_LANES;
        for row in 0..self.rows {
            if jumps && row + ROWS_AHEAD < self.rows {
                let ahead = self.row(row + ROWS_AHEAD).as_slice::<T>();
                ahead.chunks(LINE / size_of::<T>()).for_each(|line| prefetch(line.as_ptr().cast()));
            }
            self.row(row).read_as::<S, T>(isa, &mut to[row * stride..][..self.columns()]);
        }
    }

    /// Puts column `c` at `to[c * stride..]`. The rows are contiguous, and at least a vector long.
    #[inline(always)]
    fn transpose<S: Isa, T: Float>(self, isa: S, to: &mut [f32], stride: usize) {
        // What is short of a vector goes first, so that its zeros may be overwritten.
        let whole = self.rows - self.rows % S::LANES;
        for top in (whole..self.rows).take(1).chain((0..whole).step_by(S::LANES)) {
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

//! Matrix products for cuBLASLt, or for our own GEMM where it takes them.
//!
//! Both take operands of one dtype, each with a stride of 1 along one axis. Any other operand is
//! staged: converted, or decoded, to or from scratch memory, a tile at a time so that the scratch
//! stays small.

use heapwise_backend::{DType, Linear, LinearPart, MatMul, View};

use super::{Address, Launch, Schedule, gemm, matvec, shape};

/// The bytes of one operand that are staged at a time.
const STAGED_BYTES: usize = 32 << 20;
const STAGED_BYTES_PER_MULTIPROCESSOR: usize = 1 << 20;
/// cuBLASLt's kernels spread the batch, and tiles of the result, over axes of 65,535 blocks.
const MAX_BATCH: usize = 65_535;
const MAX_SIDE: usize = 1 << 19;

/// `out = a × b + addend` in cuBLASLt's terms. `addend` and `out` are not transposed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub batch: usize,
    pub a: Matrix,
    pub b: Matrix,
    pub addend: Option<Matrix>,
    pub out: Matrix,
}

/// A batch of matrices, each stored as lines of neighbouring elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub dtype: DType,
    /// Whether the lines are columns instead of rows.
    pub transposed: bool,
    pub lines: usize,
    pub line_length: usize,
    pub line_stride: usize,
    pub batch_stride: usize,
    /// The bytes that divide the address of every matrix of the batch.
    pub alignment: u32,
}

impl Matrix {
    /// Describes `[batch, rows, columns]`, if its rows are lines.
    fn by_rows(view: &View) -> Option<Self> {
        let [batch, lines, line_length] = shape(view);
        let line_stride = if lines == 1 { line_length } else { view.strides[1] };
        let batch_stride = if batch == 1 { 0 } else { view.strides[0] };
        let starts = ((view.offset | batch_stride) * view.dtype.size()) | 256;
        (view.has_contiguous_rows() && line_stride >= line_length).then_some(Self {
            dtype: view.dtype,
            transposed: false,
            lines,
            line_length,
            line_stride,
            batch_stride,
            alignment: 1 << starts.trailing_zeros(),
        })
    }

    /// The same for an addend, which may be one row that repeats.
    fn of_addend(view: &View) -> Option<Self> {
        if view.strides[1] != 0 || view.shape[1] == 1 {
            return Self::by_rows(view);
        }
        Some(Self { lines: view.shape[1], line_stride: 0, ..Self::by_rows(&view.part(1, 0, 1))? })
    }

    fn of(view: &View) -> Option<Self> {
        let by_columns =
            || Some(Self { transposed: true, ..Self::by_rows(&view.transposed(1, 2))? });
        Self::by_rows(view).or_else(by_columns)
    }
}

/// The part of a view of three axes in a range of each, given by its start and its length.
fn window(view: &View, ranges: [(usize, usize); 3]) -> View {
    let narrow =
        |view: View, (axis, (start, length))| view.with_layout(view.narrow(axis, start, length));
    ranges.into_iter().enumerate().fold(view.clone(), narrow)
}

/// The stride of staged lines. At multiples of 8 cuBLASLt uses its fastest kernels, which is not
/// worth multiplying the size of short lines for.
fn padded(length: usize) -> usize {
    if length < 64 { length } else { length.next_multiple_of(8) }
}

/// Cuts `0..length` into ranges of at most `step`.
fn ranges(length: usize, step: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..length).step_by(step).map(move |start| (start, step.min(length - start)))
}

/// Whether a linear step is a product and at most an addend. The engine runs the other fusions as
/// their parts, which beside a large product costs little.
pub fn is_one_product(linear: &Linear) -> bool {
    linear.norm.is_none() && linear.expr().is_none() && linear.parts.len() == 1
}

/// A batch of one product, as a linear layer.
fn as_linear(a: &View, b: &View, addend: Option<&View>, out: &View) -> Option<Linear> {
    let matrix = |view: &View| view.with_layout(view.select(0, 0));
    let weight = matrix(&b.transposed(1, 2));
    let part = LinearPart { weight, addend: addend.map(matrix), out: matrix(out) };
    (out.shape[0] == 1).then(|| Linear::new(matrix(a), vec![part]))
}

impl Schedule {
    pub(super) fn matmul(&mut self, MatMul { a, b, out }: &MatMul) {
        match as_linear(a, b, None, out) {
            Some(linear) if matvec::supports(self.target, &linear) => self.matvec(&linear),
            _ => self.product(a, b, None, out),
        }
    }

    pub(super) fn linear_as_product(&mut self, linear: &Linear) {
        let batched = |view: &View| view.with_layout(view.insert_axis(0, 1));
        let LinearPart { weight, addend, out } = &linear.parts[0];
        let addend = addend.as_ref().map(batched);
        let b = batched(weight).transposed(1, 2);
        self.product(&batched(&linear.x), &b, addend.as_ref(), &batched(out));
    }

    fn product(&mut self, a: &View, b: &View, addend: Option<&View>, out: &View) {
        let lacks_bf16 = a.dtype == DType::BF16 && !self.target.has_bf16();
        let dtype = if lacks_bf16 { DType::F32 } else { a.dtype };
        let direct = |view: &View| view.dtype == dtype && Matrix::of(view).is_some();
        let direct_out = (out.dtype == dtype || out.dtype == DType::F32)
            && Matrix::by_rows(out).is_some()
            && addend.is_none_or(|addend| {
                addend.dtype == out.dtype && Matrix::of_addend(addend).is_some()
            });

        let ([batch, m, k], n) = (shape(a), b.shape[2]);
        let staged_a = (!direct(a)).then_some(dtype);
        let staged_b = (!direct(b)).then_some(dtype);
        let staged_out = (!direct_out).then_some(DType::F32);
        // How many pieces of `elements` fit in the stage of an operand, if it has one.
        let fitting = |staged: Option<DType>, elements: usize| {
            let count = staged.map_or(MAX_SIDE, |dtype| STAGED_BYTES / dtype.size() / elements);
            if count > 256 { count.min(MAX_SIDE) / 256 * 256 } else { count.max(1) }
        };
        // Parts of a layer's weight would leave a large GPU half idle.
        let whole_bytes = STAGED_BYTES_PER_MULTIPROCESSOR * self.target.multiprocessors;
        let is_whole = dtype.size() == 2 && n * padded(k) * dtype.size() <= whole_bytes;
        let tile_n = n
            .min(fitting(staged_b.filter(|_| !is_whole), padded(k)))
            .min(fitting(staged_out, m.min(1024)));
        let tile_m = m.min(fitting(staged_a, padded(k))).min(fitting(staged_out, padded(tile_n)));
        let tile_batch = (batch.min(MAX_BATCH))
            .min(fitting(staged_a, padded(tile_m) * padded(k)))
            .min(fitting(staged_b, padded(k) * padded(tile_n)))
            .min(fitting(staged_out, tile_m * padded(tile_n)));

        for batches in ranges(batch, tile_batch) {
            for columns in ranges(n, tile_n) {
                self.scratch_in_use = 0;
                let b = self.staged(window(b, [batches, (0, k), columns]), staged_b);
                let held = self.scratch_in_use;
                for rows in ranges(m, tile_m) {
                    self.scratch_in_use = held;
                    let a = self.staged(window(a, [batches, rows, (0, k)]), staged_a);
                    let addend = addend.map(|addend| window(addend, [batches, rows, columns]));
                    let out = window(out, [batches, rows, columns]);
                    if let Some(dtype) = staged_out {
                        let sums = self.padded_temporary(dtype, shape(&out));
                        self.direct_product(&a, &b, None, &sums);
                        self.convert(&sums, addend.as_ref(), &out);
                    } else {
                        self.direct_product(&a, &b, addend.as_ref(), &out);
                    }
                }
            }
        }
    }

    fn padded_temporary(&mut self, dtype: DType, [batch, rows, columns]: [usize; 3]) -> View {
        let whole = self.temporary(dtype, &[batch, rows, padded(columns)]);
        whole.with_layout(whole.narrow(2, 0, columns))
    }

    /// The operand itself without a `dtype`, and otherwise a copy of it in that dtype.
    fn staged(&mut self, operand: View, dtype: Option<DType>) -> View {
        let Some(dtype) = dtype else { return operand };
        // Keeping the order of the elements lets the copy read and write whole vectors.
        // What is quantised is a layer's weight, whose blocks run down its columns.
        let by_columns = operand.dtype.is_quantized()
            || (!operand.has_contiguous_rows() && operand.strides[1] == 1);
        let orient = |view: &View| if by_columns { view.transposed(1, 2) } else { view.clone() };
        let mut source = orient(&operand);
        if source.strides[0] == 0 {
            source.layout = source.narrow(0, 0, 1);
        }
        let mut copy = self.padded_temporary(dtype, shape(&source));
        if source.dtype.is_quantized() {
            let [table, out] = [&source, &copy].map(|view| view.with_layout(view.select(0, 0)));
            self.decode(&table, None, &out);
        } else {
            self.convert(&source, None, &copy);
        }
        if source.strides[0] == 0 {
            copy.layout = copy.select(0, 0).insert_axis(0, operand.shape[0]);
        }
        orient(&copy)
    }

    fn direct_product(&mut self, a: &View, b: &View, addend: Option<&View>, out: &View) {
        if let Some(linear) = as_linear(a, b, addend, out)
            && gemm::supports(self.target, &linear)
        {
            return self.gemm(&linear);
        }
        let describe = |view| Matrix::of(view).expect("`product` stages what has no lines");
        let gemm = Gemm {
            batch: out.shape[0],
            a: describe(a),
            b: describe(b),
            addend: addend.and_then(Matrix::of_addend),
            out: describe(out),
        };
        let operands = [a, b, addend.unwrap_or(out), out].map(Address::of);
        self.launches.push(Launch::Gemm { gemm, operands });
    }
}

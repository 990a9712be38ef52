//! A batch of products whose operands all stay in L1, so that they need no packing.
//!
//! Tiling: a task takes some of the batch. A few rows of a product at a time run along its columns.

use heapwise_backend::{DType, MatMul};

use crate::kernels::{Phase, Phases, Split, Workspace, overlapping};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES, unroll};

/// The longest side of a matrix.
const MAX_SIDE: usize = 4 * MAX_LANES;

/// The rows that share their loads.
const ROWS: usize = 8;

/// Says whether it has taken the step.
pub fn add<S: Isa>(phases: &mut Phases, isa: S, step @ MatMul { a, b, .. }: &MatMul) -> bool {
    let (batch, [m, k, n]) = (a.shape[0], [a.shape[1], a.shape[2], b.shape[2]]);
    let fills_bf16_tiles = a.dtype == DType::BF16 && [m, k, n].iter().all(|side| side % 32 == 0);
    if m.min(n) < ROWS || m.max(k).max(n) > MAX_SIDE || fills_bf16_tiles {
        return false;
    }
    let products = phases.split(batch, m * k + k * n + m * n);
    phases.push(SmallPhase { isa, step: step.clone(), products });
    true
}

struct SmallPhase<S> {
    isa: S,
    step: MatMul,
    products: Split,
}

impl<S: Isa> Phase for SmallPhase<S> {
    fn tasks(&self) -> usize {
        self.products.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, MatMul { a, b, out }) = (self.isa, &self.step);
        let [m, k, n] = [a.shape[1], a.shape[2], b.shape[2]];
        let (views, pitch) = ([a, b, out].map(|own| slots.bind(own)), n.next_multiple_of(S::LANES));
        let [left, right, sums] = [(); 3].map(|()| workspace.take(MAX_SIDE * MAX_SIDE));
        // Stale numbers in the unused lanes might be subnormal, and slow.
        right[..k * pitch].fill(0.0);
        for product in self.products.piece(task) {
            let [a, b, out] = views.map(|own| own.matrix(&[product]));
            let ((a, down), (b, across)) = (floats(isa, a, k, left), floats(isa, b, pitch, right));
            isa.vectorize(
                #[inline(always)]
                || {
                    for top in overlapping(m, ROWS) {
                        let mut rows = [a; ROWS];
                        unroll!(row in ..ROWS => { rows[row] = &a[(top + row) * down..][..k] });
                        for column in (0..pitch).step_by(S::LANES) {
                            let mut totals = [isa.splat(0.0); ROWS];
                            for at in 0..k {
                                let values = isa.load(&b[at * across + column..]);
                                unroll!(row in ..ROWS => {
                                    totals[row] = isa.mul_add(values, isa.splat(rows[row][at]), totals[row]);
                                });
                            }
                            unroll!(row in ..ROWS => {
                                isa.store(&mut sums[(top + row) * pitch + column..], totals[row]);
                            });
                        }
                    }
                },
            );
            out.write(isa, sums, pitch);
        }
    }
}

/// Rows of at least so many f32 and the distance between them: where they lie if they can be, or else in `spare`.
fn floats<'a, S: Isa>(
    isa: S,
    x: Matrix<'a>,
    width: usize,
    spare: &'a mut [f32],
) -> (&'a [f32], usize) {
    if x.row(0).holds(DType::F32) && x.columns() == width {
        return x.span();
    }
    let pitch = width.next_multiple_of(S::LANES);
    x.read(isa, spare, pitch);
    (spare, pitch)
}

//! A batch of products that are each smaller than the cost of packing them.
//!
//! Tiling: a task takes some of the batch, `MAX_LANES` products at a time, and vectors run along those.

use heapwise_backend::{MatMul, View};

use crate::kernels::{Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, unroll};

/// The most multiply-adds in a product.
const MAX_WORK: usize = 1 << 10;

/// Says whether it has taken the step.
pub fn add<S: Isa>(phases: &mut Phases, isa: S, MatMul { a, b, out }: &MatMul) -> bool {
    let (batch, [m, k, n]) = (a.shape[0], [a.shape[1], a.shape[2], b.shape[2]]);
    if batch < MAX_LANES || m.saturating_mul(k).saturating_mul(n) > MAX_WORK {
        return false;
    }
    let flat = |view: &View| {
        Some(view.with_layout(view.reshape(&[batch, view.shape[1] * view.shape[2]])?))
            .filter(|own| own.dtype.is_float())
    };
    let [Some(a), Some(b), Some(out)] = [a, b, out].map(flat) else { return false };
    let products = phases.split(batch, m * k + k * n + m * n);
    phases.push(TinyPhase { isa, views: [a, b, out], sides: [m, k, n], products });
    true
}

struct TinyPhase<S> {
    isa: S,
    /// Both operands and the result, with a row for each matrix.
    views: [View; 3],
    sides: [usize; 3],
    products: Split,
}

impl<S: Isa> Phase for TinyPhase<S> {
    fn tasks(&self) -> usize {
        self.products.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, [m, k, n]) = (self.isa, self.sides);
        let matrices = self.views.each_ref().map(|view| slots.matrix(view, &[]));
        let [a, b, out] = matrices.map(|own| workspace.take(own.columns() * MAX_LANES));
        // Stale numbers in the unused lanes might be subnormal, and slow.
        a.fill(0.0);
        b.fill(0.0);
        for some in blocks(self.products.piece(task), MAX_LANES) {
            let [left, right, results] =
                matrices.map(|own| own.narrow(some.clone(), 0..own.columns()).transposed());
            left.read(isa, a, MAX_LANES);
            right.read(isa, b, MAX_LANES);
            isa.vectorize(
                #[inline(always)]
                || {
                    let [a, b] = [&*a, &*b].map(|own| own.as_chunks::<MAX_LANES>().0);
                    for (row, to) in (0..m).zip(out.chunks_exact_mut(n * MAX_LANES)) {
                        for (column, to) in to.as_chunks_mut::<MAX_LANES>().0.iter_mut().enumerate() {
                            let mut sums = [isa.splat(0.0); 4];
                            for (a, b) in a[row * k..][..k].iter().zip(b[column..].iter().step_by(n)) {
                                unroll!(i in ..MAX_LANES / S::LANES => {
                                    sums[i] = isa.mul_add(isa.load(&a[i * S::LANES..]), isa.load(&b[i * S::LANES..]), sums[i]);
                                });
                            }
                            unroll!(i in ..MAX_LANES / S::LANES => { isa.store(&mut to[i * S::LANES..], sums[i]) });
                        }
                    }
                },
            );
            results.write(isa, out, MAX_LANES);
        }
    }
}

//! matmul and linear: out = gated(norm(x) × gateᵀ, norm(x) × weightᵀ) + addend, or with no gate
//! out = epilogue(operand, norm(x) × weightᵀ + addend)
//!
//! Tiling: a task takes a block of one output, and sums over all of k. With a few rows of x, the
//! time goes in reading the weights, and `thin` streams them. Otherwise `tiled` packs both sides for a
//! microkernel: `pairs` if x is bf16 and the CPU has a unit for that, and else `floats`. `tiny` takes large
//! batches of very small matmuls, and `small` those that fit in L1.

mod floats;
pub mod grouped;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod quantized;
mod small;
mod thin;
mod tiled;
mod tiny;

use std::ops::Range;

use heapwise_backend::{DType, Linear, LinearPart, MatMul, View};

use super::expr::{Epilogue, Program, Source};
use super::stream::FEW_ROWS;
use super::tile::tile_rows;
use super::{Phase, Phases, Split, Workspace, norm};
use crate::operand::{Matrix, Row, Slots};
use crate::simd::Isa;
#[cfg(target_arch = "x86_64")]
use crate::simd::bf16_unit::{self, Bf16Unit};
use floats::Floats;

/// How a block is multiplied.
#[derive(Clone, Copy)]
enum Method {
    Thin,
    Floats,
    #[cfg(target_arch = "x86_64")]
    Pairs(Bf16Unit),
}

impl Method {
    /// That for many rows, where both sides may be rounded to `precision`; and the rows of its strips.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn tiled<S: Isa>(precision: DType) -> (Self, usize) {
        #[cfg(target_arch = "x86_64")]
        if precision == DType::BF16
            && pairs::suits::<S>()
            && let Some(unit) = Bf16Unit::fastest()
        {
            return (Self::Pairs(unit), bf16_unit::SIDE);
        }
        (Self::Floats, tile_rows::<S>())
    }

    fn multiply<S: Isa>(
        self,
        isa: S,
        block: &Block<'_>,
        epilogue: &mut Option<Epilogue<'_>>,
        workspace: Workspace<'_>,
    ) {
        match self {
            Self::Thin => thin::multiply(isa, block, epilogue, workspace),
            #[cfg(target_arch = "x86_64")]
            Self::Pairs(unit) if const { pairs::suits::<S>() } => {
                let kernel = pairs::Pairs(isa, unit);
                unit.ready(|| tiled::multiply(isa, kernel, block, epilogue, workspace));
            }
            _ => tiled::multiply(isa, Floats(isa), block, epilogue, workspace),
        }
    }
}

pub fn add_linear<S: Isa>(phases: &mut Phases, isa: S, linear: &Linear) {
    let mut product = linear.clone();
    let batched = |view: &mut View| view.layout = view.insert_axis(0, 1);
    batched(&mut product.x);
    product.gate.iter_mut().for_each(|gate| batched(&mut gate.weight));
    product.epilogue.iter_mut().flat_map(|own| &mut own.operand).for_each(batched);
    for part in &mut product.parts {
        [&mut part.weight, &mut part.out].into_iter().chain(&mut part.addend).for_each(batched);
    }
    add(phases, isa, product, linear.x.dtype);
}

pub fn add_matmul<S: Isa>(phases: &mut Phases, isa: S, step @ MatMul { a, b, out }: &MatMul) {
    if tiny::add(phases, isa, step) || small::add(phases, isa, step) {
        return;
    }
    let (mut x, mut weight, mut out) = (a.clone(), b.transposed(1, 2), out.clone());
    let (m, n) = (x.shape[1], weight.shape[1]);
    // The two sides can change places. `thin` wants x to be the short one, and `tiled` wants the
    // weight to be contiguous along k.
    let exchange = match m.min(n) {
        ..=FEW_ROWS => n < m,
        _ => x.has_contiguous_rows() && !weight.has_contiguous_rows(),
    };
    if exchange {
        (x, weight, out) = (weight, x, out.transposed(1, 2));
    }
    let parts = vec![LinearPart { weight, addend: None, out }];
    add(phases, isa, Linear::new(x, parts), a.dtype);
}

/// Adds a linear whose matrices all have a batch axis in front.
fn add<S: Isa>(phases: &mut Phases, isa: S, product: Linear, precision: DType) {
    let (batch, m, k) = (product.x.shape[0], product.x.shape[1], product.x.shape[2]);
    let n = product.parts.iter().map(|part| part.out.shape[2]).sum();
    let matrices = 1 + usize::from(product.gate.is_some());
    let gate = product.gate.iter().map(|gate| &gate.weight);
    let mut weights = product.parts.iter().map(|part| &part.weight).chain(gate);
    let streams = |weight: &View| weight.has_contiguous_rows() || weight.strides[1] == 1;
    let thin = m <= FEW_ROWS && weights.all(streams);

    // A multiply-add in a tile costs about an eighth of an element's trip from memory.
    let cost = (k * matrices).saturating_mul(m.div_ceil(FEW_ROWS));
    let tasks = phases.split(batch.saturating_mul(n), cost).pieces().div_ceil(batch);
    let (method, [height, width]) = if thin {
        (Method::Thin, [m, thin::block_width(n, tasks)])
    } else {
        let (method, strip) = Method::tiled::<S>(precision);
        (method, tiled::block_shape::<S>([m, n], matrices, tasks, strip))
    };
    let rows = Split { items: m, size: height };
    let columns = product.parts.iter().map(|part| Split { items: part.out.shape[2], size: width });
    let columns: Vec<Split> = columns.collect();
    let strips: usize = columns.iter().map(|columns| columns.pieces()).sum();
    let blocks = batch * strips * rows.pieces();
    // Only the blocks of a batch of small products are grouped.
    let blocks = if tasks > 1 {
        Split { items: blocks, size: 1 }
    } else {
        phases.split(blocks, cost.saturating_mul(width.min(n)))
    };
    let program = product.expr().map(|expr| Program::new(expr, [].into_iter(), |_| false));
    phases.push(MatMulPhase { isa, product, program, method, rows, columns, strips, blocks });
}

struct MatMulPhase<S> {
    isa: S,
    product: Linear,
    /// That of the gate or the epilogue.
    program: Option<Program>,
    method: Method,
    rows: Split,
    /// The columns of each part.
    columns: Vec<Split>,
    /// The pieces of `columns`, over all parts.
    strips: usize,
    /// The blocks, ordered by batch, strip and rows, as tasks.
    blocks: Split,
}

impl<S: Isa> Phase for MatMulPhase<S> {
    fn tasks(&self) -> usize {
        self.blocks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let mut epilogue = self.program.as_ref().map(|own| Epilogue::new(own, &mut workspace));
        for index in self.blocks.piece(task) {
            let block = self.block(index, slots);
            self.method.multiply(self.isa, &block, &mut epilogue, workspace.lend());
        }
    }
}

impl<S: Isa> MatMulPhase<S> {
    fn block<'a>(&'a self, index: usize, slots: Slots<'a>) -> Block<'a> {
        let (rows, index) = self.rows.unravel(index);
        let (batch, mut strip, mut part) = (index / self.strips, index % self.strips, 0);
        while strip >= self.columns[part].pieces() {
            strip -= self.columns[part].pieces();
            part += 1;
        }
        let columns = self.columns[part].piece(strip);
        let Linear { x, norm, gate, parts, .. } = &self.product;
        let depth = 0..x.shape[2];
        let matrix = |view: &View, rows: &Range<usize>, columns: &Range<usize>| {
            slots.matrix(view, &[batch]).narrow(rows.clone(), columns.clone())
        };
        Block {
            x: matrix(x, &rows, &depth),
            norm: norm.as_ref().map(|norm| (slots.row(&norm.weight, &[]), norm.eps)),
            weight: matrix(&parts[part].weight, &columns, &depth),
            gate: gate.as_ref().map(|gate| matrix(&gate.weight, &columns, &depth)),
            operand: self.product.operand().map(|operand| matrix(operand, &rows, &columns)),
            addend: parts[part].addend.as_ref().map(|addend| matrix(addend, &rows, &columns)),
            out: matrix(&parts[part].out, &rows, &columns),
        }
    }
}

/// The operands of one block of an output.
struct Block<'a> {
    x: Matrix<'a>,
    /// The weight and the epsilon.
    norm: Option<(Row<'a>, f32)>,
    weight: Matrix<'a>,
    gate: Option<Matrix<'a>>,
    operand: Option<Matrix<'a>>,
    addend: Option<Matrix<'a>>,
    out: Matrix<'a>,
}

impl<'a> Block<'a> {
    /// The weight, and then the gate's if there is one.
    fn weights(&self) -> impl Iterator<Item = Matrix<'a>> + Clone {
        std::iter::once(self.weight).chain(self.gate)
    }

    /// Fills `factors` with the norm's factor for each row of x, if there is a norm.
    fn norm_factors<S: Isa>(&self, isa: S, factors: &mut [f32], mut workspace: Workspace<'_>) {
        if let Some((_, eps)) = self.norm {
            for (row, factor) in factors[..self.x.rows()].iter_mut().enumerate() {
                *factor = norm::factor(isa, self.x.row(row), eps, workspace.lend());
            }
        }
    }

    /// Combines `sums` with `gates`, if there is a gate, and gives the results, which may be in `spare`.
    fn apply_gate<'s, S: Isa>(
        &self,
        isa: S,
        gate: &mut Option<Epilogue<'_>>,
        sums: &'s mut [f32],
        gates: &[f32],
        spare: &mut Workspace<'s>,
    ) -> &'s mut [f32] {
        let (Some(gate), Some(_)) = (gate, self.gate) else { return sums };
        let results = spare.take(sums.len());
        gate.store(isa, Row::of(results), |input| Source::Floats([gates, sums][input]));
        results
    }

    /// Writes a row of the output, from its sums after any gate.
    fn store<S: Isa>(
        &self,
        isa: S,
        epilogue: &mut Option<Epilogue<'_>>,
        row: usize,
        sums: &mut [f32],
        mut workspace: Workspace<'_>,
    ) {
        let (sums, terms) = (&mut sums[..self.out.columns()], workspace.take(self.out.columns()));
        if let Some(addend) = self.addend {
            let addend = addend.row(row).read(isa, terms);
            isa.vectorize(
                #[inline(always)]
                || {
                    for (sum, addend) in sums.iter_mut().zip(addend) {
                        *sum += *addend;
                    }
                },
            );
        }
        let (Some(epilogue), None) = (epilogue, self.gate) else {
            return self.out.row(row).write(isa, sums);
        };
        epilogue.store(isa, self.out.row(row), |input| match self.operand.filter(|_| input == 0) {
            Some(operand) => Source::Row(operand.row(row)),
            None => Source::Floats(sums),
        });
    }
}

//! grouped_linear: out[t, c] = gated(x[t, c] × gate[e]ᵀ, x[t, c] × weight[e]ᵀ), with e = ids[t, c] - base
//!
//! Tiling: the first phase copies the rows of x to scratch memory in the order of their experts. In the
//! second, a task multiplies one expert's rows by a strip of its weights, and puts the results back in
//! the order of `ids`.

use std::ops::Range;

use heapwise_backend::{GroupedLinear, View};

use super::{Block, Method, thin, tiled};
use crate::kernels::expr::{Epilogue, Program};
use crate::kernels::rows::index_in;
use crate::kernels::stream::FEW_ROWS;
use crate::kernels::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Row, Slots};
use crate::simd::Isa;

/// The most floats of scratch memory.
const MAX_SCRATCH: usize = 1 << 28;

pub fn supports(step: &GroupedLinear) -> bool {
    let scratch = step.ids.len().saturating_mul(step.x.shape[2] + step.out.shape[2]);
    step.is_plain() && scratch <= MAX_SCRATCH
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &GroupedLinear) {
    let [experts, n, k] = [0, 1, 2].map(|axis| step.weight.shape[axis]);
    let (pairs, matrices) = (step.ids.len(), step.weights().count());
    let scratch = phases.scratch(&[pairs, k + n]);
    let groups =
        Groups { step: step.clone(), x: scratch.part(1, 0, k), out: scratch.part(1, k, n) };
    let count = pairs.min(experts);
    let tasks = phases.split(count, pairs.div_ceil(count) * k);
    phases.push(SortPhase { isa, groups: groups.clone(), tasks });

    let strips = phases.split(count * n, k * matrices).pieces().div_ceil(count);
    let (method, strip) = Method::tiled::<S>(step.x.dtype);
    let [height, width] = tiled::block_shape::<S>([pairs, n], matrices, 1, strip);
    let columns = Split { items: n, size: width.min(thin::block_width(n, strips)) };
    let program =
        step.gate.as_ref().map(|gate| Program::new(&gate.expr, [].into_iter(), |_| false));
    phases.push(MultiplyPhase { isa, groups, count, program, method, height, columns });
}

/// The rows of each expert. With fewer ids than experts, there is a group for each id, which is empty
/// unless it is the first with its expert.
#[derive(Clone)]
struct Groups {
    step: GroupedLinear,
    /// The operands in the order of their experts.
    x: View,
    out: View,
}

impl Groups {
    /// The token and the choice of each id, and its expert if it names one.
    fn ids<'a>(&self, slots: Slots<'a>) -> impl Iterator<Item = ([usize; 2], Option<usize>)> + 'a {
        let GroupedLinear { ids, base, weight, .. } = &self.step;
        let (ids, base, experts) = (slots.matrix(ids, &[]), *base as i64, weight.shape[0]);
        (0..ids.rows()).flat_map(move |token| {
            let row = ids.row(token);
            let expert = move |choice| index_in(row.integer(choice) - base, experts);
            (0..row.len()).map(move |choice| ([token, choice], expert(choice)))
        })
    }

    /// A group's expert and its rows of the scratch memory, unless it is empty.
    fn find(&self, group: usize, slots: Slots<'_>) -> Option<(usize, Range<usize>)> {
        let experts = || self.ids(slots).map(|(_, expert)| expert);
        let mut expert = group;
        if self.step.ids.len() < self.step.weight.shape[0] {
            expert = experts().nth(group)??;
            experts().take(group).all(|earlier| earlier != Some(expert)).then_some(())?;
        }
        let (start, count) = experts().flatten().fold((0, 0), |(before, own), other| {
            (before + usize::from(other < expert), own + usize::from(other == expert))
        });
        (count > 0).then_some((expert, start..start + count))
    }

    fn places(&self, expert: Option<usize>, slots: Slots<'_>) -> impl Iterator<Item = [usize; 2]> {
        self.ids(slots).filter(move |&(_, own)| own == expert).map(|(place, _)| place)
    }
}

fn convert<S: Isa>(isa: S, from: Row<'_>, to: Row<'_>, spare: &mut [f32]) {
    for part in blocks(0..from.len(), spare.len()) {
        to.narrow(part.clone()).write(isa, from.narrow(part).read(isa, spare));
    }
}

struct SortPhase<S> {
    isa: S,
    groups: Groups,
    tasks: Split,
}

impl<S: Isa> Phase for SortPhase<S> {
    fn tasks(&self) -> usize {
        self.tasks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (Groups { step, x, .. }, spare) = (&self.groups, workspace.take(BLOCK));
        for (expert, rows) in self.tasks.piece(task).flat_map(|own| self.groups.find(own, slots)) {
            for (place, row) in self.groups.places(Some(expert), slots).zip(rows) {
                convert(self.isa, slots.row(&step.x, &place), slots.row(x, &[row]), spare);
            }
        }
        if task == 0 && !step.keep_missing {
            let missing = self.groups.places(None, slots);
            missing.for_each(|place| slots.row(&step.out, &place).assign(None));
        }
    }
}

struct MultiplyPhase<S> {
    isa: S,
    groups: Groups,
    count: usize,
    /// That of the gate.
    program: Option<Program>,
    /// That for an expert with many rows, and the most that it takes at once.
    method: Method,
    height: usize,
    columns: Split,
}

impl<S: Isa> Phase for MultiplyPhase<S> {
    fn tasks(&self) -> usize {
        self.count * self.columns.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (Groups { step, x, out }, (columns, group)) =
            (&self.groups, self.columns.unravel(task));
        let Some((expert, all_rows)) = self.groups.find(group, slots) else { return };
        let mut gate = self.program.as_ref().map(|own| Epilogue::new(own, &mut workspace));
        let (x, out, depth) = (slots.matrix(x, &[]), slots.matrix(out, &[]), 0..x.shape[1]);
        let strip =
            |weight: &View| slots.matrix(weight, &[expert]).narrow(columns.clone(), depth.clone());
        let streams = step.weights().all(|own| own.has_contiguous_rows() || own.strides[1] == 1);
        for rows in blocks(all_rows.clone(), self.height) {
            let method = if rows.len() <= FEW_ROWS && streams { Method::Thin } else { self.method };
            let block = Block {
                x: x.narrow(rows.clone(), depth.clone()),
                norm: None,
                weight: strip(&step.weight),
                gate: step.gate.as_ref().map(|gate| strip(&gate.weight)),
                operand: None,
                addend: None,
                out: out.narrow(rows, columns.clone()),
            };
            method.multiply(self.isa, &block, &mut gate, workspace.lend());
        }
        let spare = workspace.take(BLOCK);
        for (place, row) in self.groups.places(Some(expert), slots).zip(all_rows) {
            let [from, to] = [out.row(row), slots.row(&step.out, &place)];
            convert(self.isa, from.narrow(columns.clone()), to.narrow(columns.clone()), spare);
        }
    }
}

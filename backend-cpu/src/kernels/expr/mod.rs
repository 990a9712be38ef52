//! Evaluates an expression a block of indices at a time. A register holds a node's values for the
//! block, so a node is one vectorised loop.

mod access;
mod affine;
mod epilogue;
mod lookahead;
mod machine;
mod matcher;
mod nodes;
mod program;

use std::ops::Range;

use heapwise_backend::{BackendError, BackendResult, Map, Node, Op, View};

use super::{WORKSPACE, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::Isa;
pub use access::{element_at, matrices, store};
pub use affine::Affine;
pub use epilogue::{Epilogue, Source};
use lookahead::Lookahead;
use machine::{Machine, Values};
pub use matcher::Matcher;
pub use program::{GRAIN, Program};

/// The shortest rows that are worth a block each, to compute once what does not change along them.
const MIN_ROW: usize = 256;

/// A map with its program.
pub struct Terms {
    /// Each layout has its own fewest axes, since indices are counted in one run.
    pub map: Map,
    program: Program,
    /// The indices in a block, such that its registers take at most half of a workspace.
    pub block: usize,
    /// If blocks must not cross them, the length of the rows.
    pub row: Option<usize>,
}

impl Terms {
    pub fn new(map: &Map) -> BackendResult<Self> {
        let length = map.out.shape[map.out.rank() - 1];
        let is_uniform = |input: &View| length >= MIN_ROW && input.strides[input.rank() - 1] == 0;
        // Long rows that lie apart can be read and written where they are only one at a time.
        let lies_apart = |view: &View| {
            let merged = view.merged();
            length >= 2 * MIN_ROW
                && view.has_contiguous_rows()
                && merged.rank() > 1
                && merged.shape.last() == Some(&length)
        };
        let is_cut = map.inputs.iter().any(is_uniform)
            || map.inputs.iter().chain([&map.out]).any(lies_apart);
        let row = is_cut.then_some(length);
        let kept = map.side_outputs.iter().map(|side| side.node);
        let program = Program::new(&map.expr, kept, |input| is_uniform(&map.inputs[input]));
        let nodes = map.expr.nodes.len();
        match program.block(WORKSPACE / 2) {
            0 => Err(BackendError::Failed(format!("an expression of {nodes} nodes is too long"))),
            block => {
                Ok(Self { map: map.with_layouts(|layout| layout.merged()), program, block, row })
            }
        }
    }

    /// Divides a range of indices, or of their numbers within whole rows, into blocks.
    pub fn blocks(&self, indices: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let row = self.row.unwrap_or(indices.end.max(1));
        let rows = blocks(indices.start / row * row..indices.end, row);
        rows.flat_map(move |row| blocks(row.start.max(indices.start)..row.end, self.block))
    }
}

pub struct Evaluator<'a, S> {
    isa: S,
    map: &'a Map,
    slots: Slots<'a>,
    machine: Machine<'a>,
    /// Whether results may go straight to the output: nothing else is stored, and it is not read.
    is_plain: bool,
}

impl<'a, S: Isa> Evaluator<'a, S> {
    pub fn new<'w: 'a>(
        isa: S,
        Terms { map, program, block, .. }: &'a Terms,
        slots: Slots<'a>,
        workspace: &mut Workspace<'w>,
    ) -> Self {
        let mut machine = Machine::new(program, *block, workspace.take(block * program.registers));
        machine.lookahead = Lookahead::new(map, slots, program.instructions.len());
        let reads_output = map.expr.nodes.iter().any(|node| matches!(node.op, Op::Output(_)));
        Self { isa, map, slots, machine, is_plain: map.side_outputs.is_empty() && !reads_output }
    }

    /// The words of the results for at most a block of indices.
    pub fn at(&mut self, indices: &Range<usize>) -> &[u32] {
        self.run(indices, None).result()
    }

    /// Writes every output at those indices.
    pub fn store(&mut self, indices: &Range<usize>) {
        let Self { isa, map, slots, is_plain, .. } = *self;
        let row = access::row_of_words(slots, &map.out, indices).filter(|_| is_plain);
        if let Some(row) = row.filter(|row| row.len().is_multiple_of(GRAIN)) {
            return row.with_words(|words| _ = self.run(indices, Some(words)));
        }
        let values = self.run(indices, None);
        store(isa, slots, &map.out, indices, values.result());
        for side in &map.side_outputs {
            store(isa, slots, &side.out, indices, values.of(side.node));
        }
    }

    fn run(&mut self, indices: &Range<usize>, out: Option<&mut [u32]>) -> Values<'_> {
        let Self { isa, map, slots, .. } = *self;
        let mut load = |node: Node, len: usize, to: &mut [u32]| {
            let indices = &(indices.start..indices.start + len);
            match node.op {
                Op::Input(input) => match access::lend(slots, &map.inputs[input], indices) {
                    None => access::load(isa, slots, &map.inputs[input], indices, to),
                    lent => return lent,
                },
                Op::Output(output) => access::load(isa, slots, map.output(output), indices, to),
                Op::Counter(counter) => access::count(isa, &map.counters[counter], indices, to),
                Op::Constant(constant) => {
                    let value = map.constants[constant].value(slots.arguments);
                    nodes::fill(to, indices.len(), node.scalar, value);
                }
                _ => unreachable!("the machine computes it"),
            }
            None
        };
        self.machine.lookahead.follow(indices);
        self.machine.run(isa, indices.len(), &mut load, out)
    }
}

//! Evaluates an expression a block of indices at a time. A register holds a node's values for the
//! block, so a node is one vectorised loop.

mod nodes;
mod program;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use heapwise_backend::{
    BackendError, BackendResult, DType, Layout, MAX_RANK, Map, NodeId, Op, Scalar, View,
};

use super::{WORKSPACE, Workspace};
use crate::operand::Slots;
use crate::simd::Isa;
use program::Machine;
pub use program::Program;

/// The most indices in a block.
pub const BLOCK: usize = 512;

/// The floats that a matmul leaves for the registers of its epilogue.
const EPILOGUE_FLOATS: usize = 1 << 15;

/// A map with its program.
pub struct Terms {
    pub map: Map,
    program: Program,
    /// The indices in a block, such that its registers take at most half of a workspace.
    pub block: usize,
}

impl Terms {
    pub fn new(map: Map) -> BackendResult<Self> {
        let program = Program::new(&map.expr, map.side_outputs.iter().map(|side| side.node));
        let nodes = map.expr.nodes.len();
        match program.block(BLOCK, WORKSPACE / 2) {
            0 => Err(BackendError::Failed(format!("an expression of {nodes} nodes is too long"))),
            block => Ok(Self { map, program, block }),
        }
    }
}

pub struct Evaluator<'a, S> {
    isa: S,
    map: &'a Map,
    slots: Slots<'a>,
    machine: Machine<'a>,
}

impl<'a, S: Isa> Evaluator<'a, S> {
    pub fn new<'w: 'a>(
        isa: S,
        Terms { map, program, block }: &'a Terms,
        slots: Slots<'a>,
        workspace: &mut Workspace<'w>,
    ) -> Self {
        let machine = Machine::new(program, *block, workspace.take(block * program.registers));
        Self { isa, map, slots, machine }
    }

    /// The register of results for at most a block of indices.
    pub fn at(&mut self, indices: &Range<usize>) -> &[u64] {
        let Self { isa, map, slots, .. } = *self;
        self.machine.run(isa, indices.len(), |node, to| match node.op {
            Op::Input(input) => load(isa, slots, &map.inputs[input], indices, to),
            Op::Output(output) => load(isa, slots, map.output(output), indices, to),
            Op::Counter(counter) => count(&map.counters[counter], indices, to),
            Op::Constant(constant) => {
                let value = map.constants[constant].value(slots.arguments);
                nodes::fill(to, indices.len(), node.scalar, value);
            }
            _ => unreachable!("the machine computes it"),
        })
    }

    /// The values of a side output, from the last call to [`at`](Self::at).
    pub fn register(&self, node: NodeId) -> &[u64] {
        self.machine.register(node)
    }
}

/// The gate or the epilogue of a linear step.
pub struct Epilogue<'a>(Machine<'a>);

impl<'a> Epilogue<'a> {
    pub fn new<'w: 'a>(program: &'a Program, workspace: &mut Workspace<'w>) -> Self {
        let block = program.block(BLOCK, EPILOGUE_FLOATS);
        Self(Machine::new(program, block, workspace.take(block * program.registers)))
    }

    /// Replaces each of `sums` with the expression of it and of the same one of `others`. Those are
    /// not read if it has no such input.
    pub fn apply<S: Isa>(&mut self, isa: S, sums: &mut [f32], others: &[f32]) {
        let block = self.0.block;
        for (index, sums) in sums.chunks_mut(block).enumerate() {
            let len = sums.len();
            let results = self.0.run(isa, len, |node, to| {
                let from = if node.op == Op::Input(0) { &others[index * block..] } else { &*sums };
                cast_slice_mut(to)[..len].copy_from_slice(&from[..len]);
            });
            sums.copy_from_slice(&cast_slice(results)[..len]);
        }
    }
}

fn load<S: Isa>(isa: S, slots: Slots<'_>, view: &View, indices: &Range<usize>, to: &mut [u64]) {
    let whole = slots.whole(view);
    for_each_run(view, indices, |at, first, stride| {
        let row = whole.strided(first, at.len(), stride);
        match (view.dtype, Scalar::from(view.dtype)) {
            (_, Scalar::F32) => _ = row.read(isa, &mut cast_slice_mut(to)[at]),
            (_, Scalar::I64) => row.read_bits(&mut to[at]),
            (DType::I32 | DType::U32, _) => row.read_bits::<u32>(&mut cast_slice_mut(to)[at]),
            (_, Scalar::I32) => row.read_widened::<i8>(&mut cast_slice_mut(to)[at]),
            (_, Scalar::U32) => row.read_widened::<u8>(&mut cast_slice_mut(to)[at]),
        }
    });
}

fn count(layout: &Layout, indices: &Range<usize>, to: &mut [u64]) {
    for_each_run(layout, indices, |at, first, stride| {
        for (step, to) in cast_slice_mut::<_, u32>(to)[at].iter_mut().enumerate() {
            *to = first.wrapping_add(step.wrapping_mul(stride)) as u32;
        }
    });
}

/// Calls `visit(places in the block, first element, stride)` for each stretch of `indices` along
/// the last axis.
pub fn for_each_run(
    layout: &Layout,
    indices: &Range<usize>,
    mut visit: impl FnMut(Range<usize>, usize, usize),
) {
    let (shape, strides, last) = (&layout.shape[..], &layout.strides[..], layout.rank() - 1);
    let (mut index, mut rest) = ([0; MAX_RANK], indices.start);
    for axis in (1..=last).rev() {
        (index[axis], rest) = (rest % shape[axis], rest / shape[axis]);
    }
    index[0] = rest;
    let mut done = 0;
    while done < indices.len() {
        let len = (shape[last] - index[last]).min(indices.len() - done);
        let steps = index.iter().zip(strides).map(|(at, &stride)| at.wrapping_mul(stride));
        visit(done..done + len, steps.fold(layout.offset, usize::wrapping_add), strides[last]);
        done += len;
        index[last] = 0;
        for axis in (0..last).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
    }
}

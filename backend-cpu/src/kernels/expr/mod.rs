//! Evaluates an expression a block of indices at a time. Each node has a register that holds its values
//! for the block, so a node is one vectorised loop.

mod nodes;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use heapwise_backend::{
    BackendError, BackendResult, DType, Expr, Gate, Layout, MAX_RANK, Map, NodeId, Op, Scalar, View,
};

use super::{WORKSPACE, Workspace};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES};
use nodes::{Registers, compute};
pub use nodes::{fill, values_mut};

/// The most indices in a block.
pub const BLOCK: usize = 512;

/// The indices in a block of this expression, such that its registers leave room for two more.
pub fn block_for(map: &Map) -> BackendResult<usize> {
    let nodes = map.expr.nodes.len();
    match BLOCK.min(WORKSPACE / (2 * (nodes + 2)) / MAX_LANES * MAX_LANES) {
        0 => Err(BackendError::Failed(format!("an expression of {nodes} nodes is too long"))),
        block => Ok(block),
    }
}

pub struct Evaluator<'a, S> {
    isa: S,
    map: &'a Map,
    block: usize,
    slots: Slots<'a>,
    memory: &'a mut [u64],
    /// How many values of each constant's register have been filled.
    filled: usize,
}

impl<'a, S: Isa> Evaluator<'a, S> {
    pub fn new<'w: 'a>(
        isa: S,
        map: &'a Map,
        block: usize,
        slots: Slots<'a>,
        workspace: &mut Workspace<'w>,
    ) -> Self {
        let memory = cast_slice_mut(workspace.take(2 * block * map.expr.nodes.len()));
        Self { isa, map, block, slots, memory, filled: 0 }
    }

    /// The register of results for at most a block of indices.
    pub fn at(&mut self, indices: &Range<usize>) -> &[u64] {
        let Self { isa, map, block, slots, .. } = *self;
        let (nodes, len) = (&map.expr.nodes, indices.len());
        for (id, node) in nodes.iter().enumerate() {
            let (earlier, rest) = self.memory.split_at_mut(id * block);
            let to = &mut rest[..len];
            match node.op {
                Op::Input(input) => load(isa, slots, &map.inputs[input], indices, to),
                Op::Output(output) => load(isa, slots, map.output(output), indices, to),
                Op::Counter(counter) => count(&map.counters[counter], indices, to),
                Op::Constant(_) | Op::Literal(_) if len <= self.filled => {}
                Op::Constant(constant) => {
                    fill(to, node.scalar, map.constants[constant].value(slots.arguments))
                }
                Op::Literal(constant) => fill(to, node.scalar, constant),
                _ => compute(isa, *node, &Registers { memory: earlier, nodes, block, len }, to),
            }
        }
        self.filled = self.filled.max(len);
        self.register(nodes.len() - 1, len)
    }

    /// The values of a node, for the `len` indices of the last call to [`at`](Self::at).
    pub fn register(&self, node: NodeId, len: usize) -> &[u64] {
        &self.memory[node * self.block..][..len]
    }
}

/// Replaces each of `sums` with a gate's expression of it and of the same one of `gates`.
pub fn apply_gate<S: Isa>(isa: S, Expr { nodes }: &Expr, sums: &mut [f32], gates: &[f32]) {
    // A matmul's tiles take all of its workspace.
    let mut memory = [0; Gate::MAX_NODES * 2 * MAX_LANES];
    let block = memory.len() / nodes.len() / MAX_LANES * MAX_LANES;
    for (index, (sums, gates)) in sums.chunks_mut(block).zip(gates.chunks(block)).enumerate() {
        let len = sums.len();
        for (id, node) in nodes.iter().enumerate() {
            let (earlier, rest) = memory.split_at_mut(id * block);
            let to = &mut rest[..len];
            match node.op {
                Op::Input(input) => values_mut(to).copy_from_slice([&gates[..len], sums][input]),
                Op::Literal(_) if index > 0 => {}
                Op::Literal(constant) => fill(to, node.scalar, constant),
                _ => compute(isa, *node, &Registers { memory: earlier, nodes, block, len }, to),
            }
        }
        sums.copy_from_slice(values_mut(&mut memory[(nodes.len() - 1) * block..][..len]));
    }
}

fn load<S: Isa>(isa: S, slots: Slots<'_>, view: &View, indices: &Range<usize>, to: &mut [u64]) {
    let whole = slots.whole(view);
    for_each_run(view, indices, |at, first, stride| {
        let row = whole.strided(first, at.len(), stride);
        match (view.dtype, Scalar::from(view.dtype)) {
            (_, Scalar::F32) => _ = row.read(isa, &mut values_mut(to)[at]),
            (_, Scalar::I64) => row.read_bits(&mut to[at]),
            (DType::I32 | DType::U32, _) => row.read_bits::<u32>(&mut values_mut(to)[at]),
            (_, Scalar::I32) => row.read_widened::<i8>(&mut values_mut(to)[at]),
            (_, Scalar::U32) => row.read_widened::<u8>(&mut values_mut(to)[at]),
        }
    });
}

fn count(layout: &Layout, indices: &Range<usize>, to: &mut [u64]) {
    for_each_run(layout, indices, |at, first, stride| {
        for (step, to) in values_mut::<u32>(to)[at].iter_mut().enumerate() {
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

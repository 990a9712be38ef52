//! map: out[i] = expr(inputs[i], counters[i], constants)
//!
//! Tiling: a task takes a range of indices, a block at a time. Each node of the formula has a
//! register that holds its values for the block, so a node is one vectorised loop.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use heapwise_core::backend::{
    BackendError, BackendResult, BinaryOp, Layout, MAX_RANK, Map, Node, NodeId, Op, Scalar,
    UnaryOp, View,
};

use super::{Phase, Phases, Split, WORKSPACE, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, math};

/// The most indices in a block.
const BLOCK: usize = 512;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, map: &Map) -> BackendResult<()> {
    let nodes = map.expr.nodes.len();
    let block = BLOCK.min(WORKSPACE / (2 * nodes) / MAX_LANES * MAX_LANES);
    if block == 0 {
        return Err(BackendError::Failed(format!("a formula of {nodes} nodes is too long")));
    }
    let indices = phases.split(map.out.len(), nodes);
    let indices = Split { size: indices.size.next_multiple_of(block), ..indices };
    phases.push(MapPhase { isa, map: map.clone(), indices, block });
    Ok(())
}

struct MapPhase<S> {
    isa: S,
    map: Map,
    indices: Split,
    block: usize,
}

impl<S: Isa> Phase for MapPhase<S> {
    fn tasks(&self) -> usize {
        self.indices.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let nodes = &self.map.expr.nodes;
        let memory: &mut [u64] = cast_slice_mut(workspace.take(2 * self.block * nodes.len()));
        let all = self.indices.piece(task);
        for indices in blocks(all.clone(), self.block) {
            let len = indices.len();
            for (id, node) in nodes.iter().enumerate() {
                let (earlier, rest) = memory.split_at_mut(id * self.block);
                let to = &mut rest[..len];
                match node.op {
                    Op::Input(input) => self.load(slots, &self.map.inputs[input], &indices, to),
                    Op::Output => self.load(slots, &self.map.out, &indices, to),
                    Op::Counter(counter) => count(&self.map.counters[counter], &indices, to),
                    Op::Constant(_) if indices.start > all.start => {}
                    Op::Constant(constant) => match (node.scalar, self.map.constants[constant]) {
                        (Scalar::I64, constant) => to.fill(constant.0),
                        (_, constant) => values_mut(to).fill(constant.0 as u32),
                    },
                    _ => {
                        let registers =
                            Registers { memory: earlier, nodes, block: self.block, len };
                        compute(self.isa, *node, &registers, to);
                    }
                }
            }
            self.store(slots, &indices, &memory[(nodes.len() - 1) * self.block..][..len]);
        }
    }
}

impl<S: Isa> MapPhase<S> {
    fn load(&self, slots: Slots<'_>, view: &View, indices: &Range<usize>, to: &mut [u64]) {
        let whole = slots.whole(view);
        for_each_run(view, indices, |at, first, stride| {
            let row = whole.strided(first, at.len(), stride);
            match Scalar::from(view.dtype) {
                Scalar::F32 => _ = row.read(self.isa, &mut values_mut(to)[at]),
                Scalar::I64 => row.read_bits(&mut to[at]),
                Scalar::I32 | Scalar::U32 => row.read_bits::<u32>(&mut values_mut(to)[at]),
            }
        });
    }

    fn store(&self, slots: Slots<'_>, indices: &Range<usize>, from: &[u64]) {
        let whole = slots.whole(&self.map.out);
        for_each_run(&self.map.out, indices, |at, first, stride| {
            let row = whole.strided(first, at.len(), stride);
            match Scalar::from(self.map.out.dtype) {
                Scalar::F32 => row.write(self.isa, &cast_slice(from)[at]),
                Scalar::I64 => row.write_bits(&from[at]),
                Scalar::I32 | Scalar::U32 => row.write_bits::<u32>(&cast_slice(from)[at]),
            }
        });
    }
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
fn for_each_run(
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

/// The values of earlier nodes. Those of 32 bits fill the first half of their register.
struct Registers<'a> {
    memory: &'a [u64],
    nodes: &'a [Node],
    block: usize,
    len: usize,
}

impl Registers<'_> {
    #[inline(always)]
    fn values<T: Pod>(&self, node: NodeId) -> &[T] {
        &cast_slice(&self.memory[node * self.block..])[..self.len]
    }
}

#[inline(always)]
fn values_mut<T: Pod>(register: &mut [u64]) -> &mut [T] {
    let len = register.len();
    &mut cast_slice_mut(register)[..len]
}

/// Sets each value of `$to` to `$body`, in which each name is the value of the node of that name.
macro_rules! each {
    ($to:ident, $registers:ident, |$($node:ident: $type:ty),+| $body:expr) => {{
        let to = &mut values_mut($to)[..$registers.len];
        $(let $node = $registers.values::<$type>($node);)+
        for (index, to) in to.iter_mut().enumerate() {
            $(let $node = $node[index];)+
            *to = $body;
        }
    }};
}

fn compute<S: Isa>(isa: S, node: Node, from: &Registers<'_>, to: &mut [u64]) {
    isa.vectorize(
        #[inline(always)]
        || match node.op {
            Op::Cast(x) => cast(node.scalar, x, from, to),
            Op::Unary(op, x) => unary(isa, op, x, from, to),
            Op::Binary(op, a, b) => binary(op, a, b, from, to),
            Op::Select(test, a, b) if node.scalar == Scalar::I64 => {
                each!(to, from, |test: u32, a: u64, b: u64| if test != 0 { a } else { b });
            }
            Op::Select(test, a, b) => {
                each!(to, from, |test: u32, a: u32, b: u32| if test != 0 { a } else { b });
            }
            Op::Input(_) | Op::Output | Op::Counter(_) | Op::Constant(_) => {}
        },
    );
}

#[inline(always)]
fn cast(scalar: Scalar, x: NodeId, from: &Registers<'_>, to: &mut [u64]) {
    use Scalar::{F32, I32, I64, U32};
    match (from.nodes[x].scalar, scalar) {
        (F32, I32) => each!(to, from, |x: f32| x as i32),
        (F32, U32) => each!(to, from, |x: f32| x as u32),
        (F32, I64) => each!(to, from, |x: f32| x as i64),
        (I32, F32) => each!(to, from, |x: i32| x as f32),
        (U32, F32) => each!(to, from, |x: u32| x as f32),
        (I64, F32) => each!(to, from, |x: i64| x as f32),
        (I32, I64) => each!(to, from, |x: i32| i64::from(x)),
        (U32, I64) => each!(to, from, |x: u32| i64::from(x)),
        (I64, I32 | U32) => each!(to, from, |x: i64| x as u32),
        (I64, I64) => each!(to, from, |x: i64| x),
        (F32, F32) | (I32 | U32, I32 | U32) => each!(to, from, |x: u32| x),
    }
}

#[inline(always)]
fn unary<S: Isa>(isa: S, op: UnaryOp, x: NodeId, from: &Registers<'_>, to: &mut [u64]) {
    match op {
        UnaryOp::Exp => each!(to, from, |x: f32| math::exp(isa, x)),
        UnaryOp::Log => each!(to, from, |x: f32| math::log(isa, x)),
        UnaryOp::Rsqrt => each!(to, from, |x: f32| 1.0 / x.sqrt()),
        UnaryOp::Sin => each!(to, from, |x: f32| math::sin_cos(isa, x).0),
        UnaryOp::Cos => each!(to, from, |x: f32| math::sin_cos(isa, x).1),
        UnaryOp::Sigmoid => each!(to, from, |x: f32| math::sigmoid(isa, x)),
    }
}

#[inline(always)]
fn binary(op: BinaryOp, a: NodeId, b: NodeId, from: &Registers<'_>, to: &mut [u64]) {
    use BinaryOp::{Add, Div, Equal, Less, Max, Mul, ShiftRight, Sub, Xor};
    use Scalar::{F32, I32, I64, U32};
    match (op, from.nodes[a].scalar) {
        (Add, F32) => each!(to, from, |a: f32, b: f32| a + b),
        (Add, I64) => each!(to, from, |a: i64, b: i64| a.wrapping_add(b)),
        (Add, I32 | U32) => each!(to, from, |a: u32, b: u32| a.wrapping_add(b)),
        (Sub, F32) => each!(to, from, |a: f32, b: f32| a - b),
        (Sub, I64) => each!(to, from, |a: i64, b: i64| a.wrapping_sub(b)),
        (Sub, I32 | U32) => each!(to, from, |a: u32, b: u32| a.wrapping_sub(b)),
        (Mul, F32) => each!(to, from, |a: f32, b: f32| a * b),
        (Mul, I64) => each!(to, from, |a: i64, b: i64| a.wrapping_mul(b)),
        (Mul, I32 | U32) => each!(to, from, |a: u32, b: u32| a.wrapping_mul(b)),
        (Less, F32) => each!(to, from, |a: f32, b: f32| u32::from(a < b)),
        (Less, I64) => each!(to, from, |a: i64, b: i64| u32::from(a < b)),
        (Less, I32) => each!(to, from, |a: i32, b: i32| u32::from(a < b)),
        (Less, U32) => each!(to, from, |a: u32, b: u32| u32::from(a < b)),
        (Equal, F32) => each!(to, from, |a: f32, b: f32| u32::from(a == b)),
        (Equal, I64) => each!(to, from, |a: i64, b: i64| u32::from(a == b)),
        (Equal, I32 | U32) => each!(to, from, |a: u32, b: u32| u32::from(a == b)),
        (Div, _) => each!(to, from, |a: f32, b: f32| a / b),
        (Max, _) => each!(to, from, |a: f32, b: f32| math::max(a, b)),
        (Xor, _) => each!(to, from, |a: u32, b: u32| a ^ b),
        (ShiftRight, _) => each!(to, from, |a: u32, b: u32| a.wrapping_shr(b)),
    }
}

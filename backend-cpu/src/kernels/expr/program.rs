//! An expression as instructions on a few registers, which stay in L1.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use heapwise_backend::BinaryOp::{Add, Less, Max, Mul, Sub};
use heapwise_backend::{BinaryOp, Constant, Expr, Function, Node, NodeId, Op, Scalar};

/// A register holds a multiple of so many values.
pub const GRAIN: usize = 64;

/// The fewest coefficients that make one instruction of a polynomial.
const MIN_COEFFICIENTS: usize = 4;

/// The floats of L1 that registers may fill, and the values in a register: fewer would leave too much of
/// the time to dispatch, and more would keep memory idle for too long.
const CACHED_FLOATS: usize = 6 << 10;
const BLOCKS: RangeInclusive<usize> = 512..=4096;

pub struct Program {
    /// Those whose results are the same in every block, and the rest. The last of those gives the result.
    pub(super) setup: Vec<Instruction>,
    pub(super) instructions: Vec<Instruction>,
    /// Those of the nodes that are needed.
    pub(super) places: Vec<Place>,
    pub registers: usize,
    /// How many of them ever hold more than one value.
    filled: usize,
}

/// Where the values of a node are. It is small, since a program is seldom still in L1 when it runs.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// An `I64` has the next one too.
    register: u16,
    pub scalar: Scalar,
    /// The input that they are the bits of, which may be read where it lies.
    pub input: Option<u8>,
}

impl Place {
    /// Its words, among registers of so many values.
    #[inline(always)]
    pub fn words(self, block: usize) -> Range<usize> {
        let start = usize::from(self.register) * block;
        start..start + width(self.scalar) * block
    }
}

/// Computes a node.
pub(super) struct Instruction {
    pub form: Form,
    pub operands: [Place; 3],
    pub place: Place,
    /// Whether it has one value in a block, which is computed once.
    pub is_uniform: bool,
    /// Whether that value is then copied to the whole register, since something reads all of that.
    pub spreads: bool,
}

pub(super) enum Form {
    /// The node's own op. Its ids mean nothing here.
    Plain(Op),
    /// Arithmetic on floats that reads only the first value of its second operand.
    ByScalar(BinaryOp),
    /// A power whose exponent is likewise.
    PowerOf,
    /// The second operand where the float that is first is below the third, a scalar; and else the first.
    UnlessBelow,
    /// By Horner's rule, the highest power first.
    Polynomial(Vec<f32>),
}

fn width(scalar: Scalar) -> usize {
    if scalar == Scalar::I64 { 2 } else { 1 }
}

fn operands(op: Op) -> Vec<NodeId> {
    match op {
        Op::Bits(x) | Op::Cast(x) | Op::Unary(_, x) => vec![x],
        Op::Binary(_, a, b) | Op::Named(_, _, [a, b]) => vec![a, b],
        Op::Select(test, a, b) => vec![test, a, b],
        Op::Input(_) | Op::Output(_) | Op::Counter(_) | Op::Constant(_) | Op::Literal(_) => {
            Vec::new()
        }
    }
}

/// For each node, the chain of `sum * x + literal` that ends in it: its `x`, and its coefficients.
fn polynomials(nodes: &[Node]) -> Vec<Option<(NodeId, Vec<f32>)>> {
    let literal = |id: NodeId| match nodes[id] {
        Node { op: Op::Literal(Constant(bits)), scalar: Scalar::F32 } => {
            Some(f32::from_bits(bits as u32))
        }
        _ => None,
    };
    let mut chains: Vec<Option<(NodeId, Vec<f32>)>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let extended = || {
            let Op::Binary(Add, product, term) = node.op else { return None };
            let Op::Binary(Mul, sum, x) = nodes[product].op else { return None };
            let last = literal(term)?;
            let start = || Some((x, vec![literal(sum)?]));
            let mut chain = chains[sum].clone().filter(|chain| chain.0 == x).or_else(start)?;
            chain.1.push(last);
            Some(chain)
        };
        chains.push(extended());
    }
    chains
}

/// How often a node's value changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Changes {
    Never,
    ByBlock,
    ByIndex,
}

fn changes(nodes: &[Node], is_uniform: impl Fn(usize) -> bool) -> Vec<Changes> {
    let mut changes = Vec::with_capacity(nodes.len());
    for node in nodes {
        changes.push(match node.op {
            Op::Input(input) if is_uniform(input) => Changes::ByBlock,
            Op::Input(_) | Op::Output(_) | Op::Counter(_) => Changes::ByIndex,
            op => operands(op).iter().map(|&id| changes[id]).fold(Changes::Never, Changes::max),
        });
    }
    changes
}

/// The best form for a node that changes by index, its operands, and which of them it reads as a scalar.
fn form_of(nodes: &[Node], changes: &[Changes], node: Node) -> (Form, Vec<NodeId>, Option<usize>) {
    let is_scalar = |id: NodeId| changes[id] < Changes::ByIndex && nodes[id].scalar == Scalar::F32;
    if let Op::Binary(op @ (Add | Sub | Mul | Max), a, b) = node.op
        && is_scalar(b)
    {
        return (Form::ByScalar(op), vec![a, b], Some(1));
    }
    if let Op::Named(Function::Pow, _, [a, b]) = node.op
        && is_scalar(b)
    {
        return (Form::PowerOf, vec![a, b], Some(1));
    }
    if let Op::Select(test, other, x) = node.op
        && let Op::Binary(Less, compared, limit) = nodes[test].op
        && compared == x
        && is_scalar(limit)
    {
        return (Form::UnlessBelow, vec![x, other, limit], Some(2));
    }
    (Form::Plain(node.op), operands(node.op), None)
}

impl Program {
    /// The values of its last node, and of those that are `kept`, can be read after a run. An input that
    /// `is_uniform` has one value in each block.
    pub fn new(
        Expr { nodes }: &Expr,
        kept: impl Iterator<Item = NodeId>,
        is_uniform: impl Fn(usize) -> bool,
    ) -> Self {
        // The node whose register holds each, since another type for the same bits takes no work.
        let mut holders = Vec::with_capacity(nodes.len());
        for (id, node) in nodes.iter().enumerate() {
            holders.push(match node.op {
                Op::Bits(x) => holders[x],
                Op::Cast(x) if nodes[x].scalar == node.scalar => holders[x],
                _ => id,
            });
        }
        let (mut last_use, result) = (vec![None; nodes.len()], holders[nodes.len() - 1]);
        kept.chain([result]).for_each(|id| last_use[holders[id]] = Some(usize::MAX));
        let mut needs_all = Vec::from_iter(last_use.iter().map(Option::is_some));
        let (changes, mut needed) = (changes(nodes, is_uniform), Vec::new());
        for (id, chain) in polynomials(nodes).into_iter().enumerate().rev() {
            if last_use[id].is_none() {
                continue;
            }
            let by_index = changes[id] == Changes::ByIndex;
            let (form, reads, scalar) = match chain {
                _ if !by_index => (Form::Plain(nodes[id].op), operands(nodes[id].op), None),
                Some((x, terms)) if terms.len() >= MIN_COEFFICIENTS => {
                    (Form::Polynomial(terms), vec![x], None)
                }
                _ => form_of(nodes, &changes, nodes[id]),
            };
            for (index, &operand) in reads.iter().enumerate() {
                last_use[holders[operand]].get_or_insert(id);
                needs_all[holders[operand]] |= by_index && scalar != Some(index);
            }
            needed.push((id, form, reads));
        }

        let unplaced = Place { register: 0, scalar: Scalar::F32, input: None };
        let (mut places, mut registers, mut free) =
            (vec![unplaced; nodes.len()], 0, [Vec::new(), Vec::new()]);
        let place_of = |places: &[Place], id: NodeId| Place {
            scalar: nodes[id].scalar,
            ..places[holders[id]]
        };
        let is_setup = |id: NodeId| changes[id] == Changes::Never && id != result;
        let (mut setup, mut instructions) = (Vec::new(), Vec::new());
        for (id, form, reads) in needed.into_iter().rev() {
            // What is set up once has a register of its own.
            let Node { op, scalar } = nodes[id];
            let reused = if is_setup(id) { None } else { free[width(scalar) - 1].pop() };
            let register = reused.unwrap_or(registers as u16);
            registers = registers.max(usize::from(register) + width(scalar));
            let input = if let Op::Input(input) = op { Some(input as u8) } else { None };
            places[id] = Place { register, scalar, input };
            for operand in reads.iter().map(|&operand| holders[operand]) {
                if last_use[operand].take_if(|at| *at == id).is_some() && !is_setup(operand) {
                    free[width(nodes[operand].scalar) - 1].push(places[operand].register);
                }
            }
            let operands = [0, 1, 2]
                .map(|index| reads.get(index).map_or(unplaced, |&id| place_of(&places, id)));
            let is_uniform = changes[id] < Changes::ByIndex;
            let instruction = Instruction {
                form,
                operands,
                place: places[id],
                is_uniform,
                spreads: is_uniform && needs_all[id],
            };
            if is_setup(id) { &mut setup } else { &mut instructions }.push(instruction);
        }
        let places = (0..nodes.len()).map(|id| place_of(&places, id)).collect();
        let fills = setup.iter().chain(&instructions).filter(|own| own.spreads || !own.is_uniform);
        let filled = BTreeSet::from_iter(fills.flat_map(|own| own.place.words(1))).len().max(1);
        Self { setup, instructions, places, registers, filled }
    }

    /// The values in a register, if all of them have at most so many floats. It may be 0.
    pub fn block(&self, floats: usize) -> usize {
        let cached = (CACHED_FLOATS / self.filled).clamp(*BLOCKS.start(), *BLOCKS.end());
        (1 << cached.ilog2()).min(floats / self.registers / GRAIN * GRAIN)
    }
}

#[cfg(test)]
mod tests {
    use super::super::machine::Machine;
    use super::*;
    use crate::simd::Baseline;

    #[test]
    fn a_long_polynomial_is_one_instruction_on_two_registers() {
        let literal = |value: f32| Op::Literal(Constant(value.to_bits().into()));
        let mut ops = vec![Op::Input(0), literal(1.0)];
        for coefficient in [2.0, 3.0, 4.0, 5.0] {
            let sum = ops.len() - 1;
            ops.extend([Op::Binary(BinaryOp::Mul, sum, 0), literal(coefficient)]);
            ops.push(Op::Binary(BinaryOp::Add, sum + 1, sum + 2));
        }
        let nodes = ops.into_iter().map(|op| Node { op, scalar: Scalar::F32 }).collect();
        let program = Program::new(&Expr { nodes }, [].into_iter(), |_| false);
        assert_eq!((program.instructions.len(), program.registers), (2, 2));

        let mut memory = [0.0; 2 * GRAIN];
        let mut machine = Machine::new(&program, GRAIN, &mut memory);
        let x: [u32; GRAIN] = bytemuck::cast([[10f32, -1.0]; GRAIN / 2]);
        let values = machine.run(Baseline, 2, &mut |_, _, _| Some(&x), None);
        assert_eq!(bytemuck::cast_slice::<_, f32>(&values.result()[..2]), [12_345.0, 3.0]);
    }
}

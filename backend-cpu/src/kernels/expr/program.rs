//! An expression as instructions on a few registers, which stay in L1.

use std::ops::{Range, RangeInclusive};

use heapwise_backend::{BinaryOp, Constant, Expr, Node, NodeId, Op, Scalar};

/// A register holds a multiple of so many values.
pub const GRAIN: usize = 64;

/// The fewest coefficients that make one instruction of a polynomial.
const MIN_COEFFICIENTS: usize = 4;

/// The floats of L1 that registers may fill, and the values in a register: fewer would leave too much of
/// the time to dispatch, and more would keep memory idle for too long.
const CACHED_FLOATS: usize = 6 << 10;
const BLOCKS: RangeInclusive<usize> = 512..=2048;

pub struct Program {
    pub(super) nodes: Vec<Node>,
    pub(super) instructions: Vec<Instruction>,
    /// Those of the nodes that are needed.
    pub(super) places: Vec<Place>,
    pub registers: usize,
}

/// Where the values of a node are.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// An `I64` has the next one too.
    register: usize,
    /// The input that they are the bits of, which may be read where it lies.
    pub input: Option<usize>,
}

/// Computes a node.
pub(super) struct Instruction {
    pub node: NodeId,
    /// If it is evaluated by Horner's rule.
    pub polynomial: Option<Polynomial>,
}

#[derive(Clone)]
pub(super) struct Polynomial {
    pub x: NodeId,
    /// The highest power first.
    pub coefficients: Vec<f32>,
}

pub(super) fn is_constant(node: &Node) -> bool {
    matches!(node.op, Op::Constant(_) | Op::Literal(_))
}

fn width(node: &Node) -> usize {
    if node.scalar == Scalar::I64 { 2 } else { 1 }
}

/// For each node, the chain of `sum * x + literal` that ends in it.
fn polynomials(nodes: &[Node]) -> Vec<Option<Polynomial>> {
    let literal = |id: NodeId| match nodes[id] {
        Node { op: Op::Literal(Constant(bits)), scalar: Scalar::F32 } => {
            Some(f32::from_bits(bits as u32))
        }
        _ => None,
    };
    let mut chains: Vec<Option<Polynomial>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let extended = || {
            let Op::Binary(BinaryOp::Add, product, term) = node.op else { return None };
            let Op::Binary(BinaryOp::Mul, sum, x) = nodes[product].op else { return None };
            let last = literal(term)?;
            let start = || Some(Polynomial { x, coefficients: vec![literal(sum)?] });
            let mut chain = chains[sum].clone().filter(|chain| chain.x == x).or_else(start)?;
            chain.coefficients.push(last);
            Some(chain)
        };
        chains.push(extended());
    }
    chains
}

impl Instruction {
    fn operands(&self, nodes: &[Node]) -> impl Iterator<Item = NodeId> + use<> {
        let operands = match (&self.polynomial, nodes[self.node].op) {
            (&Some(Polynomial { x, .. }), _) | (_, Op::Bits(x) | Op::Cast(x) | Op::Unary(_, x)) => {
                [Some(x), None, None]
            }
            (_, Op::Binary(_, a, b) | Op::Named(_, _, [a, b])) => [Some(a), Some(b), None],
            (_, Op::Select(test, a, b)) => [Some(test), Some(a), Some(b)],
            (
                _,
                Op::Input(_) | Op::Output(_) | Op::Counter(_) | Op::Constant(_) | Op::Literal(_),
            ) => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

impl Program {
    /// The values of its last node, and of those that are `kept`, can be read after a run.
    pub fn new(Expr { nodes }: &Expr, kept: impl Iterator<Item = NodeId>) -> Self {
        // The node whose register holds each, since another type for the same bits takes no work.
        let mut holders = Vec::with_capacity(nodes.len());
        for (id, node) in nodes.iter().enumerate() {
            holders.push(match node.op {
                Op::Bits(x) => holders[x],
                Op::Cast(x) if nodes[x].scalar == node.scalar => holders[x],
                _ => id,
            });
        }
        let mut last_use = vec![None; nodes.len()];
        kept.chain([nodes.len() - 1]).for_each(|id| last_use[holders[id]] = Some(usize::MAX));
        let mut instructions = Vec::new();
        for (node, chain) in polynomials(nodes).into_iter().enumerate().rev() {
            if last_use[node].is_some() {
                let polynomial = chain.filter(|own| own.coefficients.len() >= MIN_COEFFICIENTS);
                let instruction = Instruction { node, polynomial };
                instruction
                    .operands(nodes)
                    .for_each(|id| _ = last_use[holders[id]].get_or_insert(node));
                instructions.push(instruction);
            }
        }
        instructions.reverse();

        // A constant is filled once, so its register is its own.
        let (mut places, mut registers) = (vec![0; nodes.len()], 0);
        let mut free = [Vec::new(), Vec::new()];
        for instruction in &instructions {
            let (id, node) = (instruction.node, &nodes[instruction.node]);
            let reused = if is_constant(node) { None } else { free[width(node) - 1].pop() };
            places[id] = reused.unwrap_or(registers);
            registers = registers.max(places[id] + width(node));
            for operand in instruction.operands(nodes).map(|operand| holders[operand]) {
                if last_use[operand].take_if(|at| *at == id).is_some()
                    && !is_constant(&nodes[operand])
                {
                    free[width(&nodes[operand]) - 1].push(places[operand]);
                }
            }
        }
        let place = |&holder: &NodeId| {
            let input = if let Op::Input(input) = nodes[holder].op { Some(input) } else { None };
            Place { register: places[holder], input }
        };
        let places = holders.iter().map(place).collect();
        Self { nodes: nodes.clone(), instructions, places, registers }
    }

    /// The values in a register, if all of them have at most so many floats. It may be 0.
    pub fn block(&self, floats: usize) -> usize {
        let cached = (CACHED_FLOATS / self.registers).clamp(*BLOCKS.start(), *BLOCKS.end());
        (1 << cached.ilog2()).min(floats / self.registers / GRAIN * GRAIN)
    }

    /// The words of a node's register, among registers of so many values.
    #[inline(always)]
    pub(super) fn words(&self, node: NodeId, block: usize) -> Range<usize> {
        let start = self.places[node].register * block;
        start..start + width(&self.nodes[node]) * block
    }

    #[inline(always)]
    pub(super) fn scalar(&self, node: NodeId) -> Scalar {
        self.nodes[node].scalar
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
        let program = Program::new(&Expr { nodes }, [].into_iter());
        assert_eq!((program.instructions.len(), program.registers), (2, 2));

        let mut memory = [0.0; 2 * GRAIN];
        let mut machine = Machine::new(&program, GRAIN, &mut memory);
        let x: [u32; GRAIN] = bytemuck::cast([[10f32, -1.0]; GRAIN / 2]);
        let values = machine.run(Baseline, 2, &mut |_, _| Some(&x), None);
        assert_eq!(bytemuck::cast_slice::<_, f32>(&values.result()[..2]), [12_345.0, 3.0]);
    }
}

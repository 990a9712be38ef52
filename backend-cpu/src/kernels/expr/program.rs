//! An expression as instructions on a few registers, which stay in L1.

use std::ops::Range;

use heapwise_backend::{BinaryOp, Constant, Expr, Node, NodeId, Op, Scalar};

use super::nodes::{self, Registers};
use crate::simd::Isa;

/// A register holds a multiple of so many values.
pub const GRAIN: usize = 64;

/// The fewest coefficients that make one instruction of a polynomial.
const MIN_COEFFICIENTS: usize = 4;

pub struct Program {
    nodes: Vec<Node>,
    instructions: Vec<Instruction>,
    /// The first register of each node that is needed. An `I64` has the next one too.
    places: Vec<usize>,
    pub registers: usize,
}

/// Computes a node.
struct Instruction {
    node: NodeId,
    /// If it is evaluated by Horner's rule.
    polynomial: Option<Polynomial>,
}

#[derive(Clone)]
struct Polynomial {
    x: NodeId,
    /// The highest power first.
    coefficients: Vec<f32>,
}

/// The registers of one task.
pub struct Machine<'a> {
    program: &'a Program,
    memory: &'a mut [u64],
    /// The values in a register.
    pub block: usize,
    /// How many values of each constant's register have been filled.
    filled: usize,
}

fn is_constant(node: &Node) -> bool {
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
            (_, Op::Binary(_, a, b)) => [Some(a), Some(b), None],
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
        let places = holders.iter().map(|&holder| places[holder]).collect();
        Self { nodes: nodes.clone(), instructions, places, registers }
    }

    /// The most values in a register, up to `most`, if all of them have so many floats. It may be 0.
    pub fn block(&self, most: usize, floats: usize) -> usize {
        most.min(floats / self.registers / GRAIN * GRAIN)
    }

    /// The words of a node's register, among registers of so many values.
    #[inline(always)]
    pub(super) fn words(&self, node: NodeId, block: usize) -> Range<usize> {
        let start = self.places[node] * block / 2;
        start..start + width(&self.nodes[node]) * block / 2
    }

    #[inline(always)]
    pub(super) fn scalar(&self, node: NodeId) -> Scalar {
        self.nodes[node].scalar
    }
}

impl<'a> Machine<'a> {
    /// `memory` has `block` floats for each register.
    pub fn new(program: &'a Program, block: usize, memory: &'a mut [f32]) -> Self {
        Self { program, memory: bytemuck::cast_slice_mut(memory), block, filled: 0 }
    }

    /// Computes so many values, and gives the register of results. `load` fills the start of the
    /// register of each node that has no operand, but for literals.
    pub fn run<S: Isa>(
        &mut self,
        isa: S,
        len: usize,
        mut load: impl FnMut(&Node, &mut [u64]),
    ) -> &[u64] {
        let (program, block) = (self.program, self.block);
        for Instruction { node: id, polynomial } in &program.instructions {
            let (node, words) = (&program.nodes[*id], program.words(*id, block));
            if is_constant(node) && len <= self.filled {
                continue;
            }
            let (before, rest) = self.memory.split_at_mut(words.start);
            let (to, after) = rest.split_at_mut(words.len());
            let from = Registers { program, before, after, after_start: words.end, block, len };
            match (polynomial, &node.op) {
                (Some(own), _) => nodes::polynomial(isa, &own.coefficients, own.x, &from, to),
                (_, &Op::Literal(constant)) => nodes::fill(to, len, node.scalar, constant),
                (_, Op::Input(_) | Op::Output(_) | Op::Counter(_) | Op::Constant(_)) => {
                    load(node, to)
                }
                _ => nodes::compute(isa, node, &from, to),
            }
        }
        self.filled = self.filled.max(len);
        self.register(program.nodes.len() - 1)
    }

    /// The values of a node that is kept, from the last run.
    pub fn register(&self, node: NodeId) -> &[u64] {
        &self.memory[self.program.words(node, self.block)]
    }
}

#[cfg(test)]
mod tests {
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

        let mut memory = [0u64; GRAIN];
        let mut machine = Machine::new(&program, GRAIN, bytemuck::cast_slice_mut(&mut memory));
        let results = machine.run(Baseline, 2, |_, to| to[0] = bytemuck::cast([10f32, -1.0]));
        assert_eq!(bytemuck::cast::<_, [f32; 2]>(results[0]), [12_345.0, 3.0]);
    }
}

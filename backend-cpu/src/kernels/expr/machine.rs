//! Runs a program on the registers of one task.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use heapwise_backend::{Map, Node, NodeId, Op};

use super::nodes;
use super::program::{Instruction, Program, is_constant};
use crate::simd::Isa;

/// Fills the start of the register of a node that has no operand and is no literal. For an input, it may
/// instead lend the values where they lie, if a whole [`GRAIN`](super::program::GRAIN) follows the last.
pub type Load<'l, 's> = &'l mut dyn FnMut(&Node, &mut [u32]) -> Option<&'s [u32]>;

pub struct Machine<'a> {
    program: &'a Program,
    memory: &'a mut [u32],
    /// The values in a register.
    pub block: usize,
    /// How many values of each constant's register have been filled.
    filled: usize,
}

/// The values that a node can read: all but those of the register that it writes.
pub struct Registers<'a> {
    pub program: &'a Program,
    lent: [Option<&'a [u32]>; Map::MAX_INPUTS],
    before: &'a [u32],
    after: &'a [u32],
    after_start: usize,
    block: usize,
    pub len: usize,
}

impl<'a> Registers<'a> {
    /// The words of a node, with some that follow its values.
    #[inline(always)]
    pub fn padded(&self, node: NodeId) -> &'a [u32] {
        if let Some(lent) = self.program.places[node].input.and_then(|input| self.lent[input]) {
            return lent;
        }
        let words = self.program.words(node, self.block);
        match words.start.checked_sub(self.after_start) {
            Some(start) => &self.after[start..][..words.len()],
            None => &self.before[words],
        }
    }

    #[inline(always)]
    pub fn values<T: Pod>(&self, node: NodeId) -> &'a [T] {
        &cast_slice(self.padded(node))[..self.len]
    }

    /// The words of the last node.
    pub fn result(&self) -> &'a [u32] {
        self.padded(self.program.nodes.len() - 1)
    }
}

impl<'a> Machine<'a> {
    /// `memory` has `block` floats for each register.
    pub fn new(program: &'a Program, block: usize, memory: &'a mut [f32]) -> Self {
        Self { program, memory: cast_slice_mut(memory), block, filled: 0 }
    }

    /// Computes so many values. If the program keeps no other node, the result can go straight to `out`,
    /// which holds just those values, a whole number of grains. Then it is in no register.
    pub fn run<'s, S: Isa>(
        &'s mut self,
        isa: S,
        len: usize,
        load: Load<'_, 's>,
        mut out: Option<&mut [u32]>,
    ) -> Registers<'s> {
        let (program, block, filled) = (self.program, self.block, self.filled);
        let (memory, mut lent) = (&mut *self.memory, [None; Map::MAX_INPUTS]);
        let mut is_filled = true;
        isa.vectorize(
            #[inline(always)]
            || {
                for (at, Instruction { node: id, polynomial }) in
                    program.instructions.iter().enumerate()
                {
                    let (node, words) = (&program.nodes[*id], program.words(*id, block));
                    let out = out.take_if(|_| at + 1 == program.instructions.len());
                    let is_direct = out.is_some();
                    if is_constant(node) {
                        is_filled &= !is_direct;
                        if len <= filled && !is_direct {
                            continue;
                        }
                    }
                    let (before, rest) = memory.split_at_mut(words.start);
                    let (register, after) = rest.split_at_mut(words.len());
                    let to = out.unwrap_or(register);
                    let from = Registers {
                        program,
                        lent,
                        before,
                        after,
                        after_start: words.end,
                        block,
                        len,
                    };
                    match (polynomial, node.op) {
                        (Some(own), _) => {
                            nodes::polynomial(isa, &own.coefficients, own.x, &from, to)
                        }
                        (_, Op::Literal(constant)) => nodes::fill(to, len, node.scalar, constant),
                        (_, Op::Input(input)) => match load(node, to) {
                            Some(values) if is_direct => to.copy_from_slice(&values[..to.len()]),
                            values => lent[input] = values,
                        },
                        (_, Op::Output(_) | Op::Counter(_) | Op::Constant(_)) => _ = load(node, to),
                        _ => nodes::compute(isa, node, &from, to),
                    }
                }
            },
        );
        self.filled = if is_filled { filled.max(len) } else { filled };
        Registers {
            program,
            lent,
            before: self.memory,
            after: &[],
            after_start: usize::MAX,
            block,
            len,
        }
    }
}

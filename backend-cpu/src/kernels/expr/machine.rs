//! Runs a program on the registers of one task.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use heapwise_backend::{Map, Node, NodeId, Op};

use super::lookahead::Lookahead;
use super::nodes;
use super::program::{Form, Instruction, Place, Program};
use crate::simd::Isa;

/// Puts so many values in the register of a node that has no operand and is no literal. For an input, it
/// may instead lend them where they lie, if they run on to a whole [`GRAIN`](super::GRAIN).
pub type Load<'l, 's> = &'l mut dyn FnMut(Node, usize, &mut [u32]) -> Option<&'s [u32]>;

/// The inputs that are read where they lie.
type Lent<'a> = [Option<&'a [u32]>; Map::MAX_INPUTS];

pub struct Machine<'a> {
    program: &'a Program,
    memory: &'a mut [u32],
    /// The values in a register.
    pub block: usize,
    /// For how many values the program's setup has run.
    prepared: usize,
    pub lookahead: Lookahead,
}

/// The values that an instruction can read: all registers but its own.
pub struct Registers<'a> {
    lent: &'a Lent<'a>,
    before: &'a [u32],
    after: &'a [u32],
    after_start: usize,
    block: usize,
    pub len: usize,
}

impl<'a> Registers<'a> {
    /// The words at a place, with some that follow its values.
    #[inline(always)]
    pub fn padded(&self, place: Place) -> &'a [u32] {
        if let Some(lent) = place.input.and_then(|input| self.lent[usize::from(input)]) {
            return lent;
        }
        let words = place.words(self.block);
        match words.start.checked_sub(self.after_start) {
            Some(start) => &self.after[start..][..words.len()],
            None => &self.before[words],
        }
    }

    #[inline(always)]
    pub fn values<T: Pod>(&self, place: Place) -> &'a [T] {
        &cast_slice(self.padded(place))[..self.len]
    }
}

/// What a run leaves.
pub struct Values<'a> {
    machine: &'a Machine<'a>,
    lent: Lent<'a>,
}

impl<'a> Values<'a> {
    /// The words of a node that is kept.
    pub fn of(&self, node: NodeId) -> &'a [u32] {
        let Machine { program, memory, block, .. } = self.machine;
        let place = program.places[node];
        place
            .input
            .and_then(|input| self.lent[usize::from(input)])
            .unwrap_or(&memory[place.words(*block)])
    }

    pub fn result(&self) -> &'a [u32] {
        self.of(self.machine.program.places.len() - 1)
    }
}

impl<'a> Machine<'a> {
    /// `memory` has `block` floats for each register.
    pub fn new(program: &'a Program, block: usize, memory: &'a mut [f32]) -> Self {
        Self {
            program,
            memory: cast_slice_mut(memory),
            block,
            prepared: 0,
            lookahead: Lookahead::default(),
        }
    }

    /// Computes so many values. If the program keeps no other node, the result can go straight to `out`,
    /// which holds just those values, a whole number of grains. Then it is in no register.
    pub fn run<'s, S: Isa>(
        &'s mut self,
        isa: S,
        len: usize,
        load: Load<'_, 's>,
        out: Option<&mut [u32]>,
    ) -> Values<'s> {
        let (program, mut lent) = (self.program, [None; Map::MAX_INPUTS]);
        if len > self.prepared {
            self.execute(isa, &program.setup, len, (load, &mut lent), None);
            self.prepared = len;
        }
        self.execute(isa, &program.instructions, len, (load, &mut lent), out);
        Values { machine: self, lent }
    }

    #[inline(never)]
    fn execute<'s, S: Isa>(
        &mut self,
        isa: S,
        instructions: &[Instruction],
        len: usize,
        (load, lent): (Load<'_, 's>, &mut Lent<'s>),
        mut out: Option<&mut [u32]>,
    ) {
        let (memory, block, lookahead) = (&mut *self.memory, self.block, &mut self.lookahead);
        isa.vectorize(
            #[inline(always)]
            move || {
                for (at, instruction) in instructions.iter().enumerate() {
                    let (words, scalar) =
                        (instruction.place.words(block), instruction.place.scalar);
                    let (before, rest) = memory.split_at_mut(words.start);
                    let (register, after) = rest.split_at_mut(words.len());
                    let out = out.take_if(|_| at + 1 == instructions.len());
                    let (is_direct, to) = (out.is_some(), out.unwrap_or(register));
                    let count = if instruction.is_uniform { 1 } else { len };
                    match instruction.form {
                        Form::Plain(Op::Literal(constant)) => nodes::fill(to, 1, scalar, constant),
                        Form::Plain(op @ Op::Input(input)) => {
                            match load(Node { op, scalar }, count, to) {
                                Some(values) if is_direct => {
                                    to.copy_from_slice(&values[..to.len()])
                                }
                                values => lent[input] = values,
                            }
                        }
                        Form::Plain(op @ (Op::Output(_) | Op::Counter(_) | Op::Constant(_))) => {
                            load(Node { op, scalar }, count, to);
                        }
                        _ => {
                            let from = Registers {
                                lent,
                                before,
                                after,
                                after_start: words.end,
                                block,
                                len: count,
                            };
                            nodes::compute(isa, instruction, &from, to);
                        }
                    }
                    if instruction.spreads {
                        nodes::spread(to, len, scalar);
                    }
                    lookahead.advance();
                }
            },
        );
    }
}

//! A model as one list of instructions over numbered slots. Functions are inlined, and subgraphs
//! become jumps, so a run can stop and go on anywhere.

mod attributes;
mod constants;
mod control;
mod link;
mod scope;

use std::fmt;
use std::sync::Arc;

pub use attributes::{Attribute, Attributes};
pub use link::{DOUBLES, Linked, link};

use crate::ops::Op;

/// Where a value is kept during a run.
pub type Slot = usize;

/// The slot of an optional input or output that is left out. It never has a value.
pub const ABSENT: Slot = 0;
/// The key that random ops draw with, and advance.
pub const RANDOM_KEY: Slot = 1;

#[derive(Clone)]
pub struct Node {
    pub op: &'static Op,
    pub name: Arc<str>,
    /// The version of the op's domain.
    pub opset: i64,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub attributes: Arc<Attributes>,
}

#[derive(Clone, Copy)]
pub struct Move {
    pub from: Slot,
    pub to: Slot,
}

#[derive(Clone)]
pub enum Instruction {
    Node(Node),
    /// All are read before any is written.
    Moves(Vec<Move>),
    /// Goes forwards to an instruction, unless the condition holds. An absent one does not.
    JumpUnless {
        condition: Slot,
        to: usize,
    },
    /// The start or the end of a loop's body. No program holds one, so a body is compiled once.
    Turn(Turn),
}

#[derive(Clone)]
pub enum Turn {
    /// Leaves the loop, or else gives the body its `index` and advances the `counter`.
    Begin { name: Arc<str>, counter: Slot, limit: Slot, condition: Slot, index: Slot, exit: usize },
    /// Appends each of the turn's results to a sequence, and goes back to `begin`.
    End { appended: Vec<Move>, carried: Vec<Slot>, begin: usize },
}

impl Instruction {
    pub fn reads(&self) -> Vec<Slot> {
        match self {
            Self::Node(node) => node.inputs.clone(),
            Self::Moves(moves) => moves.iter().map(|own| own.from).collect(),
            Self::JumpUnless { condition, .. } => vec![*condition],
            Self::Turn(Turn::Begin { counter, limit, condition, .. }) => {
                vec![*counter, *limit, *condition]
            }
            Self::Turn(Turn::End { appended, carried, .. }) => {
                appended.iter().flat_map(|own| [own.from, own.to]).chain(carried.clone()).collect()
            }
        }
    }

    fn writes(&self) -> Vec<Slot> {
        match self {
            Self::Node(node) => node.outputs.clone(),
            Self::Moves(moves) => moves.iter().map(|own| own.to).collect(),
            Self::Turn(Turn::Begin { index, .. }) => vec![*index],
            Self::JumpUnless { .. } | Self::Turn(Turn::End { .. }) => Vec::new(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Code {
    pub instructions: Vec<Instruction>,
    /// How many there are.
    pub slots: usize,
    /// Those of the model's inputs and outputs, in order.
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

impl Code {
    pub fn new_slot(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.instructions.iter().filter_map(|instruction| match instruction {
            Instruction::Node(node) => Some(node),
            _ => None,
        })
    }

    /// Puts instructions that do not jump before all the others.
    pub fn prepend(&mut self, first: Vec<Instruction>) {
        for instruction in &mut self.instructions {
            if let Instruction::JumpUnless { to, .. }
            | Instruction::Turn(Turn::Begin { exit: to, .. } | Turn::End { begin: to, .. }) =
                instruction
            {
                *to += first.len();
            }
        }
        self.instructions.splice(..0, first);
    }

    /// For each slot, the first instruction from which its value is not needed. An output is needed
    /// past the end, and what comes from before a loop is needed throughout it.
    pub fn deaths(&self) -> Vec<usize> {
        let mut deaths = vec![0; self.slots];
        // The instruction after the first that writes each.
        let mut births = vec![0; self.slots];
        let mut loops: Vec<std::ops::Range<usize>> = Vec::new();
        for (at, instruction) in self.instructions.iter().enumerate() {
            loops.retain(|own| own.contains(&at));
            if let Instruction::Turn(Turn::Begin { exit, .. }) = instruction {
                loops.push(at..*exit);
            }
            for slot in instruction.reads() {
                let is_older = |start: usize| births[slot] <= start || slot == RANDOM_KEY;
                let outermost = loops.iter().find(|own| is_older(own.start));
                deaths[slot] = deaths[slot].max(outermost.map_or(at + 1, |own| own.end));
            }
            for slot in instruction.writes() {
                if births[slot] == 0 {
                    births[slot] = at + 1;
                }
            }
        }
        self.outputs.iter().for_each(|&slot| deaths[slot] = usize::MAX);
        deaths
    }
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// An integer attribute, for code that leaves a wrong type to the op itself.
    pub fn int(&self, name: &str) -> Option<i64> {
        if let Some(&Attribute::Int(value)) = self.attribute(name) { Some(value) } else { None }
    }

    pub fn input(&self, place: usize) -> Slot {
        self.inputs.get(place).copied().unwrap_or(ABSENT)
    }

    /// Whether the model takes an output.
    pub fn gives(&self, place: usize) -> bool {
        self.outputs.get(place).is_some_and(|&slot| slot != ABSENT)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} node `{}`", self.op.name, self.name)
    }
}

//! The gate or the epilogue of a matmul or a convolution.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use heapwise_backend::{DType, Node, Op};

use super::machine::Machine;
use super::program::{GRAIN, Program};
use crate::kernels::{Workspace, blocks};
use crate::operand::Row;
use crate::simd::Isa;

/// The floats that a kernel leaves for the registers.
const FLOATS: usize = 1 << 15;

/// Where the values of an input are.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Floats(&'a [f32]),
    Row(Row<'a>),
}

pub struct Epilogue<'a>(Machine<'a>);

impl<'a> Epilogue<'a> {
    pub fn new<'w: 'a>(program: &'a Program, workspace: &mut Workspace<'w>) -> Self {
        let block = program.block(FLOATS);
        Self(Machine::new(program, block, workspace.take(block * program.registers)))
    }

    /// Writes the expression of some inputs to a row of floats.
    pub fn store<'s, S: Isa>(
        &mut self,
        isa: S,
        out: Row<'_>,
        source: impl Fn(usize) -> Source<'s>,
    ) {
        for part in blocks(0..out.len(), self.0.block) {
            let out = out.narrow(part.clone());
            let mut load = |node: Node, len: usize, to: &mut [u32]| {
                let Op::Input(input) = node.op else { unreachable!("it has only inputs") };
                source(input)
                    .load(isa, &(part.start..part.start + len), cast_slice_mut(to))
                    .map(cast_slice)
            };
            if out.holds(DType::F32) && part.len().is_multiple_of(GRAIN) {
                out.with_words(|words| _ = self.0.run(isa, part.len(), &mut load, Some(words)));
            } else {
                out.write(isa, cast_slice(self.0.run(isa, part.len(), &mut load, None).result()));
            }
        }
    }
}

impl<'a> Source<'a> {
    /// Lends a part of the values, or else converts it into `to`.
    fn load<S: Isa>(self, isa: S, part: &Range<usize>, to: &mut [f32]) -> Option<&'a [f32]> {
        let floats = match self {
            Self::Floats(floats) => floats,
            Self::Row(row) if row.holds(DType::F32) => row.as_slice(),
            Self::Row(row) => {
                row.narrow(part.clone()).read(isa, to);
                return None;
            }
        };
        let lent = floats.get(part.start..part.start + part.len().next_multiple_of(GRAIN));
        if lent.is_none() {
            to[..part.len()].copy_from_slice(&floats[part.clone()]);
        }
        lent
    }
}

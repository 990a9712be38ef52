//! Rotary position embedding, and the positions of tokens.

use heapwise_backend::{
    self as backend, Angles, DType, Positions, RopeLayout, RopePart, Step, View,
};

use super::SEQUENCE;
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Type, Types, Views};

const POSITION_DTYPES: [DType; 2] = [DType::I32, DType::I64];

/// Adds one step that rotates some tensors, and gives them.
fn rotate(steps: &mut Steps, tensors: &[View], mut rope: backend::Rope) -> Views {
    let outs = Views::from_iter(tensors.iter().map(|x| steps.temporary(x.dtype, &x.shape)));
    for (x, out) in tensors.iter().zip(&outs).filter(|(x, _)| !x.is_empty()) {
        let (x, out) = (x.clone(), out.clone());
        rope.parts.push(RopePart { x, norm: None, rotate: true, cached: false, out });
    }
    steps.push(Step::Rope(rope));
    outs
}

/// Rotates Q and K by their frequencies and their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rope {
    pub layout: RopeLayout,
    /// Whether the last operand has every token's position, and not each row's first.
    pub has_ids: bool,
}

impl Op for Rope {
    fn name(&self) -> &'static str {
        "rope"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (q, k, frequencies, positions) = (inputs[0], inputs[1], inputs[2], inputs[3]);
        check::floats(&[q])?;
        let [batch, tokens, _, width] = check::axes("q", q, SEQUENCE)?;
        let [_, _, kv_heads, _] = check::axes("k", k, SEQUENCE)?;
        check::form("k", k, &[q.dtype], &[batch, tokens, kv_heads, width])?;
        require!(width.get() % 2 == 0, "the width of a head must be even, not {width:?}");
        check::form("frequencies", frequencies, &[DType::F32], &[width.div_floor(2)])?;
        check::countable("the number of tokens", tokens)?;
        match self.has_ids {
            true => check::form("ids", positions, &POSITION_DTYPES, &[batch, tokens])?,
            false => check::form("past", positions, &[DType::I32], &[batch])?,
        }
        Ok([q, k].into_iter().cloned().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [_, _, frequencies, positions] = operands.first().map(View::clone);
        let positions = match self.has_ids {
            true => Positions::Ids(positions),
            false => Positions::After { past: positions, offset: 0 },
        };
        let angles = Angles::Frequencies(frequencies);
        let rope = backend::Rope { layout: self.layout, positions, angles, parts: Vec::new() };
        rotate(steps, &operands.inputs[..2], rope)
    }
}

/// Rotates one tensor by a [table](Angles::Table) of cosines and one of sines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RopeByTable(pub RopeLayout);

impl Op for RopeByTable {
    fn name(&self) -> &'static str {
        "rope"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (x, cos, sin) = (inputs[0], inputs[1], inputs[2]);
        check::floats(inputs)?;
        let [batch, tokens, _, width] = check::axes("x", x, SEQUENCE)?;
        require!(width.get() % 2 == 0, "the width of a head must be even, not {width:?}");
        check::countable("the number of tokens", tokens)?;
        let table = [batch, tokens, 2.into(), width.div_floor(2)];
        check::form("cos", cos, &[cos.dtype], &table)?;
        check::form("sin", sin, &[cos.dtype], &table)?;
        check::one(x.dtype, &x.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [_, cos, sin] = operands.first().map(View::clone);
        let (positions, angles) = (Positions::Tokens, Angles::Table { cos, sin });
        let rope = backend::Rope { layout: self.0, positions, angles, parts: Vec::new() };
        rotate(steps, &operands.inputs[..1], rope)
    }
}

/// The ids of so many more tokens, where each row counts on from its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NextPositions(pub Dim);

impl Op for NextPositions {
    fn name(&self) -> &'static str {
        "next_positions"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.0]
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let positions = inputs[0];
        let [batch, tokens] = check::axes("positions", positions, ["batch", "tokens"])?;
        check::form("positions", positions, &POSITION_DTYPES, &positions.shape)?;
        require!(tokens.get() > 0, "`positions` needs at least one token to count on from");
        check::countable("`new_tokens`", self.0)?;
        check::one(positions.dtype, &[batch, self.0])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [all] = operands.first();
        let last = all.part(1, all.shape[1] - 1, 1);
        let out = steps.compute(all.dtype, &operands.shape(), |f| {
            f.load(&last) + (f.index(1) + f.word(1)).cast(all.dtype.into())
        });
        [out].into()
    }
}

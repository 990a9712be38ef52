//! Rotary position embedding, and the positions of tokens.

use heapwise_backend::{
    self as backend, Angles, DType, Positions, RopeLayout, RopePart, Step, View,
};

use super::SEQUENCE;
use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked};
use crate::steps::{Steps, maps};
use crate::{Dim, Op, OpRef, Operands, Type, Types, Views};

const POSITION_DTYPES: [DType; 2] = [DType::I32, DType::I64];

/// Adds one step that rotates the first `width` elements of each head of some tensors, and gives them.
fn rotate(steps: &mut Steps, tensors: &[View], width: usize, mut rope: backend::Rope) -> Views {
    let outs = Views::from_iter(tensors.iter().map(|x| steps.temporary(x.dtype, &x.shape)));
    for (x, out) in tensors.iter().zip(&outs) {
        let [rest, kept] = [x, out].map(|view| view.part(3, width, x.shape[3] - width));
        steps.push(maps::convert(&rest, &kept));
        let [x, out] = [x, out].map(|view| view.part(3, 0, width));
        if !x.is_empty() {
            rope.parts.push(RopePart { x, norm: None, rotate: true, cached: false, out });
        }
    }
    steps.push(Step::Rope(rope));
    outs
}

/// The first and the second members of the pairs of `[batch, tokens, heads, width]`, in f32.
fn members(
    x: Var<'_>,
    [batch, tokens, heads, width]: [usize; 4],
    layout: RopeLayout,
) -> [Var<'_>; 2] {
    let half = [batch, tokens, heads, width / 2];
    [0, 1].map(|which| match layout {
        RopeLayout::HalfSplit => x.f32().narrow(3, which * half[3]..(which + 1) * half[3]),
        RopeLayout::Interleaved => x
            .f32()
            .reshape(&[batch, tokens, heads, half[3], 2])
            .narrow(4, which..which + 1)
            .reshape(&half),
    })
}

/// Rotates Q and K by their frequencies and their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rope {
    pub layout: RopeLayout,
    /// Whether the last operand has every token's position, and not each row's first.
    pub has_ids: bool,
    /// Whether the frequencies may be too few for a head, whose other elements stay as they are.
    pub is_partial: bool,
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
        let pairs = if self.is_partial {
            let [pairs] = check::axes("frequencies", frequencies, ["pairs"])?;
            require!(
                pairs.get() <= width.get() / 2,
                "there are {pairs:?} frequencies, for heads of only {width:?} elements"
            );
            pairs
        } else {
            require!(width.get() % 2 == 0, "the width of a head must be even, not {width:?}");
            width.div_floor(2)
        };
        check::form("frequencies", frequencies, &[DType::F32], &[pairs])?;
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
        let (width, angles) = (2 * frequencies.len(), Angles::Frequencies(frequencies));
        let (layout, slots, parts) = (self.layout, None, Vec::new());
        let rope = backend::Rope { layout, positions, angles, slots, parts };
        rotate(steps, &operands.inputs[..2], width, rope)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([.., frequencies, positions], [batch, tokens]) =
            (b.first::<4>(), b.inputs[0].lengths());
        let cotangents = [0, 1].map(|place| b.cotangent_of(place));
        let inputs = [cotangents[0], cotangents[1], -frequencies, positions];
        let turned_back = b.builder().apply(OpRef::new(*self), &inputs, &[])?;
        let positions = match self.has_ids {
            true => positions,
            false => positions.leading(2) + b.builder().arange(DType::I32, tokens),
        };
        for (place, g) in
            cotangents.into_iter().enumerate().filter(|&(place, _)| b.cotangents[place].is_some())
        {
            b.give(place, || turned_back[place]);
            b.give(2, || {
                let mut shape = b.inputs[place].lengths();
                shape[3] = 2 * frequencies.elements();
                let [[y, z], [g, h]] = [b.results[place], g]
                    .map(|own| members(own.narrow(3, 0..shape[3]), shape, self.layout));
                (h * y - g * z) * positions.f32().reshape(&[batch, tokens, 1, 1])
            });
        }
        Ok(())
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
        let rope =
            backend::Rope { layout: self.0, positions, angles, slots: None, parts: Vec::new() };
        rotate(steps, &operands.inputs[..1], operands.inputs[0].shape[3], rope)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([x, cos, sin], shape) = (b.first(), b.inputs[0].lengths());
        b.like(0, || {
            let [first, second] = members(x, shape, self.0);
            let [cos, sin] =
                [cos, sin].map(|table| [0, 1].map(|which| table.f32().narrow(2, which..which + 1)));
            let (first, second) =
                (first * cos[0] - second * sin[0], second * cos[1] + first * sin[1]);
            match self.0 {
                RopeLayout::HalfSplit => first.concat(&[second], 3),
                RopeLayout::Interleaved => first.leading(5).concat(&[second.leading(5)], 4),
            }
        })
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

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}

//! The usual terms of a reduction, which kernels compute as they read the input.

use heapwise_backend::BinaryOp::{self, And, Mul, Sub, Xor};
use heapwise_backend::{DType, NodeId, Op, Reduce, ReduceOp, Scalar};

use crate::kernels::expr::Matcher;

const SIGN: u32 = 1 << 31;

/// An f32 element or its size, less two numbers, times a sign and a third number, and then perhaps squared.
#[derive(Clone, Copy)]
pub struct Term {
    pub input: usize,
    /// The bits of an element that are kept.
    pub kept: u32,
    /// The inputs that hold the numbers, if there are any.
    pub numbers: [Option<usize>; 3],
    pub sign: f32,
    pub is_squared: bool,
}

/// The float whose bits a node combines with some fixed ones.
fn under_bits(matcher: &Matcher<'_>, id: NodeId, op: BinaryOp, bits: u32) -> Option<NodeId> {
    let Op::Bits(word) = matcher.op(id) else { return None };
    let Op::Binary(found, word, other) = matcher.op(word) else { return None };
    let Op::Bits(x) = matcher.op(word) else { return None };
    (found == op && matcher.bits(other, Scalar::U32)? == bits).then_some(x)
}

impl Term {
    /// That of a sum, or of a maximum of no squares.
    pub fn of(Reduce { op, terms }: &Reduce) -> Option<Self> {
        let matcher = Matcher::new(&terms.expr, &terms.constants, terms.inputs.iter())?;
        let input =
            |id: NodeId| if let Op::Input(input) = matcher.op(id) { Some(input) } else { None };
        let (mut id, mut is_squared) = (matcher.result(), false);
        if let Op::Binary(Mul, a, b) = matcher.op(id)
            && matcher.op(a) == matcher.op(b)
            && *op == ReduceOp::Sum
        {
            (id, is_squared) = (a, true);
        }
        let sign = under_bits(&matcher, id, Xor, SIGN).map(|x| id = x).map_or(1.0, |()| -1.0);
        let [factor, second, first] = [Mul, Sub, Sub].map(|wanted| {
            let Op::Binary(op, x, by) = matcher.op(id) else { return None };
            input(by).filter(|_| op == wanted).inspect(|_| id = x)
        });
        let kept =
            under_bits(&matcher, id, And, !SIGN).map(|x| id = x).map_or(u32::MAX, |()| !SIGN);
        let suits = *op != ReduceOp::Product && terms.out.dtype == DType::F32;
        let (input, numbers) = (input(id).filter(|_| suits)?, [first, second, factor]);
        Some(Self { input, kept, numbers, sign, is_squared })
    }

    /// Its value, where it has no numbers.
    #[inline(always)]
    pub fn of_element(self, x: f32) -> f32 {
        let signed = f32::from_bits(x.to_bits() & self.kept) * self.sign;
        if self.is_squared { signed * signed } else { signed }
    }
}

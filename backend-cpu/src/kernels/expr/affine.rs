//! The usual expression of images in one pass: a bias or a batch norm, a residual and a ReLU.

use heapwise_backend::BinaryOp::{self, Add, Less, Mul, Sub};
use heapwise_backend::UnaryOp::Rsqrt;
use heapwise_backend::{DType, Expr, NodeId, Op, Uniform, View};

use super::Matcher;
use crate::kernels::overlapping;
use crate::operand::Row;
use crate::simd::{Isa, unroll};

/// A number that is the same all along a row.
#[derive(Clone, Copy)]
enum Coefficient {
    Literal(f32),
    Operand(usize),
    /// `1 / sqrt(operand + eps)`.
    InverseRoot(usize, f32),
}

/// `(input - mean) * scale * weight + bias`. What the expression lacks holds a number that changes no bit.
#[derive(Clone, Copy)]
struct Term {
    input: usize,
    coefficients: [Coefficient; 4],
}

impl Term {
    #[inline(always)]
    fn numbers<'a>(&self, operand: &impl Fn(usize) -> &'a [f32]) -> [f32; 4] {
        let mut numbers = [0.0; 4];
        unroll!(at in ..4 => {
            numbers[at] = match self.coefficients[at] {
                Coefficient::Literal(number) => number,
                Coefficient::Operand(input) => operand(input)[0],
                Coefficient::InverseRoot(input, eps) => 1.0 / (operand(input)[0] + eps).sqrt(),
            };
        });
        numbers
    }
}

/// The sum of one or two terms, or `floor` where that is less.
pub struct Affine {
    first: Term,
    second: Option<Term>,
    floor: f32,
}

impl Matcher<'_> {
    fn coefficient(&self, id: NodeId) -> Option<Coefficient> {
        match self.op(id) {
            Op::Literal(_) | Op::Constant(_) => self.literal(id).map(Coefficient::Literal),
            Op::Input(input) if self.strides[input] == 0 => Some(Coefficient::Operand(input)),
            Op::Select(test, other, root) => {
                let Op::Unary(Rsqrt, sum) = self.op(root) else { return None };
                let (Op::Binary(Add, variance, eps), Op::Binary(Less, tested, limit)) =
                    (self.op(sum), self.op(test))
                else {
                    return None;
                };
                let Coefficient::Operand(input) = self.coefficient(variance)? else { return None };
                let is_guard =
                    tested == sum && self.literal(limit)? == 0.0 && self.literal(other)?.is_nan();
                is_guard.then_some(Coefficient::InverseRoot(input, self.literal(eps)?))
            }
            _ => None,
        }
    }

    fn term(&self, mut id: NodeId) -> Option<Term> {
        let mut peel = |wanted: BinaryOp, identity: f32| {
            if let Op::Binary(op, x, by) = self.op(id)
                && let Some(coefficient) = self.coefficient(by).filter(|_| op == wanted)
            {
                id = x;
                return coefficient;
            }
            Coefficient::Literal(identity)
        };
        let [bias, weight, scale, mean] =
            [peel(Add, -0.0), peel(Mul, 1.0), peel(Mul, 1.0), peel(Sub, 0.0)];
        let Op::Input(input) = self.op(id) else { return None };
        (self.strides[input] == 1)
            .then_some(Term { input, coefficients: [mean, scale, weight, bias] })
    }

    /// What a ReLU is taken of, and its floor.
    fn rectified(&self, id: NodeId) -> Option<(NodeId, f32)> {
        let Op::Select(test, low, x) = self.op(id) else { return None };
        (self.op(test) == Op::Binary(Less, x, low)).then_some((x, self.literal(low)?))
    }
}

impl Affine {
    /// `None` unless the expression has this form, in f32.
    pub fn new<'v>(
        expr: &Expr,
        constants: &[Uniform],
        inputs: impl Iterator<Item = &'v View>,
        out: &View,
    ) -> Option<Self> {
        let matcher = Matcher::new(expr, constants, inputs)?;
        let last = matcher.result();
        let (id, floor) = matcher.rectified(last).unwrap_or((last, f32::NEG_INFINITY));
        let (first, second) = match (matcher.term(id), matcher.op(id)) {
            (Some(term), _) => (term, None),
            (None, Op::Binary(Add, a, b)) => (matcher.term(a)?, Some(matcher.term(b)?)),
            (None, _) => return None,
        };
        (out.dtype == DType::F32 && out.strides[out.rank() - 1] == 1).then_some(Self {
            first,
            second,
            floor,
        })
    }

    /// Writes a row of at least one vector. `operand` gives each input from the row's first element on. It
    /// must be called in [`Isa::vectorize`].
    #[inline(always)]
    pub fn store<'a, S: Isa>(&self, isa: S, operand: impl Fn(usize) -> &'a [f32], out: Row<'_>) {
        let (values, own) = (operand(self.first.input), self.first.numbers(&operand));
        let second = self.second.as_ref().map(
            #[inline(always)]
            |term| (operand(term.input), term.numbers(&operand)),
        );
        let floor = self.floor;
        out.with_floats(
            #[inline(always)]
            |out| {
                for start in overlapping(out.len(), S::LANES) {
                    let mut value = apply(isa, own, &values[start..]);
                    if let Some((values, coefficients)) = second {
                        value = isa.add(value, apply(isa, coefficients, &values[start..]));
                    }
                    let value =
                        isa.lanewise(value, value, |x, _| if x < floor { floor } else { x });
                    isa.store(&mut out[start..], value);
                }
            },
        );
    }
}

#[inline(always)]
fn apply<S: Isa>(isa: S, [mean, scale, weight, bias]: [f32; 4], values: &[f32]) -> S::Vector {
    let centred = isa.sub(isa.load(values), isa.splat(mean));
    isa.add(isa.mul(isa.mul(centred, isa.splat(scale)), isa.splat(weight)), isa.splat(bias))
}

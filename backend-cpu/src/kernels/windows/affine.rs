//! The usual epilogue in one pass: a bias or a batch norm, a residual and a ReLU.

use bytemuck::cast_slice_mut;
use heapwise_backend::BinaryOp::{self, Add, Less, Mul, Sub};
use heapwise_backend::UnaryOp::Rsqrt;
use heapwise_backend::{Constant, DType, Expr, Node, NodeId, Op, Scalar, View};

use crate::kernels::overlapping;
use crate::operand::Row;
use crate::simd::Isa;

/// A number that is the same all over a plane.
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

/// The term of the sums plus that of a residual, or `floor` where that is less.
pub struct Affine {
    sums: Term,
    residual: Option<Term>,
    floor: f32,
}

struct Matcher<'a> {
    nodes: &'a [Node],
    /// `[batch, outputs, pixels]`. The sums are the input after them.
    operands: &'a [View],
}

impl Matcher<'_> {
    /// Looks through the casts that change nothing.
    fn op(&self, id: NodeId) -> Op {
        match self.nodes[id].op {
            Op::Cast(x) if self.nodes[x].scalar == self.nodes[id].scalar => self.op(x),
            op => op,
        }
    }

    fn literal(&self, id: NodeId) -> Option<f32> {
        let Op::Literal(Constant(bits)) = self.op(id) else { return None };
        (self.nodes[id].scalar == Scalar::F32).then_some(f32::from_bits(bits as u32))
    }

    fn coefficient(&self, id: NodeId) -> Option<Coefficient> {
        match self.op(id) {
            Op::Literal(_) => self.literal(id).map(Coefficient::Literal),
            Op::Input(input) if self.operands.get(input)?.strides[2] == 0 => {
                Some(Coefficient::Operand(input))
            }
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
        let is_contiguous = self.operands.get(input).is_none_or(|own| own.strides[2] == 1);
        is_contiguous.then_some(Term { input, coefficients: [mean, scale, weight, bias] })
    }

    /// What a ReLU is taken of, and its floor.
    fn rectified(&self, id: NodeId) -> Option<(NodeId, f32)> {
        let Op::Select(test, low, x) = self.op(id) else { return None };
        (self.op(test) == Op::Binary(Less, x, low)).then_some((x, self.literal(low)?))
    }
}

impl Affine {
    /// `None` unless the expression has this form, in f32.
    pub fn new(Expr { nodes }: &Expr, operands: &[View], out: &View) -> Option<Self> {
        let (matcher, last) = (Matcher { nodes, operands }, nodes.len() - 1);
        let is_f32 = operands.iter().chain([out]).all(|view| view.dtype == DType::F32);
        if !is_f32 || nodes[last].scalar != Scalar::F32 || out.strides[2] != 1 {
            return None;
        }
        let (id, floor) = matcher.rectified(last).unwrap_or((last, f32::NEG_INFINITY));
        let mut terms = match (matcher.term(id), matcher.op(id)) {
            (Some(term), _) => vec![term],
            (None, Op::Binary(Add, a, b)) => vec![matcher.term(a)?, matcher.term(b)?],
            (None, _) => return None,
        };
        let is_sums = |term: &Term| term.input == operands.len();
        let sums = terms.remove(terms.iter().position(is_sums)?);
        (!terms.iter().any(is_sums)).then(|| Self { sums, residual: terms.pop(), floor })
    }

    /// Writes a row of at least one vector. `operand` gives each from the row's first pixel on.
    #[inline(always)]
    pub fn store<'a, S: Isa>(
        &self,
        isa: S,
        sums: &[f32],
        operand: impl Fn(usize) -> &'a [f32],
        out: Row<'_>,
    ) {
        let number = |coefficient| match coefficient {
            Coefficient::Literal(number) => number,
            Coefficient::Operand(input) => operand(input)[0],
            Coefficient::InverseRoot(input, eps) => 1.0 / (operand(input)[0] + eps).sqrt(),
        };
        let numbers =
            |Term { coefficients: [a, b, c, d], .. }| [number(a), number(b), number(c), number(d)];
        let own = numbers(self.sums);
        let residual = self.residual.map(|term| (operand(term.input), numbers(term)));
        let floor = self.floor;
        out.with_words(|out| {
            isa.vectorize(
                #[inline(always)]
                move || {
                    let out: &mut [f32] = cast_slice_mut(out);
                    for start in overlapping(out.len(), S::LANES) {
                        let mut value = apply(isa, own, &sums[start..]);
                        if let Some((values, coefficients)) = residual {
                            value = isa.add(value, apply(isa, coefficients, &values[start..]));
                        }
                        let value =
                            isa.lanewise(value, value, |x, _| if x < floor { floor } else { x });
                        isa.store(&mut out[start..], value);
                    }
                },
            )
        });
    }
}

#[inline(always)]
fn apply<S: Isa>(isa: S, [mean, scale, weight, bias]: [f32; 4], values: &[f32]) -> S::Vector {
    let centred = isa.sub(isa.load(values), isa.splat(mean));
    isa.add(isa.mul(isa.mul(centred, isa.splat(scale)), isa.splat(weight)), isa.splat(bias))
}

//! Evaluates an expression at one index.

use Value::{Float, Integer};
use heapwise_backend::{BinaryOp, Constant, Map, Op, Scalar, UnaryOp, bf16, f16};

use crate::slots::{Slots, place};

/// An integer is kept within the range of its [`Scalar`].
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Value {
    Float(f32),
    Integer(i64),
}

impl Value {
    pub fn from_bits(scalar: Scalar, Constant(bits): Constant) -> Self {
        match scalar {
            Scalar::F32 => Float(f32::from_bits(bits as u32)),
            _ => Integer(bits as i64).cast(scalar),
        }
    }

    pub fn float(self) -> f32 {
        match self {
            Float(x) => x,
            Integer(n) => n as f32,
        }
    }

    pub fn integer(self) -> i64 {
        match self {
            Float(x) => x as i64,
            Integer(n) => n,
        }
    }

    pub fn cast(self, scalar: Scalar) -> Self {
        match (self, scalar) {
            (_, Scalar::F32) => Float(self.float()),
            (_, Scalar::I64) => Integer(self.integer()),
            (Float(x), Scalar::I32) => Integer((x as i32).into()),
            (Float(x), Scalar::U32) => Integer((x as u32).into()),
            (Integer(n), Scalar::I32) => Integer((n as i32).into()),
            (Integer(n), Scalar::U32) => Integer((n as u32).into()),
        }
    }
}

/// `values` is room for those of the nodes.
pub fn evaluate(map: &Map, slots: &Slots, index: &[usize], values: &mut Vec<Value>) -> Value {
    values.clear();
    for node in &map.expr.nodes {
        let value = match node.op {
            Op::Input(input) => slots.get(&map.inputs[input], index),
            Op::Output(_) => slots.get(&map.out, index),
            Op::Counter(counter) => Integer(place(&map.counters[counter], index) as i64),
            Op::Constant(constant) => {
                Value::from_bits(node.scalar, map.constants[constant].value(slots.arguments))
            }
            Op::Literal(bits) => Value::from_bits(node.scalar, bits),
            Op::Bits(x) => match values[x] {
                Float(x) => Value::from_bits(node.scalar, Constant(x.to_bits().into())),
                Integer(n) => Value::from_bits(node.scalar, Constant(n as u64)),
            },
            Op::Cast(x) | Op::Named(_, x, _) => values[x],
            Op::Unary(op, x) => Float(unary(op, values[x].float())),
            Op::Binary(op, a, b) => binary(op, values[a], values[b]),
            Op::Select(test, yes, no) => values[if values[test] == Integer(0) { no } else { yes }],
        };
        values.push(value.cast(node.scalar));
    }
    values[values.len() - 1]
}

fn unary(op: UnaryOp, x: f32) -> f32 {
    match op {
        UnaryOp::Exp => x.exp(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Rsqrt => x.sqrt().recip(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Sigmoid => (1.0 + (-x).exp()).recip(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::RoundEven => x.round_ties_even(),
        UnaryOp::ToF16 => f16::from_f32(x).into(),
        UnaryOp::ToBf16 => bf16::from_f32(x).into(),
    }
}

/// The caller casts the result to its node's type.
pub fn binary(op: BinaryOp, a: Value, b: Value) -> Value {
    let either = |float: fn(f32, f32) -> f32, integer: fn(i64, i64) -> i64| match (a, b) {
        (Integer(a), Integer(b)) => Integer(integer(a, b)),
        _ => Float(float(a.float(), b.float())),
    };
    match op {
        BinaryOp::Add => either(|a, b| a + b, i64::wrapping_add),
        BinaryOp::Sub => either(|a, b| a - b, i64::wrapping_sub),
        BinaryOp::Mul => either(|a, b| a * b, i64::wrapping_mul),
        BinaryOp::Div => either(|a, b| a / b, i64::wrapping_div),
        BinaryOp::Rem => Float(a.float() % b.float()),
        BinaryOp::Max => either(|a, b| if a.is_nan() || a > b { a } else { b }, i64::max),
        BinaryOp::Less => Integer((a < b).into()),
        BinaryOp::Equal => Integer((a == b).into()),
        BinaryOp::And => Integer(a.integer() & b.integer()),
        BinaryOp::Or => Integer(a.integer() | b.integer()),
        BinaryOp::Xor => Integer(a.integer() ^ b.integer()),
        BinaryOp::ShiftLeft => Integer(a.integer() << b.integer()),
        BinaryOp::ShiftRight => Integer(a.integer() >> b.integer()),
    }
}

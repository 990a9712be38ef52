//! The loop of each kind of node.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use heapwise_backend::{BinaryOp, Constant, Function, Op, Scalar, UnaryOp};

use super::machine::Registers;
use super::program::{Form, GRAIN, Instruction, Place};
use crate::simd::{Float, Isa, math, special, unroll};

/// Copies the first value of a register to the others.
#[inline(always)]
pub fn spread(register: &mut [u32], len: usize, scalar: Scalar) {
    let high = if scalar == Scalar::I64 { register[1] } else { 0 };
    fill(register, len, scalar, Constant(u64::from(high) << 32 | u64::from(register[0])));
}

/// Fills the start of a register.
#[inline(always)]
pub fn fill(register: &mut [u32], len: usize, scalar: Scalar, Constant(bits): Constant) {
    match scalar {
        Scalar::I64 => cast_slice_mut(register)[..len].fill(bits),
        _ => register[..len].fill(bits as u32),
    }
}

/// Horner's rule, with the sums of several vectors in flight.
#[inline(always)]
fn polynomial<S: Isa>(
    isa: S,
    coefficients: &[f32],
    x: Place,
    from: &Registers<'_>,
    to: &mut [u32],
) {
    const VECTORS: usize = 4;
    let (x, to) = (cast_slice::<_, f32>(from.padded(x)), cast_slice_mut::<_, f32>(to));
    let size = VECTORS * S::LANES;
    for (x, to) in
        x[..from.len.next_multiple_of(GRAIN)].chunks_exact(size).zip(to.chunks_exact_mut(size))
    {
        let mut sums = [isa.splat(coefficients[0]); VECTORS];
        for &coefficient in &coefficients[1..] {
            unroll!(i in ..VECTORS => {
                let x = isa.load(&x[i * S::LANES..]);
                sums[i] = isa.mul_add(sums[i], x, isa.splat(coefficient));
            });
        }
        unroll!(i in ..VECTORS => { isa.store(&mut to[i * S::LANES..], sums[i]) });
    }
}

/// Sets each value of `$to` to `$body`, in which each name is the value of the node of that name.
macro_rules! each {
    // Zipped, since a check of bounds would leave the last vectors to a scalar loop.
    (@zip $values:expr, $pattern:pat, $registers:ident, $node:ident: $type:ty, $($rest:tt)*) => {
        each!(@zip $values.zip($registers.values::<$type>($node)), ($pattern, &$node), $registers, $($rest)*)
    };
    (@zip $values:expr, $pattern:pat, $registers:ident, => $body:expr) => {
        for $pattern in $values {
            $body
        }
    };
    ($to:ident, $registers:ident, |$($node:ident: $type:ty),+| $body:expr) => {
        each!(@zip cast_slice_mut($to).iter_mut(), to, $registers, $($node: $type,)+ => *to = $body)
    };
}

#[inline(always)]
pub fn compute<S: Isa>(isa: S, instruction: &Instruction, from: &Registers<'_>, to: &mut [u32]) {
    let ([a, b, c], scalar) = (instruction.operands, instruction.place.scalar);
    let first = |place: Place| f32::from_bits(from.padded(place)[0]);
    match instruction.form {
        Form::Polynomial(ref coefficients) => polynomial(isa, coefficients, a, from, to),
        Form::ByScalar(op) => match (op, first(b)) {
            (BinaryOp::Add, b) => each!(to, from, |a: f32| a + b),
            (BinaryOp::Sub, b) => each!(to, from, |a: f32| a - b),
            (BinaryOp::Mul, b) => each!(to, from, |a: f32| a * b),
            (_, b) => each!(to, from, |a: f32| math::max(a, b)),
        },
        Form::PowerOf => power(isa, a, first(b), from, to),
        Form::UnlessBelow => {
            let limit = first(c);
            each!(to, from, |a: f32, b: f32| if a < limit { b } else { a });
        }
        Form::Plain(Op::Cast(_)) => cast(scalar, a, from, to),
        Form::Plain(Op::Unary(op, _)) => unary(isa, op, a, from, to),
        Form::Plain(Op::Binary(op, ..)) => binary(op, a, b, from, to),
        Form::Plain(Op::Select(..)) => select(scalar, [a, b, c], from, to),
        Form::Plain(Op::Named(function, ..)) => match function {
            Function::CopySign => each!(to, from, |a: f32, b: f32| a.copysign(b)),
            Function::Minimum => {
                each!(to, from, |a: f32, b: f32| if (a < b) | a.is_nan() { a } else { b })
            }
            Function::Sign => {
                each!(to, from, |a: f32| if a.abs() > 0.0 { 1f32.copysign(a) } else { a })
            }
            Function::Expm1 => each!(to, from, |a: f32| special::expm1(isa, a)),
            Function::Log1p => each!(to, from, |a: f32| special::log1p(isa, a)),
            Function::Sinh => each!(to, from, |a: f32| special::sinh(isa, a)),
            Function::Tanh => each!(to, from, |a: f32| special::tanh(isa, a)),
            Function::Erf => each!(to, from, |a: f32| special::erf(isa, a)),
            Function::Gelu => each!(to, from, |a: f32| special::gelu(isa, a)),
            Function::Atan2 => each!(to, from, |a: f32, b: f32| special::atan2(isa, a, b)),
            Function::Pow => each!(to, from, |a: f32, b: f32| special::pow(isa, a, b)),
        },
        Form::Plain(_) => unreachable!("the machine loads it"),
    }
}

/// The usual exponents need no logarithm.
#[inline(always)]
fn power<S: Isa>(isa: S, x: Place, exponent: f32, from: &Registers<'_>, to: &mut [u32]) {
    // Unlike a root, a power of -0 or -∞ is that of its size.
    let root = |x: f32| if x == f32::NEG_INFINITY { f32::INFINITY } else { x + 0.0 }.sqrt();
    match exponent {
        0.5 => each!(to, from, |x: f32| root(x)),
        -0.5 => each!(to, from, |x: f32| 1.0 / root(x)),
        -1.0 => each!(to, from, |x: f32| 1.0 / x),
        -16.0..=-2.0 | 1.0..=16.0 if exponent.fract() == 0.0 => {
            let count = exponent.abs() as u32;
            let bases = cast_slice::<_, f32>(from.padded(x)).as_chunks::<GRAIN>().0;
            let results = cast_slice_mut::<_, f32>(to).as_chunks_mut::<GRAIN>().0;
            for (bases, results) in bases.iter().zip(results).take(from.len.div_ceil(GRAIN)) {
                let mut powers = [0.0; GRAIN];
                powers.iter_mut().zip(bases).for_each(|(power, &base)| *power = f64::from(base));
                for bit in (0..count.ilog2()).rev() {
                    powers.iter_mut().for_each(|power| *power *= *power);
                    if count >> bit & 1 == 1 {
                        powers
                            .iter_mut()
                            .zip(bases)
                            .for_each(|(power, &base)| *power *= f64::from(base));
                    }
                }
                if exponent < 0.0 {
                    powers.iter_mut().for_each(|power| *power = power.recip());
                }
                results.iter_mut().zip(powers).for_each(|(result, power)| *result = power as f32);
            }
        }
        _ => each!(to, from, |x: f32| special::pow(isa, x, exponent)),
    }
}

#[inline(always)]
fn select(scalar: Scalar, [test, a, b]: [Place; 3], from: &Registers<'_>, to: &mut [u32]) {
    // Given a choice between two plain loads, the compiler would choose the address, and gather.
    let zero = std::hint::black_box(0u32);
    if scalar == Scalar::I64 {
        each!(to, from, |test: u32, a: u64, b: u64| if test != 0 {
            a | u64::from(zero)
        } else {
            b
        });
    } else {
        each!(to, from, |test: u32, a: u32, b: u32| if test != 0 { a | zero } else { b });
    }
}

#[inline(always)]
fn cast(scalar: Scalar, x: Place, from: &Registers<'_>, to: &mut [u32]) {
    use Scalar::{F32, I32, I64, U32};
    match (x.scalar, scalar) {
        (F32, I32) => each!(to, from, |x: f32| math::to_i32(x)),
        (F32, U32) => each!(to, from, |x: f32| math::to_u32(x)),
        (F32, I64) => each!(to, from, |x: f32| x as i64),
        (I32, F32) => each!(to, from, |x: i32| x as f32),
        (U32, F32) => each!(to, from, |x: u32| x as f32),
        (I64, F32) => each!(to, from, |x: i64| x as f32),
        (I32, I64) => each!(to, from, |x: i32| i64::from(x)),
        (U32, I64) => each!(to, from, |x: u32| i64::from(x)),
        (I64, I32 | U32) => each!(to, from, |x: i64| x as u32),
        (I64, I64) => each!(to, from, |x: i64| x),
        (F32, F32) | (I32 | U32, I32 | U32) => each!(to, from, |x: u32| x),
    }
}

#[inline(always)]
fn mend_large_angles(angles: &[f32], results: &mut [f32], exact: fn(f64) -> f64) {
    let is_large = |angle: &f32| angle.abs() > math::MAX_ANGLE;
    // With no early exit, the search is vectorised.
    if angles.iter().fold(false, |any, angle| any | is_large(angle)) {
        for (&angle, result) in angles.iter().zip(results).filter(|(angle, _)| is_large(angle)) {
            *result = exact(angle.into()) as f32;
        }
    }
}

#[inline(always)]
fn unary<S: Isa>(isa: S, op: UnaryOp, x: Place, from: &Registers<'_>, to: &mut [u32]) {
    match op {
        UnaryOp::Exp => each!(to, from, |x: f32| math::exp(isa, x)),
        UnaryOp::Log => each!(to, from, |x: f32| math::log(isa, x)),
        UnaryOp::Rsqrt => each!(to, from, |x: f32| 1.0 / x.sqrt()),
        UnaryOp::Sin => {
            each!(to, from, |x: f32| math::sin_cos(isa, x).0);
            mend_large_angles(from.values(x), cast_slice_mut(to), f64::sin);
        }
        UnaryOp::Cos => {
            each!(to, from, |x: f32| math::sin_cos(isa, x).1);
            mend_large_angles(from.values(x), cast_slice_mut(to), f64::cos);
        }
        UnaryOp::Sigmoid => each!(to, from, |x: f32| math::sigmoid(isa, x)),
        UnaryOp::Sqrt => each!(to, from, |x: f32| x.sqrt()),
        UnaryOp::Floor => each!(to, from, |x: f32| x.floor()),
        UnaryOp::RoundEven => each!(to, from, |x: f32| x.round_ties_even()),
        UnaryOp::ToF16 => each!(to, from, |x: f32| math::to_f16(x)),
        UnaryOp::ToBf16 => each!(to, from, |x: f32| bf16::narrow(x).widen()),
    }
}

/// Doubles hold the quotient and its product exactly, unless the quotient is huge or `b` is infinite.
#[inline(always)]
fn remainder(a: Place, b: Place, from: &Registers<'_>, to: &mut [u32]) {
    const EXACT_QUOTIENTS: f64 = (1 << 28) as f64;
    each!(to, from, |a: f32, b: f32| {
        let quotient = (f64::from(a) / f64::from(b)).trunc();
        let rest = ((f64::from(a) - quotient * f64::from(b)) as f32).copysign(a);
        if quotient.abs() < EXACT_QUOTIENTS { rest } else { f32::NAN }
    });
    let results = &mut cast_slice_mut::<_, f32>(to)[..from.len];
    if results.iter().fold(false, |any, result| any | result.is_nan()) {
        let operands = from.values::<f32>(a).iter().zip(from.values::<f32>(b));
        results
            .iter_mut()
            .zip(operands)
            .filter(|(result, _)| result.is_nan())
            .for_each(|(result, (a, b))| *result = a % b);
    }
}

#[inline(always)]
fn binary(op: BinaryOp, a: Place, b: Place, from: &Registers<'_>, to: &mut [u32]) {
    use BinaryOp::*;
    use Scalar::{F32, I32, I64, U32};
    match (op, a.scalar) {
        (Add, F32) => each!(to, from, |a: f32, b: f32| a + b),
        (Add, I64) => each!(to, from, |a: i64, b: i64| a.wrapping_add(b)),
        (Add, I32 | U32) => each!(to, from, |a: u32, b: u32| a.wrapping_add(b)),
        (Sub, F32) => each!(to, from, |a: f32, b: f32| a - b),
        (Sub, I64) => each!(to, from, |a: i64, b: i64| a.wrapping_sub(b)),
        (Sub, I32 | U32) => each!(to, from, |a: u32, b: u32| a.wrapping_sub(b)),
        (Mul, F32) => each!(to, from, |a: f32, b: f32| a * b),
        (Mul, I64) => each!(to, from, |a: i64, b: i64| a.wrapping_mul(b)),
        (Mul, I32 | U32) => each!(to, from, |a: u32, b: u32| a.wrapping_mul(b)),
        (Less, F32) => each!(to, from, |a: f32, b: f32| u32::from(a < b)),
        (Less, I64) => each!(to, from, |a: i64, b: i64| u32::from(a < b)),
        (Less, I32) => each!(to, from, |a: i32, b: i32| u32::from(a < b)),
        (Less, U32) => each!(to, from, |a: u32, b: u32| u32::from(a < b)),
        (Equal, F32) => each!(to, from, |a: f32, b: f32| u32::from(a == b)),
        (Equal, I64) => each!(to, from, |a: i64, b: i64| u32::from(a == b)),
        (Equal, I32 | U32) => each!(to, from, |a: u32, b: u32| u32::from(a == b)),
        (Div, F32) => each!(to, from, |a: f32, b: f32| a / b),
        (Div, I64) => each!(to, from, |a: i64, b: i64| a.checked_div(b).unwrap_or(0)),
        // A double holds the quotient closely enough to truncate, and divides in vectors.
        (Div, I32) => each!(to, from, |a: i32, b: i32| (f64::from(a) / f64::from(b)) as i32),
        (Div, U32) => each!(to, from, |a: u32, b: u32| (f64::from(a) / f64::from(b)) as u32),
        (Rem, _) => remainder(a, b, from, to),
        (Max, F32) => each!(to, from, |a: f32, b: f32| math::max(a, b)),
        (Max, I64) => each!(to, from, |a: i64, b: i64| a.max(b)),
        (Max, I32) => each!(to, from, |a: i32, b: i32| a.max(b)),
        (Max, U32) => each!(to, from, |a: u32, b: u32| a.max(b)),
        (And, I64) => each!(to, from, |a: u64, b: u64| a & b),
        (And, _) => each!(to, from, |a: u32, b: u32| a & b),
        (Or, I64) => each!(to, from, |a: u64, b: u64| a | b),
        (Or, _) => each!(to, from, |a: u32, b: u32| a | b),
        (Xor, I64) => each!(to, from, |a: u64, b: u64| a ^ b),
        (Xor, _) => each!(to, from, |a: u32, b: u32| a ^ b),
        (ShiftLeft, I64) => each!(to, from, |a: u64, b: u64| a.wrapping_shl(b as u32)),
        (ShiftLeft, _) => each!(to, from, |a: u32, b: u32| a.wrapping_shl(b)),
        (ShiftRight, I64) => each!(to, from, |a: i64, b: u64| a.wrapping_shr(b as u32)),
        (ShiftRight, I32) => each!(to, from, |a: i32, b: u32| a.wrapping_shr(b)),
        (ShiftRight, _) => each!(to, from, |a: u32, b: u32| a.wrapping_shr(b)),
    }
}

//! Arithmetic, logic, activations and casts.

use heapwise_core::{DType, Literal, Result, Side, Tensor};

use super::call::{cast, invalid};
use super::{Call, Outcome};
use crate::values::Held;

ops! { c:
    "Abs" => c.tensor(0)?.abs(),
    "Acos" => c.tensor(0)?.acos(),
    "Acosh" => c.tensor(0)?.acosh(),
    "Asin" => c.tensor(0)?.asin(),
    "Asinh" => c.tensor(0)?.asinh(),
    "Atan" => c.tensor(0)?.atan(),
    "Atanh" => c.tensor(0)?.atanh(),
    "BitwiseNot" => c.tensor(0)?.bitwise_invert(),
    "Ceil" => c.tensor(0)?.ceil(),
    "Cos" => c.tensor(0)?.cos(),
    "Cosh" => c.tensor(0)?.cosh(),
    "Erf" => widened(c, Tensor::erf),
    "Exp" => c.tensor(0)?.exp(),
    "Expm1" => c.tensor(0)?.expm1(),
    "Floor" => c.tensor(0)?.floor(),
    "IsInf" => is_infinite(c),
    "IsNaN" => c.tensor(0)?.isnan(),
    "Log" => c.tensor(0)?.log(),
    "Log1p" => c.tensor(0)?.log1p(),
    "Neg" => c.tensor(0)?.negative(),
    "Not" => c.tensor(0)?.logical_not(),
    "Reciprocal" => c.tensor(0)?.reciprocal(),
    "Round" => c.tensor(0)?.round(),
    "Sign" => c.tensor(0)?.sign(),
    "Sin" => c.tensor(0)?.sin(),
    "Sinh" => c.tensor(0)?.sinh(),
    "Sqrt" => c.tensor(0)?.sqrt(),
    "Tan" => c.tensor(0)?.tan(),
    "Tanh" => c.tensor(0)?.tanh(),

    "Add" => binary(c, "add"),
    "And" => binary(c, "logical_and"),
    "BitShift" => match c.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => binary(c, "bitwise_left_shift"),
        _ => binary(c, "bitwise_right_shift"),
    },
    "BitwiseAnd" => binary(c, "bitwise_and"),
    "BitwiseOr" => binary(c, "bitwise_or"),
    "BitwiseXor" => binary(c, "bitwise_xor"),
    "Div" => binary(c, if c.dtype(0)?.is_float() { "divide" } else { "trunc_divide" }),
    "Equal" => binary(c, "equal"),
    "Greater" => binary(c, "greater"),
    "GreaterOrEqual" => binary(c, "greater_equal"),
    "Less" => binary(c, "less"),
    "LessOrEqual" => binary(c, "less_equal"),
    "Mod" => binary(c, if c.flag("fmod", false)? { "fmod" } else { "remainder" }),
    "Mul" => binary(c, "multiply"),
    "Or" => binary(c, "logical_or"),
    "Pow" => power(c),
    "Sub" => binary(c, "subtract"),
    "Xor" => binary(c, "logical_xor"),

    "Clip" => clip(c),
    "Max" => variadic(c, "maximum"),
    "Mean" => variadic(c, "add")?.divide(c.inputs.len() as f64),
    "Min" => variadic(c, "minimum"),
    "Sum" => variadic(c, "add"),
    "Where" => choose(c),

    "Celu" => {
        let alpha = c.float("alpha", 1.0)?;
        widened(c, |x| x.relu()? + x.divide(alpha)?.expm1()?.multiply(alpha)?.minimum(0)?)
    },
    "Elu" => c.tensor(0)?.elu(c.float("alpha", 1.0)?),
    "GeGLU" => c.like_first(&gelu(c, &c.wide(0)?)?.multiply(c.wide(1)?)?),
    "Gelu" => gelu(c, &c.tensor(0)?),
    "HardSigmoid" => {
        let (alpha, beta) = (c.float("alpha", 0.2)?, c.float("beta", 0.5)?);
        widened(c, |x| x.multiply(alpha)?.add(beta)?.clip(0, 1))
    },
    "HardSwish" => widened(c, |x| x.divide(6)?.add(0.5)?.clip(0, 1)? * x),
    "LeakyRelu" => c.tensor(0)?.leaky_relu(c.float("alpha", 0.01)?),
    "Mish" => widened(c, |x| x.softplus()?.tanh()? * x),
    "PRelu" => {
        let x = c.tensor(0)?;
        x.less(0)?.r#where(x.multiply(c.tensor(1)?)?, &x)
    },
    "Relu" => c.tensor(0)?.relu(),
    "Selu" => {
        let (alpha, gamma) = (c.float("alpha", 1.673_263_2)?, c.float("gamma", 1.050_701)?);
        widened(c, |x| x.elu(alpha)?.multiply(gamma))
    },
    "Shrink" => {
        let (bias, lambda) = (c.float("bias", 0.0)?, c.float("lambd", 0.5)?);
        widened(c, |x| {
            let above = x.greater(lambda)?.r#where(x.subtract(bias)?, 0)?;
            x.less(-lambda)?.r#where(x.add(bias)?, above)
        })
    },
    "Sigmoid" => c.tensor(0)?.sigmoid(),
    "Softplus" => c.tensor(0)?.softplus(),
    "Softsign" => widened(c, |x| x / x.abs()?.add(1)?),
    "SwiGLU" => c.like_first(&swish(&c.wide(0)?, c.float("alpha", 1.0)?)?.multiply(c.wide(1)?)?),
    "Swish" => c.like_first(&swish(&c.wide(0)?, c.float("alpha", 1.0)?)?),
    "ThresholdedRelu" => {
        let x = c.tensor(0)?;
        x.greater(c.float("alpha", 1.0)?)?.r#where(&x, 0)
    },

    "Cast" => convert(c, cast_dtype(c)?),
    "CastLike" => convert(c, c.dtype(1)?),
}

/// A function that is computed in f32, and rounded once.
fn widened(c: &Call<'_>, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Outcome {
    c.like_first(&function(&c.wide(0)?)?)
}

/// An input as an operand. A number is part of the kernel, where a tensor would be read from memory.
enum Operand {
    Number(Literal),
    Tensor(Tensor),
}

impl Operand {
    /// It can be a number if it is one known element, which changes neither the dtype nor the rank
    /// of the tensor that it meets.
    fn beside(c: &Call<'_>, place: usize, other: &Tensor) -> Outcome<Self> {
        let plain = c.known(place).filter(|own| {
            own.dtype() == other.dtype()
                && own.dtype() != DType::Bool
                && own.shape().len() <= other.rank()
        });
        match plain.and_then(|own| own.number()) {
            Some(number) => Ok(Self::Number(number)),
            None => c.tensor(place).map(Self::Tensor),
        }
    }

    fn side(&self) -> Side<'_> {
        match self {
            Self::Number(number) => Side::Number(*number),
            Self::Tensor(tensor) => Side::Tensor(tensor),
        }
    }
}

/// Two inputs, of which at least one is a tensor.
fn pair(c: &Call<'_>, first: usize, second: usize) -> Outcome<[Operand; 2]> {
    if c.known(second).is_some_and(|own| own.len() == 1) {
        let tensor = c.tensor(first)?;
        let other = Operand::beside(c, second, &tensor)?;
        return Ok([Operand::Tensor(tensor), other]);
    }
    let tensor = c.tensor(second)?;
    Ok([Operand::beside(c, first, &tensor)?, Operand::Tensor(tensor)])
}

fn binary(c: &Call<'_>, function: &str) -> Outcome {
    let [x, y] = pair(c, 0, 1)?;
    Ok(Tensor::elementwise(function, &[x.side(), y.side()])?)
}

fn with_input(c: &Call<'_>, function: &str, x: &Tensor, place: usize) -> Outcome {
    let y = Operand::beside(c, place, x)?;
    Ok(Tensor::elementwise(function, &[Side::Tensor(x), y.side()])?)
}

fn variadic(c: &Call<'_>, function: &str) -> Outcome {
    (1..c.inputs.len()).try_fold(c.tensor(0)?, |x, place| with_input(c, function, &x, place))
}

fn choose(c: &Call<'_>) -> Outcome {
    let [yes, no] = pair(c, 1, 2)?;
    Ok(c.tensor(0)?.r#where(yes.side(), no.side())?)
}

/// The exponent may have another type than the base.
fn power(c: &Call<'_>) -> Outcome {
    let (x, exponent) = (c.tensor(0)?, c.dtype(1)?);
    let number =
        c.known(1).filter(|own| own.shape().len() <= x.rank()).and_then(|own| own.number());
    match number {
        Some(number) if x.dtype().is_float() || exponent == x.dtype() => Ok(x.pow(number)?),
        _ if exponent == x.dtype() || exponent.is_integer() && x.dtype().is_integer() => {
            Ok(x.pow(cast(&c.tensor(1)?, x.dtype())?)?)
        }
        _ => c.like_first(&c.wide(0)?.pow(c.wide(1)?)?),
    }
}

fn clip(c: &Call<'_>) -> Outcome {
    let mut x = c.tensor(0)?;
    for (place, name, function) in [(1, "min", "maximum"), (2, "max", "minimum")] {
        if let Some(bound) = c.maybe_float(name)? {
            let bound = Side::Number(Literal::Float(bound.into()));
            x = Tensor::elementwise(function, &[Side::Tensor(&x), bound])?;
        } else if c.has(place) {
            x = with_input(c, function, &x, place)?;
        }
    }
    Ok(x)
}

fn is_infinite(c: &Call<'_>) -> Outcome {
    let x = c.tensor(0)?;
    Ok(match (c.flag("detect_negative", true)?, c.flag("detect_positive", true)?) {
        (true, true) => x.isinf()?,
        (true, false) => x.equal(f32::NEG_INFINITY)?,
        (false, true) => x.equal(f32::INFINITY)?,
        (false, false) => c.full(DType::Bool, x.shape(), 0)?,
    })
}

fn gelu(c: &Call<'_>, x: &Tensor) -> Outcome {
    Ok(if c.choice("approximate", &["none", "tanh"])? == "tanh" {
        x.gelu_tanh()?
    } else {
        x.gelu()?
    })
}

pub fn swish(x: &Tensor, alpha: f32) -> Outcome {
    Ok(if alpha == 1.0 { x.silu()? } else { x.multiply(alpha)?.sigmoid()?.multiply(x)? })
}

pub fn cast_dtype(c: &Call<'_>) -> Outcome<DType> {
    c.named_dtype("to")?.ok_or_else(|| invalid("it needs `to`"))
}

fn convert(c: &Call<'_>, dtype: DType) -> Outcome<Held> {
    Ok(match c.known(0) {
        Some(array) => array.astype(dtype).into(),
        None if c.dtype(0)? == dtype => c.held(0).clone(),
        None => c.tensor(0)?.astype(dtype)?.into(),
    })
}

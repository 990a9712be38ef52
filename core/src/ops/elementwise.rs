//! The elementwise ops. Most are made from the table of functions in `heapwise_graph`.

use heapwise_graph::Numbers;
use heapwise_graph::check::DTypeClass;
use heapwise_graph::ops::{Cast, Elementwise, Function, NumberPlaces, Where};
use smallvec::SmallVec;

use super::{Literal, Number};
use crate::runtime::OpContext;
use crate::{DType, Error, Result, Tensor};

/// A further operand of an elementwise op: a [`Number`], or a tensor of the same dtype, which is
/// broadcast with the others by NumPy's rules.
pub trait Operand: sealed::Sealed {}

/// Any [`Operand`], for bindings.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Side<'a> {
    Tensor(&'a Tensor),
    Number(Literal),
}

pub(super) mod sealed {
    pub trait Sealed {
        fn side(&self) -> super::Side<'_>;
    }
}

impl Operand for Tensor {}
impl sealed::Sealed for Tensor {
    fn side(&self) -> Side<'_> {
        Side::Tensor(self)
    }
}

impl Operand for &Tensor {}
impl sealed::Sealed for &Tensor {
    fn side(&self) -> Side<'_> {
        Side::Tensor(self)
    }
}

impl Operand for Side<'_> {}
impl sealed::Sealed for Side<'_> {
    fn side(&self) -> Side<'_> {
        *self
    }
}

impl<T: Number> Operand for T {}
impl<T: Number> sealed::Sealed for T {
    fn side(&self) -> Side<'_> {
        Side::Number(self.literal())
    }
}

pub(super) fn tensors<'a>(sides: &[Side<'a>]) -> SmallVec<[&'a Tensor; 3]> {
    let tensor = |side: &Side<'a>| match *side {
        Side::Tensor(tensor) => Some(tensor),
        Side::Number(_) => None,
    };
    sides.iter().filter_map(tensor).collect()
}

/// The numbers among some operands, and their places.
fn numbers(
    sides: &[Side<'_>],
    resolve: impl Fn(Literal) -> Result<heapwise_graph::Number>,
) -> Result<(Numbers, NumberPlaces)> {
    let (mut numbers, mut places) = (Numbers::new(), NumberPlaces::default());
    for (place, &side) in sides.iter().enumerate() {
        if let Side::Number(literal) = side {
            numbers.push(resolve(literal)?);
            places = places.with(place);
        }
    }
    Ok((numbers, places))
}

/// `sides` are as many as the function takes.
pub(super) fn apply(function: Function, sides: &[Side<'_>]) -> Result<Tensor> {
    let operands = tensors(sides);
    let Some(dtype) = operands.first().map(|tensor| tensor.dtype()) else {
        return Err(Error::without_operands(function.name(), "it needs at least one tensor"));
    };
    let context = OpContext::new(function.name(), &operands)?;
    context.check(function.takes().check(dtype))?;
    // A product is exact where the power is, and far cheaper.
    let (function, sides) = match (function, sides) {
        (Function::Pow, [_, Side::Number(power)]) if !power.is_symbolic() => match power.float() {
            2.0 => (Function::Square, &sides[..1]),
            3.0 => (Function::Cube, &sides[..1]),
            _ => (function, sides),
        },
        _ => (function, sides),
    };
    // Arithmetic keeps a number in f32, and what compares first rounds it to the tensor's dtype.
    let compares = function.is_test() || function == Function::Nextafter;
    let (numbers, places) = numbers(sides, |literal| match compares {
        true => literal.rounded(&context, dtype)?.resolve(&context, dtype),
        false => literal.resolve(&context, dtype),
    })?;
    context.apply_one(Elementwise { function, numbers: places }, &operands, &numbers)
}

macro_rules! methods {
    ($($(#[$doc:meta])* $variant:ident $name:ident($($other:ident),*): $takes:ident -> $gives:ident = $expression:expr, $gradient:expr;)*
     ; $($rest:tt)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self $(, $other: impl Operand)*) -> Result<Self> {
                apply(Function::$variant, &[Side::Tensor(self) $(, $other.side())*])
            }
        )*}
    };
}

heapwise_graph::elementwise_functions!(methods);

impl Tensor {
    /// `self` to a power. A float result is exact if an f32 can hold it. An integer to a negative
    /// power is truncated, so it is mostly 0.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        apply(Function::Pow, &[Side::Tensor(self), exponent.side()])
    }

    /// Applies the elementwise function of this name. A number may stand at any place.
    #[doc(hidden)]
    pub fn elementwise(name: &str, operands: &[Side<'_>]) -> Result<Self> {
        let Some(function) = Function::named(name) else {
            let problem = format!("there is no function `{name}`");
            return Err(Error::without_operands("elementwise", &problem));
        };
        if operands.len() != function.arity() {
            let problem = format!("it takes {} operands, not {}", function.arity(), operands.len());
            return Err(Error::without_operands(function.name(), &problem));
        }
        apply(function, operands)
    }

    /// `yes` where this bool tensor is true, and `no` elsewhere. Two numbers give i64 if both are
    /// integers, and else f32.
    pub fn r#where(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        let sides = [Side::Tensor(self), yes.side(), no.side()];
        let operands = tensors(&sides);
        let context = OpContext::new("where", &operands)?;
        context.check(DTypeClass::Bool.check(self.dtype()))?;
        let has_float = sides.iter().any(|side| matches!(side, Side::Number(Literal::Float(_))));
        let of_numbers = if has_float { DType::F32 } else { DType::I64 };
        let dtype = operands.get(1).map_or(of_numbers, |tensor| tensor.dtype());
        let (numbers, places) = numbers(&sides, |literal| literal.resolve(&context, dtype))?;
        context.apply_one(Where { dtype, numbers: places }, &operands, &numbers)
    }

    /// Converts the elements. Floats round to the nearest, ties to even. A float becomes an
    /// integer as with Rust's `as`: it truncates and saturates, and NaN gives 0. Integers wrap,
    /// and whatever is not zero is `true`. A quantised tensor converts to floats.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.clone()) } else { self.convert("astype", dtype) }
    }

    /// A dense copy in `dtype`.
    pub(crate) fn convert(&self, op: &'static str, dtype: DType) -> Result<Self> {
        OpContext::packed(op, &[self])?.apply_one(Cast(dtype), &[self], &[])
    }
}

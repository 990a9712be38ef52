//! What the elementwise ops share: operands, broadcasting, and one formula for each.

use half::{bf16, f16};
use heapwise_backend::{Constant, Dims, View};

use super::number::sealed::Literal;
use super::number::{Number, constant};
use crate::graph::{Formula, Term};
use crate::runtime::{Call, Takes};
use crate::{DType, Result, Tensor};

/// A further operand of an elementwise op: a [`Number`], or a tensor of the same dtype, which is
/// broadcast with the others by NumPy's rules.
pub trait Operand: sealed::Sealed {}

pub(super) mod sealed {
    use super::{Literal, Tensor};

    #[derive(Clone, Copy)]
    pub enum Side<'a> {
        Tensor(&'a Tensor),
        Number(Literal),
    }

    pub trait Sealed {
        fn side(&self) -> Side<'_>;
    }
}

pub(super) use sealed::Side;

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

impl<T: Number> Operand for T {}
impl<T: Number> sealed::Sealed for T {
    fn side(&self) -> Side<'_> {
        Side::Number(self.literal())
    }
}

impl<'a> Side<'a> {
    pub(super) fn tensor(self) -> Option<&'a Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Number(_) => None,
        }
    }

    /// A number as a tensor of `dtype` would hold it, so that the two can be equal.
    pub(super) fn rounded(self, dtype: DType) -> Self {
        let Self::Number(number) = self else { return self };
        Self::Number(match dtype {
            DType::F16 => Literal::Float(f16::from_f32(number.float() as f32).into()),
            DType::BF16 => Literal::Float(bf16::from_f32(number.float() as f32).into()),
            _ => number,
        })
    }

    /// Checks that it suits `dtype`, and broadcasts `shape` with its own.
    pub(super) fn resolve(
        self,
        call: &mut Call<'a>,
        dtype: DType,
        shape: &mut Dims,
    ) -> Result<Source> {
        match self {
            Self::Number(number) => Ok(Source::Number(dtype, constant(call, number, dtype)?)),
            Self::Tensor(tensor) => {
                call.require_same_dtype(dtype, tensor.dtype)?;
                *shape = call.broadcast(shape, tensor.shape())?;
                Ok(Source::View(call.input(tensor)))
            }
        }
    }
}

/// Where a formula finds an operand.
pub(super) enum Source {
    View(View),
    Number(DType, Constant),
}

impl Source {
    pub fn term<'a>(&self, f: &'a Formula) -> Term<'a> {
        match self {
            Self::View(view) => f.load(view),
            Self::Number(dtype, number) => f.constant((*dtype).into(), *number),
        }
    }
}

/// An elementwise op whose operands have one dtype.
#[derive(Clone, Copy)]
pub(super) struct Elementwise {
    pub name: &'static str,
    pub takes: Takes,
    /// The dtype of the result, if it is not that of the operands.
    pub gives: Option<DType>,
}

impl Elementwise {
    pub const fn new(name: &'static str, takes: Takes) -> Self {
        Self { name, takes, gives: None }
    }

    pub const fn test(name: &'static str, takes: Takes) -> Self {
        Self { name, takes, gives: Some(DType::Bool) }
    }

    /// Arithmetic keeps a number in f32, and a comparison first rounds it to the tensor's dtype.
    pub fn prepare(self, side: Side<'_>, dtype: DType) -> Side<'_> {
        if self.gives.is_some() { side.rounded(dtype) } else { side }
    }

    /// At least one side is a tensor.
    pub fn apply<const N: usize>(
        self,
        sides: [Side<'_>; N],
        formula: for<'a> fn([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Tensor> {
        let operands = Vec::from_iter(sides.iter().filter_map(|side| side.tensor()));
        let (mut call, dtype) = (Call::new(self.name, &operands)?, operands[0].dtype);
        call.require_dtype(self.takes, dtype)?;
        let (mut shape, mut sources) = (Dims::new(), Vec::new());
        for side in sides {
            sources.push(side.resolve(&mut call, dtype, &mut shape)?);
        }
        call.require_shape(&shape)?;
        let out = call.graph.compute(self.gives.unwrap_or(dtype), &shape, |f| {
            formula(std::array::from_fn(|side| sources[side].term(f)))
        });
        call.finish_one(out)
    }
}

/// Defines methods of [`Tensor`], each as `Takes name(further operands) = |terms| formula;`.
macro_rules! elementwise {
    ($kind:ident: $($(#[$meta:meta])* $takes:ident $name:ident($($other:ident),*) = $formula:expr;)*) => {
        impl $crate::Tensor {$(
            $(#[$meta])*
            pub fn $name(&self $(, $other: impl $crate::Operand)*) -> $crate::Result<Self> {
                use $crate::ops::elementwise::{Elementwise, Side};
                let op = Elementwise::$kind(stringify!($name), $crate::runtime::Takes::$takes);
                op.apply([Side::Tensor(self) $(, op.prepare($other.side(), self.dtype))*], $formula)
            }
        )*}
    };
}
pub(super) use elementwise;

impl Tensor {
    /// Converts the elements. Floats round to the nearest, ties to even. A float becomes an
    /// integer as with Rust's `as`: it truncates and saturates, and NaN gives 0. Integers wrap,
    /// and whatever is not zero is `true`. A quantised tensor converts to floats.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { self.convert("astype", dtype) }
    }

    /// A dense copy in `dtype`.
    pub(crate) fn convert(&self, op: &'static str, dtype: DType) -> Result<Self> {
        Call::run_packed(op, [self], |call, [x]| {
            if dtype == x.dtype {
                return Ok(call.graph.copy(&x));
            }
            call.require_plain(dtype)?;
            if x.dtype.is_quantized() {
                call.require(dtype.is_float(), "quantised elements convert to f32, f16 or bf16")?;
                return Ok(call.graph.decode(&x, dtype));
            }
            Ok(call.graph.convert(&x, dtype))
        })
    }
}

//! Elementwise ops.

use super::Tensor;
use super::number::{Number, constant};
use crate::backend::{BinaryOp, Dims};
use crate::graph::{map, maps};
use crate::runtime::{Call, Site};
use crate::{DType, Device, Result};

/// The right side of an elementwise op: a [`Number`], or a `&Tensor` of the same dtype, which is
/// broadcast with the left by NumPy's rules.
pub trait Operand: sealed::Sealed {}

mod sealed {
    use super::super::number::sealed::Literal;
    use crate::Tensor;

    pub enum Side<'a> {
        Tensor(&'a Tensor),
        Number(Literal),
    }

    pub trait Sealed {
        fn side(&self) -> Side<'_>;
    }
}

use sealed::Side;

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

impl Site<'_> {
    /// The shape that both shapes repeat to.
    pub(crate) fn broadcast(&self, first: &[usize], second: &[usize]) -> Result<Dims> {
        let (long, short) =
            if first.len() < second.len() { (second, first) } else { (first, second) };
        let mut shape = Dims::from(long);
        for (length, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            self.require(
                *length == other || *length == 1 || other == 1,
                format_args!(
                    "the shapes {first:?} and {second:?} do not broadcast; from the last axis \
                     back, their lengths must match or be 1"
                ),
            )?;
            *length = if other == 1 { *length } else { other };
        }
        Ok(shape)
    }
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        fill(Site::making("zeros", device, dtype, shape), dtype, shape, 0)
    }

    /// A tensor that holds one number everywhere.
    pub fn full(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        value: impl Number,
    ) -> Result<Self> {
        fill(Site::making("full", device, dtype, shape), dtype, shape, value)
    }

    /// Converts the elements. Floats round to the nearest, ties to even. A float becomes an
    /// integer as with Rust's `as`: it truncates and saturates, and NaN gives 0. Integers wrap.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { self.convert("astype", dtype) }
    }

    /// A dense copy in `dtype`.
    pub(super) fn convert(&self, op: &'static str, dtype: DType) -> Result<Self> {
        let operands = [self];
        let mut call = Call::new(op, &operands)?;
        let (x, out) = (call.input(self), call.output(dtype, self.shape())?);
        call.graph.push(maps::convert(&x, &out));
        call.finish_one(out)
    }

    /// `self + other`. Integers wrap.
    pub fn add(&self, other: impl Operand) -> Result<Self> {
        self.binary("add", BinaryOp::Add, other.side())
    }

    /// `self - other`. Integers wrap.
    pub fn subtract(&self, other: impl Operand) -> Result<Self> {
        self.binary("subtract", BinaryOp::Sub, other.side())
    }

    /// `self * other`. Integers wrap.
    pub fn multiply(&self, other: impl Operand) -> Result<Self> {
        self.binary("multiply", BinaryOp::Mul, other.side())
    }

    /// `self / other`, for floats.
    pub fn divide(&self, other: impl Operand) -> Result<Self> {
        self.binary("divide", BinaryOp::Div, other.side())
    }

    fn binary(&self, name: &'static str, op: BinaryOp, other: Side<'_>) -> Result<Self> {
        let operands: &[&Self] = match other {
            Side::Tensor(other) => &[self, other],
            Side::Number(_) => &[self],
        };
        let mut call = Call::new(name, operands)?;
        if op == BinaryOp::Div {
            call.require_floats(operands)?;
        }
        let left = call.input(self);
        let kernel = match other {
            Side::Tensor(other) => {
                call.require_same_dtype(self, other)?;
                let shape = call.broadcast(self.shape(), other.shape())?;
                maps::binary(op, &left, &call.input(other), &call.output(self.dtype, &shape)?)
            }
            Side::Number(literal) => {
                let (right, scalar) = (constant(&call, literal, self.dtype)?, self.dtype.into());
                let out = call.output(self.dtype, self.shape())?;
                map(&out, |f| f.load(&left).binary(op, f.constant(scalar, right)))
            }
        };
        let out = kernel.outputs()[0].clone();
        call.graph.push(kernel);
        call.finish_one(out)
    }
}

fn fill(site: Site<'_>, dtype: DType, shape: &[usize], value: impl Number) -> Result<Tensor> {
    let value = constant(&site, value.literal(), dtype)?;
    let tensor = Tensor::allocate(&site, site.device.placement(), dtype, shape)?;
    let mut call = Call::from(site);
    let out = call.input(&tensor);
    call.graph.push(maps::fill(value, &out));
    call.finish_one(out)
}

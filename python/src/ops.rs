//! The families of ops, each called by name.

use pyo3::prelude::*;

use crate::error::{Result, unknown};
use crate::tensor::{Given, Tensor, make};

#[derive(Clone, Copy, FromPyObject)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}

pub enum Operand {
    Tensor(heapwise::Tensor),
    Number(Number),
}

/// By hand, since a derived one makes an exception for each variant that does not fit.
impl<'py> FromPyObject<'_, 'py> for Operand {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(if object.is_instance_of::<Tensor>() {
            Self::Tensor(object.extract::<Given>()?.0)
        } else if object.is_instance_of::<pyo3::types::PyFloat>() {
            Self::Number(Number::Float(object.extract()?))
        } else {
            Self::Number(Number::Integer(object.extract()?))
        })
    }
}

/// Evaluates `$body` with the name bound to the value of whichever type it holds.
macro_rules! with_number {
    ($name:ident => $body:expr) => {
        match $name {
            $crate::ops::Number::Integer($name) => $body,
            $crate::ops::Number::Float($name) => $body,
        }
    };
}

/// As [`with_number`].
macro_rules! with_operand {
    ($name:ident => $body:expr) => {
        match $name {
            $crate::ops::Operand::Tensor($name) => $body,
            $crate::ops::Operand::Number($name) => $crate::ops::with_number!($name => $body),
        }
    };
}

pub(crate) use {with_number, with_operand};

#[pyfunction]
#[pyo3(signature = (name, x, other = None))]
pub fn elementwise(py: Python<'_>, name: &str, x: Given, other: Option<Operand>) -> Result<Tensor> {
    macro_rules! by_name {
        (one: $($unary:ident)*; two: $($binary:ident)*) => {
            match (name, other) {
                $((stringify!($unary), None) => make(py, move || x.0.$unary()),)*
                $((stringify!($binary), Some(y)) => make(py, move || with_operand!(y => x.0.$binary(y))),)*
                _ => Err(unknown("elementwise op", name)),
            }
        };
    }
    by_name! {
        one: abs acos acosh asin asinh atan atanh bitwise_invert ceil cos cosh erf exp expm1 floor
            gelu gelu_tanh isfinite isinf isnan log log10 log1p log2 logical_not negative
            reciprocal relu round rsqrt sigmoid sign signbit silu sin sinh softplus sqrt square tan
            tanh trunc;
        two: add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
            copysign divide elu equal floor_divide fmod greater greater_equal hypot leaky_relu less
            less_equal logaddexp logical_and logical_or logical_xor maximum minimum multiply
            not_equal pow remainder subtract trunc_divide
    }
}

#[pyfunction]
pub fn choose(py: Python<'_>, condition: Given, yes: Operand, no: Operand) -> Result<Tensor> {
    make(py, move || with_operand!(yes => with_operand!(no => condition.0.r#where(yes, no))))
}

/// `number` is the correction of a variance, or the order of a norm.
#[pyfunction]
pub fn reduce(
    py: Python<'_>,
    name: &str,
    x: Given,
    axes: Vec<isize>,
    keepdims: bool,
    number: f32,
) -> Result<Tensor> {
    macro_rules! by_name {
        ($($plain:ident)*; $($numbered:ident)*) => {
            match name {
                $(stringify!($plain) => make(py, || x.0.$plain(&axes[..], keepdims)),)*
                $(stringify!($numbered) => make(py, || x.0.$numbered(&axes[..], number, keepdims)),)*
                _ => Err(unknown("reduction", name)),
            }
        };
    }
    by_name!(all any argmax argmin max mean min prod sum; std var vector_norm)
}

#[pyfunction]
pub fn join(py: Python<'_>, tensors: Vec<Given>, axis: isize, adds_axis: bool) -> Result<Tensor> {
    let tensors = Vec::from_iter(tensors.into_iter().map(|given| given.0));
    make(py, || match adds_axis {
        true => heapwise::Tensor::stack(&tensors, axis),
        false => heapwise::Tensor::concat(&tensors, axis),
    })
}

#[pyfunction]
pub fn gather(
    py: Python<'_>,
    x: Given,
    indices: Given,
    axis: isize,
    is_along: bool,
) -> Result<Tensor> {
    make(py, || match is_along {
        true => x.0.take_along_axis(&indices.0, axis),
        false => x.0.take(&indices.0, axis),
    })
}

#[pyfunction]
pub fn scatter(
    py: Python<'_>,
    name: &str,
    x: Given,
    indices: Given,
    values: Given,
    axis: isize,
) -> Result<Tensor> {
    let op = match name {
        "scatter" => heapwise::Tensor::scatter,
        "scatter_add" => heapwise::Tensor::scatter_add,
        "index_copy" => heapwise::Tensor::index_copy,
        "index_add" => heapwise::Tensor::index_add,
        _ => return Err(unknown("scatter", name)),
    };
    make(py, || op(&x.0, &indices.0, &values.0, axis))
}

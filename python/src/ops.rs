//! The families of ops, each called by name.

use heapwise::{DType, Length, Literal, Side};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use crate::error::{Result, unknown};
use crate::gil::Unlock;
use crate::length::placeholder;
use crate::tensor::{Given, Tensor, make};

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i64),
    Float(f64),
    Length(Length),
}

impl<'py> FromPyObject<'_, 'py> for Number {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyFloat>() {
            return object.extract().map(Self::Float);
        }
        match placeholder(object)? {
            Some(length) => Ok(Self::Length(length.into())),
            None => {
                object.extract().map(Self::Integer).or_else(|_| object.extract().map(Self::Float))
            }
        }
    }
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
            Self::Length(length) => length.specialize() as f64,
        }
    }

    pub fn length(self) -> Option<Length> {
        match self {
            Self::Integer(integer) => usize::try_from(integer).ok().map(Length::from),
            Self::Float(_) => None,
            Self::Length(length) => Some(length),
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
        } else if object.is_instance_of::<PyInt>() {
            Self::Number(Number::Integer(object.extract()?))
        } else {
            Self::Number(object.extract()?)
        })
    }
}

impl Operand {
    fn side(&self) -> Side<'_> {
        match self {
            Self::Tensor(tensor) => Side::Tensor(tensor),
            Self::Number(Number::Integer(integer)) => Side::Number(Literal::Integer(*integer)),
            Self::Number(Number::Float(float)) => Side::Number(Literal::Float(*float)),
            Self::Number(Number::Length(length)) => Side::Number(Literal::Length(length.get())),
        }
    }
}

/// Evaluates `$body` with the name bound to the value of whichever type it holds.
macro_rules! with_number {
    ($name:ident => $body:expr) => {
        match $name {
            $crate::ops::Number::Integer($name) => $body,
            $crate::ops::Number::Float($name) => $body,
            $crate::ops::Number::Length($name) => $body,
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
pub fn elementwise(
    py: Python<'_>,
    name: &str,
    x: Operand,
    other: Option<Operand>,
) -> Result<Tensor> {
    make(py, move || match other {
        None => heapwise::Tensor::elementwise(name, &[x.side()]),
        Some(other) => heapwise::Tensor::elementwise(name, &[x.side(), other.side()]),
    })
}

/// A binary op in one call, or `None` if its operands must first be promoted or converted.
#[pyfunction]
pub fn unpromoted(
    py: Python<'_>,
    name: &str,
    first: &Bound<'_, PyAny>,
    second: &Bound<'_, PyAny>,
    only_floats: bool,
) -> Result<Option<Tensor>> {
    let operand = |object: &Bound<'_, PyAny>| -> Result<Option<Operand>> {
        Ok(if let Ok(tensor) = object.cast_exact::<Tensor>() {
            Some(Operand::Tensor(tensor.get().0.read(py)?))
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            Some(Operand::Number(Number::Float(float.value())))
        } else if object.is_exact_instance_of::<PyInt>() {
            object.extract().ok().map(|integer| Operand::Number(Number::Integer(integer)))
        } else {
            None
        })
    };
    // Tensors are large, so they stay where they are.
    let (Some(first), Some(second)) = (&operand(first)?, &operand(second)?) else {
        return Ok(None);
    };
    let ((Operand::Tensor(x), other) | (other, Operand::Tensor(x))) = (first, second) else {
        return Ok(None);
    };
    let dtype = x.dtype();
    let keeps_dtype = match other {
        Operand::Tensor(other) => other.dtype() == dtype,
        Operand::Number(Number::Float(_)) => dtype.is_float(),
        Operand::Number(_) => dtype != DType::Bool,
    };
    if !keeps_dtype || only_floats && !dtype.is_float() {
        return Ok(None);
    }
    make(py, || heapwise::Tensor::elementwise(name, &[first.side(), second.side()])).map(Some)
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
pub fn einsum(py: Python<'_>, equation: &str, tensors: Vec<Given>) -> Result<Tensor> {
    let tensors = Vec::from_iter(tensors.into_iter().map(|given| given.0));
    make(py, || heapwise::Tensor::einsum(equation, &tensors))
}

/// The values, their indices, the inverse indices and the counts.
#[pyfunction]
pub fn unique(py: Python<'_>, x: Given) -> Result<[Tensor; 4]> {
    let found = py.unlocked(|| x.0.unique())?;
    Ok([found.values, found.indices, found.inverse_indices, found.counts].map(Tensor::from))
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

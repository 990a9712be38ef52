//! Symbolic lengths. Python holds the engine's placeholder for each, as an integer.

use heapwise::Length;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::error::{Result, unknown};
use crate::gil::Unlock;

/// The placeholder of a `heapwise.Length`, unless it is negative or the object is something else.
pub fn placeholder(object: Borrowed<'_, '_, PyAny>) -> PyResult<Option<usize>> {
    if object.is_instance_of::<PyInt>() {
        return Ok(None);
    }
    match object.getattr_opt(intern!(object.py(), "_placeholder"))? {
        Some(method) => method.call0()?.extract(),
        None => Ok(None),
    }
}

/// A length as an argument that may stay symbolic. One that is taken as a `usize` gets a guard.
#[derive(Clone, Copy)]
pub struct Extent(pub usize);

impl<'py> FromPyObject<'_, 'py> for Extent {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        placeholder(object)?.map_or_else(|| object.extract(), Ok).map(Self)
    }
}

/// A sequence of [`Extent`]s.
pub struct Shape(pub Vec<usize>);

impl<'py> FromPyObject<'_, 'py> for Shape {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(object.extract::<Vec<Extent>>()?.into_iter().map(|own| own.0).collect()))
    }
}

#[pyfunction]
pub fn is_placeholder(length: usize) -> bool {
    Length::is_placeholder(length)
}

/// Its number in the call that is being traced. It is no guard.
#[pyfunction]
pub fn length_example(py: Python<'_>, length: usize) -> usize {
    py.unlocked(|| Length::from(length).example())
}

#[pyfunction]
pub fn combine_lengths(py: Python<'_>, name: &str, first: usize, second: usize) -> Result<usize> {
    let (first, second) = (Length::from(first), Length::from(second));
    py.unlocked(|| {
        let result = match name {
            "add" => first + second,
            "subtract" => first - second,
            "multiply" => first * second,
            "div_floor" => first.div_floor(second),
            "div_exact" => first.div_exact(second),
            "min" => first.min(second),
            _ => return Err(unknown("function of lengths", name)),
        };
        Ok(result.get())
    })
}

/// The guard `first < second`, or else `first == second`.
#[pyfunction]
pub fn compare_lengths(py: Python<'_>, first: usize, second: usize, is_less: bool) -> bool {
    let (first, second) = (Length::from(first), Length::from(second));
    py.unlocked(|| if is_less { first.less(second) } else { first.equals(second) })
}

//! Gradients of Python functions. Each maps a list of tensors to another.

use pyo3::prelude::*;

use crate::body::{Caller, handles, values};
use crate::error::Result;
use crate::gil::Unlock;
use crate::tensor::{Given, Tensor};

type Tensors = Vec<heapwise::Tensor>;

/// Gives the engine's `transform` some arguments and a way to call back.
fn traced<T: Send>(
    py: Python<'_>,
    arguments: Vec<Given>,
    transform: impl FnOnce(&Tensors, &Caller) -> heapwise::Result<T> + Send,
) -> Result<T> {
    py.unlocked(|| {
        let caller = Caller::default();
        let outcome = transform(&values(arguments), &caller);
        caller.finish(outcome)
    })
}

#[pyfunction]
pub fn value_and_grad(
    py: Python<'_>,
    arguments: Vec<Given>,
    function: Py<PyAny>,
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let (results, gradients) = traced(py, arguments, |arguments, caller| {
        heapwise::value_and_grad(arguments, |own| caller.call(&function, own))
    })?;
    Ok((handles(results), handles(gradients)))
}

#[pyclass(module = "heapwise._native", frozen)]
pub struct Pullback(heapwise::Pullback<Tensors, Tensors>);

#[pymethods]
impl Pullback {
    /// The results after those that have a cotangent are auxiliary.
    fn apply(&self, py: Python<'_>, cotangents: Vec<Given>) -> Result<Vec<Tensor>> {
        traced(py, cotangents, |cotangents, _| self.0.apply_to_first(cotangents)).map(handles)
    }
}

#[pyfunction]
pub fn vjp(
    py: Python<'_>,
    arguments: Vec<Given>,
    function: Py<PyAny>,
) -> Result<(Vec<Tensor>, Pullback)> {
    let (results, pullback) = traced(py, arguments, |arguments, caller| {
        heapwise::vjp(arguments, |own| caller.call(&function, own))
    })?;
    Ok((handles(results), Pullback(pullback)))
}

#[pyfunction]
pub fn checkpoint(
    py: Python<'_>,
    arguments: Vec<Given>,
    function: Py<PyAny>,
) -> Result<Vec<Tensor>> {
    traced(py, arguments, |arguments, caller| {
        heapwise::checkpoint(arguments, |own| caller.call(&function, own))
    })
    .map(handles)
}

/// `rule` is given the arguments, the results and their cotangents, in one list.
#[pyfunction]
pub fn custom_vjp(
    py: Python<'_>,
    arguments: Vec<Given>,
    function: Py<PyAny>,
    rule: Py<PyAny>,
) -> Result<Vec<Tensor>> {
    let results = traced(py, arguments, |arguments, caller| {
        heapwise::custom_vjp(
            arguments,
            |own| caller.call(&function, own),
            |own, results, cotangents| {
                caller.call(&rule, &[&own[..], results, cotangents].concat())
            },
        )
    });
    results.map(handles)
}

#[pyfunction]
pub fn stop_gradient(py: Python<'_>, tensors: Vec<Given>) -> Result<Vec<Tensor>> {
    traced(py, tensors, |tensors, _| heapwise::stop_gradient(tensors)).map(handles)
}

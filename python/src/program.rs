//! Compiled functions.

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::Result;
use crate::tensor::{Given, Tensor};

#[pyclass(module = "heapwise._native", frozen)]
pub struct Program(Mutex<heapwise::Program>);

fn unwrapped(given: Vec<Given>) -> Vec<heapwise::Tensor> {
    given.into_iter().map(|given| given.0).collect()
}

fn wrapped(tensors: &[heapwise::Tensor]) -> Vec<Tensor> {
    tensors.iter().cloned().map(Tensor::from).collect()
}

#[pymethods]
impl Program {
    #[new]
    fn new(py: Python<'_>, inputs: Vec<Given>, function: Py<PyAny>) -> Result<Self> {
        let mut raised = None;
        let trace = |inputs: &[heapwise::Tensor], _: &mut [heapwise::Tensor]| {
            let call = |py: Python<'_>| function.call1(py, (wrapped(inputs),))?.extract(py);
            Ok(Python::attach(call)
                .map_err(|error: PyErr| raised = Some(error))
                .map(unwrapped)
                .unwrap_or_default())
        };
        let program = py.detach(|| heapwise::compile(&unwrapped(inputs), &[], trace));
        raised.map_or(Ok(()), Err)?;
        Ok(Self(Mutex::new(program?)))
    }

    fn run(&self, py: Python<'_>, inputs: Vec<Given>) -> Result<Vec<Tensor>> {
        Ok(py.detach(|| self.0.lock().run(&unwrapped(inputs), &mut []).map(wrapped))?)
    }

    fn __str__(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.lock().to_string())
    }
}

//! Python functions that the engine traces as the bodies of its ops.

use std::cell::{Cell as Slot, RefCell};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::cell::{Cell, tick};
use crate::error::Result;
use crate::gil;
use crate::tensor::{Given, Tensor};

thread_local! {
    /// When the innermost body that this thread is in began.
    static BODY_START: Slot<Option<u64>> = const { Slot::new(None) };
}

pub fn is_in_body() -> bool {
    BODY_START.get().is_some()
}

/// A body is called once and runs any number of times, so it cannot write what it did not make.
pub fn require_writable(cell: &Cell) -> PyResult<()> {
    if BODY_START.get().is_some_and(|start| cell.id < start) {
        let problem = "a function that `scan`, `cond` or a gradient traces cannot write to a tensor \
            from outside it; return the new value, in the carry, the results or the auxiliary results";
        return Err(PyValueError::new_err(problem));
    }
    Ok(())
}

pub fn values(tensors: Vec<Given>) -> Vec<heapwise::Tensor> {
    tensors.into_iter().map(|given| given.0).collect()
}

pub fn handles(tensors: impl IntoIterator<Item = heapwise::Tensor>) -> Vec<Tensor> {
    tensors.into_iter().map(Tensor::from).collect()
}

/// Calls bodies for the engine, and keeps what one raises until the engine has returned.
#[derive(Default)]
pub struct Caller {
    raised: RefCell<Option<PyErr>>,
}

impl Caller {
    pub fn call(
        &self,
        body: &Py<PyAny>,
        arguments: &[heapwise::Tensor],
    ) -> heapwise::Result<Vec<heapwise::Tensor>> {
        let outer = BODY_START.replace(Some(tick()));
        let returned = gil::call_back(|py| {
            body.bind(py).call1((handles(arguments.iter().cloned()),))?.extract().map(values)
        });
        BODY_START.set(outer);
        returned.or_else(|error| {
            self.raised.replace(Some(error));
            // Only the engine makes its errors. Any will stop it, and `finish` discards it.
            let nothing: [heapwise::Tensor; 0] = [];
            heapwise::Tensor::stack(&nothing, 0).map(|_| Vec::new())
        })
    }

    pub fn finish<T>(self, outcome: heapwise::Result<T>) -> Result<T> {
        match self.raised.into_inner() {
            Some(error) => Err(error.into()),
            None => Ok(outcome?),
        }
    }
}

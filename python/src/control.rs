//! Loops and branches whose bodies are Python functions.

use std::cell::{Cell as Slot, RefCell};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::cell::{Cell, tick};
use crate::error::Result;
use crate::gil::{self, Unlock};
use crate::length::Extent;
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
        let problem = "the body of `scan` or `cond` cannot write to a tensor from outside it; \
            pass the tensor in the carry or the operands, and return its new value";
        return Err(PyValueError::new_err(problem));
    }
    Ok(())
}

fn values(tensors: Vec<Given>) -> Vec<heapwise::Tensor> {
    tensors.into_iter().map(|given| given.0).collect()
}

fn handles(tensors: impl IntoIterator<Item = heapwise::Tensor>) -> Vec<Tensor> {
    tensors.into_iter().map(Tensor::from).collect()
}

/// Calls bodies for the engine, and keeps what one raises until the engine has returned.
#[derive(Default)]
struct Caller {
    raised: RefCell<Option<PyErr>>,
}

impl Caller {
    fn call(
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

    fn finish<T>(self, outcome: heapwise::Result<T>) -> Result<T> {
        match self.raised.into_inner() {
            Some(error) => Err(error.into()),
            None => Ok(outcome?),
        }
    }
}

/// `body` maps the state and then the items to the new state and then the results of a turn. The
/// last state and the stacked results come back in the same way.
#[pyfunction]
pub fn scan(
    py: Python<'_>,
    state: Vec<Given>,
    sequences: Vec<Given>,
    turns: Option<Extent>,
    body: Py<PyAny>,
) -> Result<Vec<Tensor>> {
    let (last, stacked) = py.unlocked(|| {
        let (caller, turns) = (Caller::default(), turns.map(|own| own.0));
        let outcome = heapwise::scan(&values(state), &values(sequences), turns, |state, items| {
            let mut returned = caller.call(&body, &[&*state, items].concat())?.into_iter();
            state.iter_mut().zip(&mut returned).for_each(|(old, new)| *old = new);
            Ok(returned.collect())
        });
        caller.finish(outcome)
    })?;
    Ok(handles(last.into_iter().chain(stacked)))
}

#[pyfunction]
pub fn cond(
    py: Python<'_>,
    condition: Given,
    operands: Vec<Given>,
    yes: Py<PyAny>,
    no: Py<PyAny>,
) -> Result<Vec<Tensor>> {
    let results = py.unlocked(|| {
        let caller = Caller::default();
        let outcome = heapwise::cond(
            &condition.0,
            &values(operands),
            |operands| caller.call(&yes, operands),
            |operands| caller.call(&no, operands),
        );
        caller.finish(outcome)
    })?;
    Ok(handles(results))
}

//! Loops and branches whose bodies are Python functions.

use pyo3::prelude::*;

use crate::body::{Caller, handles, values};
use crate::error::Result;
use crate::gil::Unlock;
use crate::length::Extent;
use crate::tensor::{Given, Tensor};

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

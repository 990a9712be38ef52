//! Compiled functions.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::cell::{Cell, HELD};
use crate::error::Result;
use crate::gil::{self, Unlock};
use crate::tensor::{Handle, Tensor};

#[pyclass(module = "heapwise._native", frozen)]
pub struct Program {
    program: Mutex<heapwise::Program>,
    /// The tensors that it took as they were, and their versions then.
    constants: Mutex<Vec<(Weak<Cell>, u64)>>,
}

fn values(tensors: &[Handle]) -> PyResult<Vec<heapwise::Tensor>> {
    tensors.iter().map(|Handle(cell)| Ok(gil::lock(&cell.value)?.clone().expect(HELD))).collect()
}

impl Program {
    pub fn new(program: heapwise::Program, constants: Vec<(Weak<Cell>, u64)>) -> Self {
        Self { program: Mutex::new(program), constants: Mutex::new(constants) }
    }

    /// Gives the program and the values of its arguments to something that runs nothing.
    fn inspect<T: Send>(
        &self,
        py: Python<'_>,
        [inputs, state]: [Vec<Handle>; 2],
        look: impl FnOnce(
            &mut heapwise::Program,
            &[heapwise::Tensor],
            &[heapwise::Tensor],
        ) -> heapwise::Result<T>
        + Send,
    ) -> Result<T> {
        py.unlocked(|| {
            let mut program = gil::lock(&self.program)?;
            Ok(look(&mut program, &values(&inputs)?, &values(&state)?)?)
        })
    }

    fn run(&self, inputs: &[Handle], state: &[Handle]) -> Result<Vec<heapwise::Tensor>> {
        let mut program = gil::lock(&self.program)?;
        // Locks are taken in one order, so that calls which share state cannot deadlock.
        let mut order = Vec::from_iter(0..state.len());
        order.sort_unstable_by_key(|&at| state[at].0.id);
        if order.windows(2).any(|pair| state[pair[0]].0.id == state[pair[1]].0.id) {
            return Err(PyValueError::new_err("one tensor is given as two states").into());
        }
        let inputs = values(inputs)?;
        let locked = order.into_iter().map(|at| Ok((at, gil::lock(&state[at].0.value)?)));
        let mut locked = locked.collect::<PyResult<Vec<_>>>()?;
        locked.sort_unstable_by_key(|&(at, _)| at);
        // A clone that stayed in its cell would keep the program from writing in place.
        let mut taken = Vec::from_iter(locked.iter_mut().map(|(_, own)| own.take().expect(HELD)));
        let results = program.call(&inputs, &mut taken);
        for ((at, held), tensor) in locked.iter_mut().zip(taken) {
            **held = Some(tensor);
            state[*at].0.version.fetch_add(1, Relaxed);
        }
        Ok(results?)
    }
}

#[pymethods]
impl Program {
    fn call(&self, py: Python<'_>, inputs: Vec<Handle>, state: Vec<Handle>) -> Result<Vec<Tensor>> {
        let results = py.unlocked(|| self.run(&inputs, &state))?;
        Ok(results.into_iter().map(Tensor::from).collect())
    }

    /// Whether its guards hold at the lengths of these tensors.
    fn accepts(&self, py: Python<'_>, inputs: Vec<Handle>, state: Vec<Handle>) -> Result<bool> {
        self.inspect(py, [inputs, state], |program, inputs, state| program.accepts(inputs, state))
    }

    /// The names of the steps that a call on these tensors would run.
    fn steps(
        &self,
        py: Python<'_>,
        inputs: Vec<Handle>,
        state: Vec<Handle>,
    ) -> Result<Vec<&'static str>> {
        self.inspect(py, [inputs, state], |program, inputs, state| {
            program.plan(inputs, state)?;
            Ok(program.kernels().collect())
        })
    }

    /// The text of the plan that such a call would run.
    fn describe(&self, py: Python<'_>, inputs: Vec<Handle>, state: Vec<Handle>) -> Result<String> {
        self.inspect(py, [inputs, state], |program, inputs, state| {
            program.plan(inputs, state).map(|()| program.to_string())
        })
    }

    /// Counts these among its constants, as they are now.
    fn watch(&self, tensors: Vec<Handle>) {
        let version = |Handle(cell): &Handle| (Arc::downgrade(cell), cell.version.load(Relaxed));
        self.constants.lock().extend(tensors.iter().map(version));
    }

    /// Whether one of its constants has since been written or dropped.
    fn is_stale(&self) -> bool {
        let is_current = |(cell, version): &(Weak<Cell>, u64)| {
            cell.upgrade().is_some_and(|cell| cell.version.load(Relaxed) == *version)
        };
        !self.constants.lock().iter().all(is_current)
    }
}

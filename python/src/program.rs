//! Compiled functions, and the checks that choose among them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use heapwise::DType;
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

impl Program {
    pub fn new(program: heapwise::Program, constants: Vec<(Weak<Cell>, u64)>) -> Self {
        Self { program: Mutex::new(program), constants: Mutex::new(constants) }
    }

    fn run(&self, inputs: &[Handle], state: &[Handle]) -> Result<Vec<heapwise::Tensor>> {
        let read = |Handle(cell): &Handle| Ok(gil::lock(&cell.value)?.clone().expect(HELD));
        let mut program = gil::lock(&self.program)?;
        // Locks are taken in one order, so that calls which share state cannot deadlock.
        let mut order = Vec::from_iter(0..state.len());
        order.sort_unstable_by_key(|&at| state[at].0.id);
        if order.windows(2).any(|pair| state[pair[0]].0.id == state[pair[1]].0.id) {
            return Err(PyValueError::new_err("one tensor is given as two states").into());
        }
        let inputs = inputs.iter().map(read).collect::<PyResult<Vec<_>>>()?;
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

/// The shapes, dtypes and devices of some tensors.
#[pyclass(module = "heapwise._native", frozen)]
pub struct Forms(Vec<(Vec<usize>, DType, heapwise::Device)>);

#[pymethods]
impl Forms {
    #[new]
    fn new(py: Python<'_>, tensors: Vec<Handle>) -> PyResult<Self> {
        let form = |x: &heapwise::Tensor| (x.shape().into(), x.dtype(), x.device().clone());
        tensors.iter().map(|Handle(cell)| cell.peek(py, form)).collect::<PyResult<_>>().map(Self)
    }

    fn fit(&self, py: Python<'_>, tensors: Vec<Bound<'_, Tensor>>) -> PyResult<bool> {
        for (tensor, (shape, dtype, device)) in tensors.iter().zip(&self.0) {
            let fits = |x: &heapwise::Tensor| {
                x.shape() == shape && x.dtype() == *dtype && x.device() == device
            };
            if !tensor.get().0.peek(py, fits)? {
                return Ok(false);
            }
        }
        Ok(tensors.len() == self.0.len())
    }
}

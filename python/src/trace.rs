//! Traces a Python function. The function keeps its own tensors, and on this thread each that it
//! touches gets a stand-in. So no argument is rebuilt, and other threads see the real values.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use heapwise::Tracer;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::body;
use crate::cell::{Cell, tick};
use crate::error::Result;
use crate::gil::Unlock;
use crate::program::Program;
use crate::tensor::{Handle, Tensor};

thread_local!(static CURRENT: RefCell<Option<Py<Trace>>> = const { RefCell::new(None) });

#[pyclass(module = "heapwise._native", frozen)]
pub struct Trace {
    start: u64,
    /// The tensors that must be arguments of the program.
    variables: HashSet<u64>,
    /// The dynamic axes of some of those, each with its bound.
    dynamic: HashMap<u64, Vec<(usize, usize)>>,
    /// Whether the others get stand-ins too. If not, their values can be read.
    lifts_all: bool,
    keeps_layouts: bool,
    touched: Mutex<Touched>,
    /// The tensors that the function made and then used.
    made: Mutex<Vec<Weak<Cell>>>,
}

#[derive(Default)]
struct Touched {
    tracer: Option<Tracer>,
    /// Each argument of the program, and the cell of its stand-in.
    lifted: Vec<(Arc<Cell>, Arc<Cell>)>,
    places: HashMap<u64, usize>,
    constants: HashMap<u64, Constant>,
}

/// A tensor that the program takes as it is now.
struct Constant {
    cell: Arc<Cell>,
    version: u64,
    stand_in: Option<Arc<Cell>>,
}

/// The trace that this thread is in.
pub fn current() -> Option<u64> {
    CURRENT.with_borrow(|trace| trace.as_ref().map(|trace| trace.get().start))
}

/// Whether this thread's ops are being recorded, for a compiled function or for a body.
pub fn is_active() -> bool {
    current().is_some() || body::is_in_body()
}

/// As [`shadow`], but only for a tensor with dynamic axes, whose stand-in has another shape.
pub fn dynamic_shadow(py: Python<'_>, cell: &Arc<Cell>) -> Result<Option<Arc<Cell>>> {
    CURRENT.with_borrow(|trace| match trace.as_ref().map(Py::get) {
        Some(trace) if trace.dynamic.contains_key(&cell.id) => trace.touch(py, cell, false),
        _ => Ok(None),
    })
}

/// The cell that stands in for this one on this thread, if any does.
pub fn shadow(py: Python<'_>, cell: &Arc<Cell>, writes: bool) -> Result<Option<Arc<Cell>>> {
    CURRENT.with_borrow(|trace| match trace.as_ref().map(Py::get) {
        Some(trace) if cell.trace != Some(trace.start) => trace.touch(py, cell, writes),
        Some(trace) => {
            trace.made.lock().push(Arc::downgrade(cell));
            Ok(None)
        }
        None => Ok(None),
    })
}

impl Trace {
    fn tracer(&self, first: &heapwise::Tensor) -> Tracer {
        let tracer = Tracer::new(first.device());
        if self.keeps_layouts { tracer.keeping_layouts() } else { tracer }
    }

    fn touch(&self, py: Python<'_>, cell: &Arc<Cell>, writes: bool) -> Result<Option<Arc<Cell>>> {
        if cell.id > self.start {
            let problem = "a compiled function cannot use a tensor that another thread makes \
                while it is traced; compute it on the calling thread";
            return Err(PyValueError::new_err(problem).into());
        }
        let Touched { tracer, lifted, places, constants } = &mut *self.touched.lock();
        if let Some(&place) = places.get(&cell.id) {
            return Ok(Some(lifted[place].1.clone()));
        }
        if let Some(constant) = constants.get(&cell.id).filter(|_| !writes) {
            return Ok(constant.stand_in.clone());
        }
        let (version, value) = (cell.version.load(Relaxed), cell.peek(py, Clone::clone)?);
        let is_needed = writes || self.variables.contains(&cell.id);
        let is_here = tracer.as_ref().is_none_or(|tracer| tracer.device() == value.device());
        let mut keep = |stand_in: Option<Arc<Cell>>| {
            constants.insert(
                cell.id,
                Constant { cell: cell.clone(), version, stand_in: stand_in.clone() },
            );
            Ok(stand_in)
        };
        if !(is_needed || self.lifts_all && is_here) {
            return keep(None);
        }
        let tracer = tracer.get_or_insert_with(|| self.tracer(&value));
        // As an argument, a view would be copied on each call.
        if !is_needed && value.is_view() {
            return keep(Some(Cell::new(tracer.constant(&value)?)));
        }
        let stand_in = Cell::new(match self.dynamic.get(&cell.id) {
            Some(bounds) => tracer.dynamic(&value, bounds),
            None if is_needed => tracer.stand_in(&value),
            None => tracer.captured(&value),
        }?);
        places.insert(cell.id, lifted.len());
        lifted.push((cell.clone(), stand_in.clone()));
        Ok(Some(stand_in))
    }
}

fn handles<'a>(cells: impl Iterator<Item = &'a Arc<Cell>>) -> Vec<Tensor> {
    cells.cloned().map(Tensor).collect()
}

#[pymethods]
impl Trace {
    #[new]
    fn new(
        variables: HashSet<u64>,
        dynamic: HashMap<u64, Vec<(usize, usize)>>,
        lifts_all: bool,
        keeps_layouts: bool,
    ) -> Self {
        Self {
            start: tick(),
            variables,
            dynamic,
            lifts_all,
            keeps_layouts,
            touched: Mutex::default(),
            made: Mutex::default(),
        }
    }

    #[staticmethod]
    fn is_active() -> bool {
        is_active()
    }

    /// What tells the trace that this thread is in from all others.
    #[staticmethod]
    fn current() -> Option<u64> {
        current()
    }

    fn __enter__(this: Py<Self>) {
        CURRENT.set(Some(this));
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        CURRENT.take();
    }

    /// Whether it gave a stand-in to a tensor that did not need one.
    fn has_guessed(&self) -> bool {
        let is_guess = |(cell, stand_in): &(Arc<Cell>, Arc<Cell>)| {
            !self.variables.contains(&cell.id) && stand_in.version.load(Relaxed) == 0
        };
        let Touched { lifted, constants, .. } = &*self.touched.lock();
        lifted.iter().any(is_guess) || constants.values().any(|own| own.stand_in.is_some())
    }

    /// The ids of the tensors that were taken as they are, and then written.
    fn missed(&self) -> Vec<u64> {
        let Touched { places, constants, .. } = &*self.touched.lock();
        constants.keys().copied().filter(|id| places.contains_key(id)).collect()
    }

    /// Gives the program, if there is any tensor, and its inputs, its state and its constants.
    fn finish(
        this: &Bound<'_, Self>,
        results: Vec<Handle>,
    ) -> Result<(Option<Program>, [Vec<Tensor>; 3])> {
        let (py, trace) = (this.py(), this.get());
        let read = |Handle(cell): &Handle| -> Result<heapwise::Tensor> {
            let is_own = cell.trace == Some(trace.start);
            let shadow = if is_own { None } else { trace.touch(py, cell, false)? };
            Ok(shadow.as_ref().unwrap_or(cell).peek(py, Clone::clone)?)
        };
        let results = results.iter().map(read).collect::<Result<Vec<_>>>()?;
        let Touched { tracer, lifted, constants, .. } = std::mem::take(&mut *trace.touched.lock());
        let tracer = tracer.or_else(|| results.first().map(|first| trace.tracer(first)));
        let (mut written, mut inputs, mut state) = (Vec::new(), Vec::new(), Vec::new());
        for (cell, stand_in) in lifted {
            let is_written = stand_in.version.load(Relaxed) > 0;
            written.push(is_written.then(|| stand_in.peek(py, Clone::clone)).transpose()?);
            if is_written { &mut state } else { &mut inputs }.push(cell);
        }
        let finish = |tracer: &Tracer| py.unlocked(|| tracer.finish(&results, &written));
        let program = tracer.as_ref().map(finish).transpose()?;
        trace.touched.lock().tracer = tracer;
        let versions = constants.values().map(|own| (Arc::downgrade(&own.cell), own.version));
        let program = program.map(|program| Program::new(program, versions.collect()));
        let constants = handles(constants.values().map(|own| &own.cell));
        Ok((program, [handles(inputs.iter()), handles(state.iter()), constants]))
    }

    /// The tensors that the function made and used, and that something still holds, such as a cache.
    fn survivors(&self) -> Vec<Tensor> {
        self.made.lock().iter().filter_map(Weak::upgrade).map(Tensor).collect()
    }

    /// Whether a stand-in of the finished trace is still held somewhere.
    fn has_leaked(&self) -> bool {
        self.touched.lock().tracer.as_ref().is_some_and(Tracer::has_live_tensors)
    }
}

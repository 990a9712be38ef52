//! Collects the ops of a function that is being compiled.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Site;
use crate::Result;
use crate::graph::{Graph, Value};
use crate::memory::{Sharding, Storage};
use crate::tensor::Data;

const FOREIGN: &str = "a stand-in from `compile` is used outside the function that it was given \
    to; return it from that function, and use what `Program::run` gives";

const ENDED: &str = "the trace has ended; start another";

/// The graph so far, until the function returns.
pub(crate) struct Trace(Mutex<Option<Tape>>);

/// A traced graph, and the tensors that it captured.
#[derive(Default)]
pub(super) struct Tape {
    pub graph: Graph,
    /// Each captured storage and its value, by the storage's address.
    pub constants: HashMap<usize, (usize, Arc<Storage>)>,
}

/// Stands in for memory that exists only when a program runs.
pub(crate) struct Traced {
    pub(super) trace: Arc<Trace>,
    value: usize,
    pub sharding: Sharding,
    /// False for an input, which belongs to the caller.
    pub writable: bool,
}

impl Trace {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Tape::default()))))
    }

    /// Adds a value that each run is given, and gives it with its stand-in.
    pub(super) fn argument(
        self: &Arc<Self>,
        site: &Site<'_>,
        sharding: Sharding,
        writable: bool,
    ) -> Result<(usize, Data)> {
        let mut guard = self.0.lock();
        let tape = guard.as_mut().ok_or_else(|| site.invalid(ENDED))?;
        let value = tape.graph.add(Value::Given(sharding));
        Ok((value, self.stand_in(value, sharding, writable)))
    }

    /// A stand-in for memory that exists.
    pub(super) fn constant(self: &Arc<Self>, site: &Site<'_>, data: &Data) -> Result<Data> {
        let mut guard = self.0.lock();
        let tape = guard.as_mut().ok_or_else(|| site.invalid(ENDED))?;
        Ok(self.stand_in(self.value_of(site, tape, data)?, data.sharding(), false))
    }

    fn stand_in(self: &Arc<Self>, value: usize, sharding: Sharding, writable: bool) -> Data {
        Data::Traced(Arc::new(Traced { trace: self.clone(), value, sharding, writable }))
    }

    /// Adds an op's graph, and gives a stand-in for each value that it makes and keeps.
    pub(super) fn append(
        self: &Arc<Self>,
        site: &Site<'_>,
        op: Graph,
        given: &[(usize, &Data)],
    ) -> Result<Vec<(usize, Data)>> {
        let mut guard = self.0.lock();
        let tape = guard.as_mut().ok_or_else(|| site.invalid(FOREIGN))?;
        let mut renamed = vec![0; op.values.len()];
        for &(value, data) in given {
            renamed[value] = self.value_of(site, tape, data)?;
        }
        let mut made = Vec::new();
        for (index, value) in op.values.iter().enumerate() {
            let Value::Made { dtype, shape, kept } = value else { continue };
            renamed[index] = tape.graph.temporary(*dtype, shape).slot;
            if *kept {
                let sharding = value.sharding(site.device.max_buffer());
                made.push((index, self.stand_in(renamed[index], sharding, true)));
            }
        }
        for mut step in op.steps {
            step.operands_mut().into_iter().for_each(|view| view.slot = renamed[view.slot]);
            tape.graph.steps.push(step);
        }
        Ok(made)
    }

    /// The value that a tensor's memory is in this trace. Memory that exists becomes a constant.
    pub(super) fn value_of(
        self: &Arc<Self>,
        site: &Site<'_>,
        Tape { graph, constants }: &mut Tape,
        data: &Data,
    ) -> Result<usize> {
        match data {
            Data::Traced(traced) if Arc::ptr_eq(&traced.trace, self) => Ok(traced.value),
            Data::Traced(_) => Err(site.invalid(FOREIGN)),
            Data::Stored(storage) => {
                let capture = || (graph.add(Value::Given(storage.sharding)), storage.clone());
                Ok(constants.entry(Arc::as_ptr(storage).addr()).or_insert_with(capture).0)
            }
        }
    }

    /// Ends the trace. Its stand-ins are of no use from here on.
    pub(super) fn end(&self, site: &Site<'_>) -> Result<Tape> {
        self.0.lock().take().ok_or_else(|| site.invalid(ENDED))
    }
}

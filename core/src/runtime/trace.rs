//! Collects the ops of a function that is being compiled, or of the body of a loop or a branch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use heapwise_backend::{Dims, Layout};
use heapwise_graph::{Graph, Lengths, Number, Op, Type, Value, Values};
use parking_lot::Mutex;

use super::{OpContext, Tensors, length};
use crate::tensor::Data;
use crate::{Result, Tensor};

const FOREIGN: &str = "a stand-in from `compile` is used outside the function that it was given \
                       to; return it from that function, and use what `Program::run` gives";
const ENDED: &str = "the trace has ended; start another";

pub(crate) struct Trace {
    /// An op joins the latest of its operands' traces, which is the innermost.
    pub(super) serial: u64,
    /// Whether it may capture the stand-ins of earlier traces.
    is_body: bool,
    /// The graph so far, until the function returns.
    tape: Mutex<Option<Tape>>,
}

#[derive(Default)]
pub(super) struct Tape {
    pub graph: Graph,
    pub lengths: Lengths,
    /// For each parameter, the tensor that it captures, unless it is an argument.
    pub captured: Vec<Option<Tensor>>,
    /// The parameter of each of those, by its memory and its view of that.
    known: HashMap<(usize, Layout), Value>,
    /// For a body, the trace whose symbolic lengths it uses.
    pub lengths_of: Option<Arc<Trace>>,
}

/// Stands in for memory that exists only when a program runs.
pub(crate) struct Traced {
    pub(super) trace: Arc<Trace>,
    value: Value,
    pub ty: Type,
}

impl Drop for Trace {
    fn drop(&mut self) {
        length::release(self);
    }
}

impl Trace {
    pub(super) fn new(is_body: bool) -> Arc<Self> {
        static TRACES: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            serial: TRACES.fetch_add(1, Relaxed),
            is_body,
            tape: Mutex::new(Some(Tape::default())),
        })
    }

    /// Adds a parameter that each run is given, and gives its stand-in.
    pub(super) fn argument(self: &Arc<Self>, context: &OpContext<'_>, ty: Type) -> Result<Tensor> {
        let mut guard = self.tape.lock();
        let tape = guard.as_mut().ok_or_else(|| context.invalid(ENDED))?;
        tape.captured.push(None);
        let value = tape.graph.add_parameter(ty);
        Ok(self.stand_in(context, tape, value))
    }

    /// A stand-in for memory that exists.
    pub(super) fn constant(
        self: &Arc<Self>,
        context: &OpContext<'_>,
        tensor: &Tensor,
    ) -> Result<Tensor> {
        let mut guard = self.tape.lock();
        let tape = guard.as_mut().ok_or_else(|| context.invalid(ENDED))?;
        let value = self.value_of(context, tape, tensor)?;
        Ok(Tensor { error_flag: tensor.error_flag.clone(), ..self.stand_in(context, tape, value) })
    }

    fn stand_in(self: &Arc<Self>, context: &OpContext<'_>, tape: &Tape, value: Value) -> Tensor {
        let (ty, owner) =
            (tape.graph.type_of(value).clone(), tape.lengths_of.as_ref().unwrap_or(self));
        let shape = Dims::from_iter(ty.shape.iter().map(|&dim| length::register(dim, owner).0));
        Tensor::dense(
            context.device,
            &shape,
            Data::Traced(Arc::new(Traced { trace: self.clone(), value, ty })),
        )
    }

    /// Adds an op, and gives a stand-in for each result.
    pub(super) fn record(
        self: &Arc<Self>,
        context: &OpContext<'_>,
        op: &dyn Op,
        inputs: &[&Tensor],
        numbers: &[Number],
    ) -> Result<Tensors> {
        let mut guard = self.tape.lock();
        let tape = guard.as_mut().ok_or_else(|| context.invalid(FOREIGN))?;
        let values = inputs
            .iter()
            .map(|input| self.value_of(context, tape, input))
            .collect::<Result<Values>>()?;
        if self.is_body && tape.lengths_of.is_none() {
            inputs.iter().try_for_each(|input| context.shape(input.shape()).map(drop))?;
            tape.lengths_of = context.lengths_of.get().cloned();
        }
        let results =
            context.check(tape.graph.add(op.boxed().into(), values, numbers.into()))?.results();
        Ok(results.map(|value| self.stand_in(context, tape, value)).collect())
    }

    /// The value that a tensor is in this trace. One from outside is captured.
    pub(super) fn value_of(
        &self,
        context: &OpContext<'_>,
        tape: &mut Tape,
        tensor: &Tensor,
    ) -> Result<Value> {
        match &tensor.data {
            Data::Traced(traced) if traced.trace.serial == self.serial => return Ok(traced.value),
            Data::Traced(traced) if !self.is_body || traced.trace.serial > self.serial => {
                return Err(context.invalid(FOREIGN));
            }
            _ => context.require_here(tensor)?,
        }
        Ok(*tape.known.entry((tensor.data.id(), tensor.layout.clone())).or_insert_with(|| {
            tape.captured.push(Some(tensor.clone().ignoring_bad_indices()));
            tape.graph.add_parameter(tensor.ty())
        }))
    }

    pub(super) fn with_lengths(&self, change: impl FnOnce(&mut Lengths)) {
        self.tape.lock().iter_mut().map(|tape| &mut tape.lengths).next().map(change);
    }

    /// Ends the trace with these results. Its stand-ins are of no use from here on.
    pub(super) fn end<'a>(
        &self,
        context: &OpContext<'_>,
        results: impl Iterator<Item = &'a Tensor>,
    ) -> Result<Tape> {
        let mut tape = self.tape.lock().take().ok_or_else(|| context.invalid(ENDED))?;
        length::release(self);
        for result in results {
            context.require_here(result)?;
            let value = self.value_of(context, &mut tape, result)?;
            tape.graph.results.push(value);
        }
        Ok(tape)
    }
}

//! One call of the API: it names the call in errors, and sends its ops to a trace or to the device.

use std::sync::{Arc, OnceLock};

use heapwise_backend::BackendError;
use heapwise_graph::check::{self, Checked};
use heapwise_graph::ops::Cast;
use heapwise_graph::{Dim, Number, Op, Shape};

use super::trace::Trace;
use super::{Tensors, eager, length};
use crate::error::Fault;
use crate::memory::Placement;
use crate::tensor::{Data, error_flag};
use crate::{CallSite, DType, Device, Error, Length, Result, Tensor};

/// The most operands that an error lists.
const MAX_LISTED: usize = 16;

/// A call in progress. It costs nothing until it fails.
pub(crate) struct OpContext<'a> {
    pub op: &'static str,
    pub device: &'a Device,
    pub operands: &'a [&'a Tensor],
    /// The tensor that a call with no operands makes.
    result: Option<(DType, &'a [usize])>,
    /// The trace of the symbolic lengths that it has met.
    pub(super) lengths_of: OnceLock<Arc<Trace>>,
}

impl<'a> OpContext<'a> {
    pub fn on(op: &'static str, device: &'a Device) -> Self {
        Self { op, device, operands: &[], result: None, lengths_of: OnceLock::new() }
    }

    /// A call that makes a tensor from nothing on the device.
    pub fn making(op: &'static str, device: &'a Device, dtype: DType, shape: &'a [usize]) -> Self {
        Self { result: Some((dtype, shape)), ..Self::on(op, device) }
    }

    /// A call on one or more tensors, which must be on one device and not quantised.
    pub fn new(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        let context = Self::packed(op, operands)?;
        operands.iter().try_for_each(|tensor| context.check(check::plain(tensor.dtype())))?;
        Ok(context)
    }

    /// As [`new`](Self::new), for an op that takes quantised tensors.
    pub fn packed(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        let context = Self { operands, ..Self::on(op, operands[0].device()) };
        operands.iter().try_for_each(|tensor| context.require_here(tensor))?;
        Ok(context)
    }

    fn describe(&self) -> CallSite {
        let operands = self.operands.iter().map(|tensor| (tensor.dtype(), tensor.shape()));
        let operands = operands.chain(self.result).take(MAX_LISTED);
        let others = self.operands.len().checked_sub(MAX_LISTED + 1);
        let example = |&length: &usize| Length::from(length).example();
        let operands = operands.map(|(dtype, shape)| {
            format!("{dtype}{:?}", Vec::from_iter(shape.iter().map(example)))
        });
        let operands = operands.chain(others.map(|count| format!("and {} more", count + 1)));
        CallSite { op: self.op, operands: operands.collect(), device: self.device.to_string() }
    }

    pub fn failed(&self, fault: impl Into<Fault>) -> Error {
        fault.into().at(self.describe())
    }

    /// As [`failed`](Self::failed), for a call whose arguments only the backend can judge.
    pub fn refused(&self, error: BackendError) -> Error {
        match error {
            BackendError::Failed(problem) => self.invalid(problem),
            other => self.failed(other),
        }
    }

    pub fn invalid(&self, problem: impl ToString) -> Error {
        Error::InvalidArgument { call: self.describe(), problem: problem.to_string() }
    }

    /// Give `problem` as `format_args!`, so that it is written only when needed.
    pub fn require(&self, holds: bool, problem: impl ToString) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(problem)) }
    }

    pub fn require_here(&self, tensor: &Tensor) -> Result<()> {
        if tensor.device() == self.device {
            return Ok(());
        }
        Err(Error::DeviceMismatch { call: self.describe(), other: tensor.device().to_string() })
    }

    pub fn check<T>(&self, checked: Checked<T>) -> Result<T> {
        checked.map_err(|problem| self.invalid(problem))
    }

    /// An axis that may count from the end, as an index among `rank` axes.
    pub fn axis(&self, rank: usize, axis: isize) -> Result<usize> {
        self.check(check::axis(rank, axis))
    }

    /// A length, or what a placeholder stands for. The call then joins that one's trace.
    pub fn dim(&self, length: usize) -> Result<Dim> {
        let (dim, trace) = self.check(length::resolve(length))?;
        trace.into_iter().for_each(|trace| drop(self.lengths_of.set(trace)));
        Ok(dim)
    }

    pub fn shape(&self, lengths: &[usize]) -> Result<Shape> {
        lengths.iter().map(|&length| self.dim(length)).collect()
    }

    pub fn check_number(&self, value: f64) -> Result<()> {
        self.check(length::check_number(value))
    }

    /// Checks an op, and then records it in a trace, makes a view, or queues it.
    pub fn apply(&self, op: impl Op, inputs: &[&Tensor], numbers: &[Number]) -> Result<Tensors> {
        self.dispatch(&op, inputs, numbers, &|_| false)
    }

    pub fn apply_one(&self, op: impl Op, inputs: &[&Tensor], numbers: &[Number]) -> Result<Tensor> {
        self.dispatch(&op, inputs, numbers, &|_| false).map(|mut results| results.swap_remove(0))
    }

    /// As [`apply`](Self::apply), where the caller replaces the inputs that it `writes`.
    pub fn update(
        &self,
        op: impl Op,
        inputs: &[&Tensor],
        numbers: &[Number],
        writes: impl Fn(usize) -> bool,
    ) -> Result<Tensors> {
        self.dispatch(&op, inputs, numbers, &writes)
    }

    /// Has a read of the results fail unless `check` gives 0. It joins their earlier flag with its own.
    pub fn flag(&self, check: impl Op, input: &Tensor, results: &mut [Tensor]) -> Result<()> {
        if !input.is_empty() {
            let earlier = self.joined_flag(results.iter())?;
            let inputs =
                smallvec::SmallVec::<[_; 2]>::from_iter([input].into_iter().chain(&earlier));
            let flag = self.apply_one(check, &inputs, &[])?.data;
            error_flag::note_covered(&flag, earlier.iter().map(|own| &own.data));
            results.iter_mut().for_each(|result| result.error_flag = Some(flag.clone()));
        }
        Ok(())
    }

    /// One error flag that stands for those of some tensors.
    pub fn joined_flag<'t>(
        &self,
        tensors: impl Iterator<Item = &'t Tensor>,
    ) -> Result<Option<Tensor>> {
        let flag = error_flag::join(self, tensors.filter_map(Tensor::open_error_flag))?;
        Ok(flag.map(|flag| Tensor::dense(self.device, &[1], flag)))
    }

    /// A dense copy of a tensor that has values.
    pub fn copy(&self, tensor: &Tensor, placement: Placement) -> Result<Tensor> {
        let op = Cast(tensor.dtype);
        let call =
            eager::Call { op: &op, inputs: &[tensor], numbers: &[], writes: &|_| false, placement };
        let copy = call.run(self)?.swap_remove(0);
        Ok(Tensor { error_flag: tensor.error_flag.clone(), ..copy })
    }

    fn dispatch(
        &self,
        op: &dyn Op,
        inputs: &[&Tensor],
        numbers: &[Number],
        writes: &dyn Fn(usize) -> bool,
    ) -> Result<Tensors> {
        let traces = inputs.iter().filter_map(|input| match &input.data {
            Data::Traced(traced) => Some(&traced.trace),
            Data::Stored(_) => None,
        });
        let trace = traces.chain(self.lengths_of.get()).max_by_key(|trace| trace.serial);
        if let (None, [x]) = (trace, inputs) {
            self.check(op.result_types(&[&x.ty()]))?;
            if let Some(layout) = op.view(&x.layout) {
                return Ok(Tensors::from_iter([x.with_layout(layout)]));
            }
        }
        // First, since nothing may fail once an input has been written in place.
        let flag =
            error_flag::join(self, inputs.iter().filter_map(|input| input.open_error_flag()))?;
        let mut results = match trace {
            Some(trace) => trace.record(self, op, inputs, numbers)?,
            None => {
                let placement =
                    if inputs.is_empty() { self.device.placement() } else { Placement::Result };
                eager::Call { op, inputs, numbers, writes, placement }.run(self)?
            }
        };
        results.iter_mut().for_each(|result| result.error_flag.clone_from(&flag));
        Ok(results)
    }
}

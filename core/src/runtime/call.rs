//! One op: a small graph, and the tensors that it is given.

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use heapwise_backend::{Layout, View};

use super::trace::Trace;
use super::{Site, eager};
use crate::graph::{Graph, Value};
use crate::tensor::Data;
use crate::{DType, Residency, Result, Tensor};

/// Up to so many operands, a search costs less than a hash table.
const FEW: usize = 16;

/// An op that is adding its kernels to `graph`.
pub(crate) struct Call<'a> {
    site: Site<'a>,
    pub graph: Graph,
    /// The memory of each given value.
    given: Vec<(usize, &'a Data)>,
    /// The value of each of them past the first few, by its id.
    others: HashMap<usize, usize>,
    /// Those of the operands, and the op's own. The results carry them all.
    doubts: Vec<View>,
}

impl<'a> Deref for Call<'a> {
    type Target = Site<'a>;

    fn deref(&self) -> &Site<'a> {
        &self.site
    }
}

impl<'a> From<Site<'a>> for Call<'a> {
    fn from(site: Site<'a>) -> Self {
        let (graph, given, others, doubts) = Default::default();
        Self { site, graph, given, others, doubts }
    }
}

impl<'a> Call<'a> {
    pub fn new(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        Site::new(op, operands).map(Self::from)
    }

    /// Runs an op that reads some tensors, and gives what `build` makes of them.
    pub fn run<const N: usize>(
        op: &'static str,
        operands: [&Tensor; N],
        build: impl FnOnce(&mut Call<'_>, [View; N]) -> Result<View>,
    ) -> Result<Tensor> {
        Call::run_at(Site::new(op, &operands)?, operands, build)
    }

    /// As [`run`](Self::run), for an op that takes quantised tensors.
    pub fn run_packed<const N: usize>(
        op: &'static str,
        operands: [&Tensor; N],
        build: impl FnOnce(&mut Call<'_>, [View; N]) -> Result<View>,
    ) -> Result<Tensor> {
        Call::run_at(Site::packed(op, &operands)?, operands, build)
    }

    fn run_at<const N: usize>(
        site: Site<'a>,
        operands: [&'a Tensor; N],
        build: impl FnOnce(&mut Call<'_>, [View; N]) -> Result<View>,
    ) -> Result<Tensor> {
        let mut call = Call::from(site);
        let views = operands.map(|tensor| call.input(tensor));
        let result = build(&mut call, views)?;
        call.finish_one(result)
    }

    /// A tensor to read.
    pub fn input(&mut self, tensor: &'a Tensor) -> View {
        if let Some(doubt) = tensor.open_doubt().filter(|doubt| self.known_slot(doubt).is_none()) {
            let slot = self.slot_of(doubt);
            self.doubts.push(View { slot, dtype: DType::U32, layout: Layout::dense(&[1]) });
        }
        let slot = self.slot_of(&tensor.data);
        if !tensor.has_loose_bools() {
            return tensor.view(slot);
        }
        let all = [tensor.data.sharding().len];
        let bytes = View { slot, dtype: DType::Bool, layout: Layout::dense(&all) };
        tensor.view(self.graph.compute(DType::Bool, &all, |f| !f.load(&bytes).equals(0)).slot)
    }

    fn known_slot(&self, data: &Data) -> Option<usize> {
        let first = self.given.iter().take(FEW).find(|(_, known)| known.id() == data.id());
        first.map(|&(slot, _)| slot).or_else(|| self.others.get(&data.id()).copied())
    }

    fn slot_of(&mut self, data: &'a Data) -> usize {
        self.known_slot(data).unwrap_or_else(|| {
            let slot = self.graph.add(Value::Given(data.sharding()));
            if self.given.len() >= FEW {
                self.others.insert(data.id(), slot);
            }
            self.given.push((slot, data));
            slot
        })
    }

    /// Has a read of the results fail if one of `ids` is not in `valid`.
    pub fn check_indices(&mut self, ids: &View, valid: Range<i64>) {
        if !ids.is_empty() {
            self.doubts.push(self.graph.doubt(self.site.op, ids, valid));
        }
    }

    /// Has a read of the results fail unless this [doubt](crate::tensor::doubt) is 0.
    pub fn add_doubt(&mut self, doubt: View) {
        self.doubts.push(doubt);
    }

    /// A tensor to read under another shape of the same size.
    pub fn input_as(&mut self, tensor: &'a Tensor, shape: &[usize]) -> View {
        let view = self.input(tensor);
        self.graph.reshape(&view, shape)
    }

    /// A tensor to change: itself if no other tensor could tell, else a copy.
    pub fn update(&mut self, tensor: &'a Tensor) -> View {
        let view = self.input(tensor);
        let repeats = view.axes().any(|(length, stride)| length > 1 && stride == 0);
        // A trace runs later and many times, so it may change only what it owns.
        let captured = self.trace().is_some() && matches!(tensor.data, Data::Stored(_));
        if tensor.data.is_exclusive() && !repeats && !captured {
            view
        } else {
            self.graph.copy(&view)
        }
    }

    /// A new tensor to write.
    pub fn output(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.require_shape(shape)?;
        self.require_plain(dtype)?;
        Ok(self.graph.temporary(dtype, shape))
    }

    fn trace(&self) -> Option<&'a Arc<Trace>> {
        self.site.operands.iter().find_map(|tensor| match &tensor.data {
            Data::Traced(traced) => Some(&traced.trace),
            Data::Stored(_) => None,
        })
    }

    /// Runs the graph, or adds it to the trace that an operand belongs to.
    pub fn finish<const N: usize>(mut self, results: [View; N]) -> Result<[Tensor; N]> {
        let made = self.submit(&results)?;
        Ok(results.map(|view| self.tensor(&made, view)))
    }

    /// As [`finish`](Self::finish), with any number of results.
    pub fn finish_all<C: FromIterator<Tensor>>(mut self, results: &[View]) -> Result<C> {
        let made = self.submit(results)?;
        Ok(results.iter().map(|view| self.tensor(&made, view.clone())).collect())
    }

    fn submit(&mut self, results: &[View]) -> Result<Vec<(usize, Data)>> {
        let doubt = self.graph.join_doubts(self.doubts.drain(..));
        self.doubts.extend(doubt);
        results.iter().chain(&self.doubts).for_each(|view| self.graph.keep(view.slot));
        match self.trace() {
            Some(trace) => trace.append(&self.site, std::mem::take(&mut self.graph), &self.given),
            None => eager::run(&self.site, &self.graph, &self.given),
        }
    }

    fn tensor(&self, made: &[(usize, Data)], View { slot, dtype, layout }: View) -> Tensor {
        let data_of = |slot: usize| {
            let made = made.iter().map(|(slot, data)| (*slot, data));
            let found = self.given.iter().copied().chain(made).find(|&(value, _)| value == slot);
            found.expect("a result is given or made").1.clone()
        };
        let device = self.site.device.with_residency(Residency::Device);
        let doubt = self.doubts.first().map(|doubt| data_of(doubt.slot));
        Tensor { device, dtype, layout, data: data_of(slot), doubt }
    }

    /// As [`finish`](Self::finish), with one result.
    pub fn finish_one(self, result: View) -> Result<Tensor> {
        self.finish([result]).map(|[tensor]| tensor)
    }
}

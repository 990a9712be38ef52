//! A graph that is being written through [`Var`]s.

use std::cell::RefCell;

use heapwise_backend::{DType, Scalar};

use super::Var;
use crate::check::Checked;
use crate::ops::{Create, Pattern};
use crate::{Graph, Node, Number, Op, OpRef, Type, Value};

/// An op that passes a limit is noted, and [`finish`](Self::finish) reports it. Ops after it add
/// nothing and give any value, so that a rule can be plain arithmetic.
#[derive(Default)]
pub(crate) struct Builder {
    pub(super) graph: RefCell<Graph>,
    problem: RefCell<Option<String>>,
}

impl Builder {
    pub(super) fn var(&self, value: Value) -> Var<'_> {
        Var { builder: self, value }
    }

    pub fn parameter(&self, ty: Type) -> Var<'_> {
        self.var(self.graph.borrow_mut().add_parameter(ty))
    }

    pub fn parameters<'t>(&self, types: impl IntoIterator<Item = &'t Type>) -> Vec<Var<'_>> {
        types.into_iter().map(|ty| self.parameter(ty.clone())).collect()
    }

    pub(super) fn check(&self) -> Checked {
        self.problem.borrow().clone().map_or(Ok(()), Err)
    }

    pub fn apply(
        &self,
        op: OpRef,
        inputs: &[Var<'_>],
        numbers: &[Number],
    ) -> Checked<Vec<Var<'_>>> {
        self.check()?;
        let inputs = inputs.iter().map(|input| input.value).collect();
        let results = self.graph.borrow_mut().add(op, inputs, numbers.into())?.results();
        Ok(results.map(|value| self.var(value)).collect())
    }

    /// The first results of an op.
    pub fn several<const N: usize>(
        &self,
        op: impl Op,
        inputs: &[Var<'_>],
        numbers: &[Number],
    ) -> [Var<'_>; N] {
        let results = self.apply(OpRef::new(op), inputs, numbers).unwrap_or_else(|problem| {
            self.problem.replace(Some(problem));
            vec![self.var(Value(0)); N]
        });
        std::array::from_fn(|place| results[place])
    }

    pub fn one(&self, op: impl Op, inputs: &[Var<'_>], numbers: &[Number]) -> Var<'_> {
        self.several::<1>(op, inputs, numbers)[0]
    }

    fn create(
        &self,
        pattern: Pattern,
        dtype: DType,
        shape: &[usize],
        numbers: &[Number],
    ) -> Var<'_> {
        self.one(Create { pattern, dtype, shape: Type::fixed(dtype, shape).shape }, &[], numbers)
    }

    pub fn full(&self, dtype: DType, shape: &[usize], number: Number) -> Var<'_> {
        self.create(Pattern::Full, dtype, shape, &[number])
    }

    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Var<'_> {
        self.full(dtype, shape, Scalar::from(dtype).constant(0).into())
    }

    /// The numbers from 0 to before `count`.
    pub fn arange(&self, dtype: DType, count: usize) -> Var<'_> {
        let numbers = [0, 1].map(|number| Scalar::from(dtype).constant(number).into());
        self.create(Pattern::Arange, dtype, &[count], &numbers)
    }

    /// Adds the ops of a graph, and gives its results. Further arguments are ignored.
    pub fn inline<'a>(&'a self, graph: &Graph, arguments: &[Var<'a>]) -> Checked<Vec<Var<'a>>> {
        self.inline_with(graph, arguments, |node, inputs| {
            self.apply(node.op.clone(), inputs, &node.numbers)
        })
    }

    /// The same, where `add` makes the results of each node.
    pub(super) fn inline_with<'a>(
        &'a self,
        graph: &Graph,
        arguments: &[Var<'a>],
        mut add: impl FnMut(&Node, &[Var<'a>]) -> Checked<Vec<Var<'a>>>,
    ) -> Checked<Vec<Var<'a>>> {
        let mut renamed = vec![self.var(Value(0)); graph.types.len()];
        graph.parameters.iter().zip(arguments).for_each(|(old, &new)| renamed[old.0] = new);
        for node in graph.live_nodes() {
            let inputs = Vec::from_iter(node.inputs.iter().map(|input| renamed[input.0]));
            node.results().zip(add(node, &inputs)?).for_each(|(old, new)| renamed[old.0] = new);
        }
        Ok(graph.results.iter().map(|result| renamed[result.0]).collect())
    }

    /// Tries some ops on operands of these types, for a decomposition that cannot fail later.
    pub fn rehearse(types: &[&Type], ops: impl for<'a> FnOnce(&[Var<'a>]) -> Var<'a>) -> Checked {
        let builder = Self::default();
        let parameter = |own: &&Type| builder.parameter(Type::fixed(own.dtype, &own.lengths()));
        ops(&Vec::from_iter(types.iter().map(parameter)));
        builder.check()
    }

    pub fn finish(&self, results: &[Var<'_>]) -> Checked<Graph> {
        self.check()?;
        let results = results.iter().map(|result| result.value).collect();
        Ok(Graph { results, ..self.graph.take() })
    }
}

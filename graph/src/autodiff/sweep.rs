//! The backward pass: each op's rule in turn, from the last op to the first.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::activity::{is_reached, spread};
use super::{Builder, Sum, Var};
use crate::check::Checked;
use crate::ops::Cut;
use crate::{Graph, Node, Numbers, OpRef, Value};

/// The vector-Jacobian product of a graph that has no [`Vjp`](crate::ops::Vjp) in it.
///
/// It takes the graph's parameters, and then a cotangent for each `seeded` result. It gives the
/// graph's results, and then the gradient of each `wanted` parameter.
pub(crate) fn differentiate(body: &Graph, wanted: &[usize], seeded: &[usize]) -> Checked<Graph> {
    let builder = Builder::default();
    let parameters = builder.parameters(body.types_of(&body.parameters));
    let seeds = builder.parameters(seeded.iter().map(|&place| body.type_of(body.results[place])));
    let active = RefCell::new(wanted.iter().map(|&place| parameters[place].value).collect());
    let sweep = Sweep { builder: &builder, active, cotangents: RefCell::default() };

    let mut results = builder.inline_with(body, &parameters, |node, inputs| {
        let keeps = inputs.iter().any(|&input| sweep.is_active(input));
        let types = || Vec::from_iter(inputs.iter().map(|input| input.ty()));
        let op = keeps.then(|| node.op.with_residuals(&types())).flatten();
        let place = sweep.end();
        let made = builder.apply(
            op.map_or_else(|| node.op.clone(), OpRef::from),
            inputs,
            &node.numbers,
        )?;
        sweep.activate(place..sweep.end());
        Ok(made)
    })?;
    let forward = 0..sweep.end();
    seeded
        .iter()
        .zip(seeds)
        .for_each(|(&place, seed)| sweep.accumulate(results[place], |sum| sum.add(seed)));
    sweep.reverse(forward)?;
    for parameter in wanted.iter().map(|&place| parameters[place]) {
        results.push(sweep.take(parameter).unwrap_or_else(|| parameter.zeros_like()));
    }
    builder.finish(&results)
}

struct Sweep<'a> {
    builder: &'a Builder,
    active: RefCell<HashSet<Value>>,
    /// The sum so far for each value, in its type.
    cotangents: RefCell<HashMap<Value, Sum<'a>>>,
}

impl<'a> Sweep<'a> {
    /// The place of the next node.
    fn end(&self) -> usize {
        self.builder.graph.borrow().nodes.len()
    }

    fn activate(&self, places: Range<usize>) {
        let (graph, mut active) = (self.builder.graph.borrow(), self.active.borrow_mut());
        graph.nodes[places].iter().for_each(|node| spread(&graph, node, &mut active));
    }

    /// What is empty has nothing to pass on.
    fn is_active(&self, var: Var<'_>) -> bool {
        self.active.borrow().contains(&var.value) && var.elements() > 0
    }

    fn take(&self, var: Var<'_>) -> Option<Var<'a>> {
        self.cotangents.borrow_mut().remove(&var.value)?.take()
    }

    fn accumulate(&self, var: Var<'a>, add: impl FnOnce(&mut Sum<'a>)) {
        if self.is_active(var) {
            add(self
                .cotangents
                .borrow_mut()
                .entry(var.value)
                .or_insert_with(|| Sum::new(&var.shape())));
        }
    }

    fn reverse(&self, places: Range<usize>) -> Checked {
        for place in places.rev() {
            let node: Node = self.builder.graph.borrow().nodes[place].clone();
            let results = Vec::from_iter(node.results().map(|value| self.builder.var(value)));
            let cotangents = Vec::from_iter(results.iter().map(|&result| self.take(result)));
            let inputs = Vec::from_iter(node.inputs.iter().map(|&input| self.builder.var(input)));
            if cotangents.iter().all(Option::is_none)
                || !is_reached(&node, &self.active.borrow())
                || !inputs.iter().any(|&input| self.is_active(input))
            {
                continue;
            }
            let numbers = node.numbers;
            let outcome =
                node.op.backward(&Backward { sweep: self, inputs, numbers, results, cotangents });
            self.builder.check().map_err(|problem| {
                format!("the gradient of `{}` cannot be made: {problem}", node.op.name())
            })?;
            outcome?;
        }
        Ok(())
    }
}

/// What an op's gradient rule is given. Some result has a cotangent, and some operand is wanted.
pub struct Backward<'s, 'a> {
    sweep: &'s Sweep<'a>,
    pub(crate) inputs: Vec<Var<'a>>,
    pub(crate) numbers: Numbers,
    pub(crate) results: Vec<Var<'a>>,
    /// One for each result, in its type. `None` stands for zeros.
    pub(crate) cotangents: Vec<Option<Var<'a>>>,
}

impl<'a> Backward<'_, 'a> {
    pub(crate) fn builder(&self) -> &'a Builder {
        self.sweep.builder
    }

    /// The first operands.
    pub(crate) fn first<const N: usize>(&self) -> [Var<'a>; N] {
        std::array::from_fn(|place| self.inputs[place])
    }

    /// That of the first result.
    pub(crate) fn cotangent(&self) -> Var<'a> {
        self.cotangent_of(0)
    }

    pub(crate) fn cotangent_of(&self, result: usize) -> Var<'a> {
        self.cotangents[result].unwrap_or_else(|| self.results[result].zeros_like())
    }

    /// Whether there is an operand at this place, and it needs a gradient.
    pub(crate) fn wants(&self, place: usize) -> bool {
        self.inputs.get(place).is_some_and(|&input| self.sweep.is_active(input))
    }

    /// The places of the operands that need a gradient.
    pub(crate) fn wanted(&self) -> Vec<usize> {
        (0..self.inputs.len()).filter(|&place| self.wants(place)).collect()
    }

    /// The places of the results that have a cotangent, and those cotangents.
    pub(crate) fn seeds(&self) -> (Vec<usize>, Vec<Var<'a>>) {
        self.cotangents.iter().enumerate().filter_map(|(place, own)| Some((place, (*own)?))).unzip()
    }

    /// Adds to an operand's gradient, if it needs one. The share may have any float dtype, and any
    /// shape that the operand broadcasts to.
    pub(crate) fn give(&self, place: usize, share: impl FnOnce() -> Var<'a>) {
        if self.wants(place) {
            let input = self.inputs[place];
            let share = share().sum_to(&input.shape()).cast(input.dtype());
            self.sweep.accumulate(input, |sum| sum.add(share));
        }
    }

    /// Adds to a slice of an operand's gradient.
    pub(crate) fn give_slice(&self, place: usize, cuts: Vec<Cut>, share: Var<'a>) {
        self.sweep.accumulate(self.inputs[place], |sum| sum.add_to_slice(cuts, share));
    }

    /// Takes the gradient from other ops, which compute the result at a place from the operands.
    pub(crate) fn like(&self, place: usize, decomposition: impl FnOnce() -> Var<'a>) -> Checked {
        let start = self.sweep.end();
        let result = decomposition().f32().reshape(&self.results[place].shape());
        self.builder().check()?;
        let places = start..self.sweep.end();
        self.sweep.activate(places.clone());
        self.sweep.accumulate(result, |sum| sum.add(self.cotangent_of(place).f32()));
        self.sweep.reverse(places)
    }
}

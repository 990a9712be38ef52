//! Turns a graph into steps, and decides which ops may write in place.

use foldhash::{HashMap, HashMapExt};
use heapwise_backend::{Layout, Uniform, View};
use smallvec::SmallVec;

use crate::steps::Steps;
use crate::{Graph, Number, Operands, Value};

/// Where a parameter lies.
#[derive(Clone, Debug)]
pub struct Argument {
    pub view: View,
    /// Whether nothing but the graph needs its old contents.
    pub is_writable: bool,
}

impl Argument {
    pub fn read_only(view: &View) -> Self {
        Self { view: view.clone(), is_writable: false }
    }
}

impl Graph {
    /// Adds the steps of a graph that has no symbolic length, and gives its results.
    pub fn lower(&self, steps: &mut Steps, arguments: &[Argument]) -> Vec<View> {
        let nodes = self.live_nodes();
        let mut last_read = vec![0; self.types.len()];
        for (place, node) in nodes.iter().enumerate() {
            node.inputs.iter().for_each(|input| last_read[input.0] = place);
        }
        self.results.iter().for_each(|result| last_read[result.0] = usize::MAX);

        // For each slot that may be written, the last node that reads it through any value so far.
        // A view that is still to come is of a value that is read later.
        let mut needed_until = HashMap::<usize, usize>::new();
        let writable = arguments.iter().filter(|argument| argument.is_writable);
        needed_until.extend(writable.map(|argument| (argument.view.slot, 0)));
        let first_own_slot = steps.slots.len();
        let mut views: Vec<Option<View>> = vec![None; self.types.len()];
        let bind = |views: &mut [Option<View>],
                    needed: &mut HashMap<_, usize>,
                    value: Value,
                    mut view: View| {
            if view.is_empty() {
                view.layout = Layout::dense(&view.shape);
            }
            if view.slot >= first_own_slot || needed.contains_key(&view.slot) {
                let until = needed.entry(view.slot).or_default();
                *until = last_read[value.0].max(*until);
            }
            views[value.0] = Some(view);
        };
        for (&parameter, argument) in self.parameters.iter().zip(arguments) {
            bind(&mut views, &mut needed_until, parameter, argument.view.clone());
        }

        let view_of = |views: &[Option<View>], value: &Value| {
            views[value.0].clone().expect("a node follows those that it reads")
        };
        for (place, node) in nodes.into_iter().enumerate() {
            let inputs =
                SmallVec::<[View; 4]>::from_iter(node.inputs.iter().map(|v| view_of(&views, v)));
            let numbers = SmallVec::<[Uniform; 2]>::from_iter(node.numbers.iter().map(uniform));
            let is_last =
                |slot: &usize| needed_until.get(slot).is_some_and(|&until| until <= place);
            steps.overwritable.clear();
            steps.overwritable.extend(inputs.iter().map(|input| input.slot).filter(is_last));
            keep_unique(&mut steps.overwritable);
            let results = &self.types[node.results.clone()];
            let made =
                node.op.lower(steps, &Operands { inputs: &inputs, numbers: &numbers, results });
            // A result that has become a parameter is not the node's to give.
            for (value, view) in node.results().zip(made) {
                if self.producers[value.0].is_some() {
                    bind(&mut views, &mut needed_until, value, view);
                }
            }
        }
        steps.overwritable.clear();
        self.results.iter().map(|result| view_of(&views, result)).collect()
    }
}

fn uniform(number: &Number) -> Uniform {
    match *number {
        Number::Uniform(uniform) => uniform,
        Number::Length(dim, scalar) => scalar.constant(dim.get() as i64).into(),
    }
}

/// Drops each slot that comes twice, since an op may read one operand after it writes another.
fn keep_unique(slots: &mut Vec<usize>) {
    slots.sort_unstable();
    if slots.windows(2).any(|pair| pair[0] == pair[1]) {
        *slots = slots.chunk_by(usize::eq).filter(|run| run.len() == 1).map(|run| run[0]).collect();
    }
}

//! Which values a derivative passes through: the floats between what is wanted and what is seeded.

use foldhash::HashSet;

use crate::ops::StopGradient;
use crate::{Graph, Node, Value};

/// Whether a derivative can reach a node from these values.
pub(super) fn is_reached(node: &Node, active: &HashSet<Value>) -> bool {
    node.op.downcast::<StopGradient>().is_none()
        && node.inputs.iter().any(|input| active.contains(input))
}

/// Adds the floats that a node makes from active values.
pub(super) fn spread(graph: &Graph, node: &Node, active: &mut HashSet<Value>) {
    if is_reached(node, active) {
        active.extend(node.results().filter(|&value| graph.type_of(value).dtype.is_float()));
    }
}

fn places(values: &[Value], chosen: &HashSet<Value>) -> Vec<usize> {
    (0..values.len()).filter(|&place| chosen.contains(&values[place])).collect()
}

/// The places of the results that vary with these parameters.
pub(crate) fn depends_on(graph: &Graph, parameters: &[usize]) -> Vec<usize> {
    let mut active = parameters.iter().map(|&place| graph.parameters[place]).collect();
    graph.nodes.iter().for_each(|node| spread(graph, node, &mut active));
    places(&graph.results, &active)
}

/// The places of the parameters that the cotangents of these results reach.
pub(crate) fn needed_by(graph: &Graph, results: &[usize]) -> Vec<usize> {
    let mut needed = HashSet::from_iter(results.iter().map(|&place| graph.results[place]));
    for node in graph.nodes.iter().rev().filter(|node| node.op.downcast::<StopGradient>().is_none())
    {
        if node.results().any(|value| needed.contains(&value)) {
            needed
                .extend(node.inputs.iter().filter(|&&input| graph.type_of(input).dtype.is_float()));
        }
    }
    places(&graph.parameters, &needed)
}

//! Drops the steps whose results nothing uses.

use crate::graph::Graph;

pub(super) fn prune(graph: &mut Graph) {
    let mut needed: Vec<bool> = graph.values.iter().map(|value| !value.is_temporary()).collect();
    graph.steps.reverse();
    graph.steps.retain(|step| {
        let live = step.outputs().iter().any(|out| needed[out.slot]);
        if live {
            step.inputs().iter().for_each(|input| needed[input.slot] = true);
        }
        live
    });
    graph.steps.reverse();
}

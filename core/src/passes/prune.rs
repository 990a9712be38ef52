//! Drops the steps whose results nothing uses.

use crate::graph::Graph;

pub(super) fn prune(graph: &mut Graph) {
    let mut needed: Vec<bool> = graph.values.iter().map(|value| !value.is_temporary()).collect();
    graph.steps.reverse();
    graph.steps.retain(|step| {
        let live = step.outputs().iter().any(|out| needed[out.slot]);
        if live {
            // A custom kernel may read each of its outputs, even one that nothing else does.
            step.operands().iter().for_each(|view| needed[view.slot] = true);
        }
        live
    });
    graph.steps.reverse();
}

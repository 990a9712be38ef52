//! Computes a program's new state straight into the state's memory, where that is safe.

use super::Target;
use crate::backend::{Kernel, Map, Op};
use crate::graph::{Graph, intern, maps};

/// Removes each copy of a whole temporary over a whole given value, by giving the temporary that
/// value's memory.
pub(super) fn update_in_place(graph: &mut Graph, target: Target<'_>) {
    let mut at = 0;
    while at < graph.steps.len() {
        if remove_copy(graph, at, target).is_none() {
            at += 1;
        }
    }
}

fn remove_copy(graph: &mut Graph, at: usize, target: Target<'_>) -> Option<()> {
    let (temporary, state) = whole_copy(graph, &graph.steps[at], target)?;
    let touches = |step: &Kernel, value| step.operands().iter().any(|view| view.slot == value);
    let first = graph.steps[..at].iter().position(|step| touches(step, temporary))?;
    let rewritten =
        |step: &Kernel| step.outputs().iter().any(|out| out.slot == state || out.slot == temporary);
    if graph.steps[first + 1..at].iter().any(|step| touches(step, state))
        || graph.steps[at + 1..].iter().any(rewritten)
    {
        return None;
    }
    if touches(&graph.steps[first], state) {
        let Kernel::Map(map) = &graph.steps[first] else { return None };
        graph.steps[first] = Kernel::Map(reading_its_output(map.clone(), state)?);
    }
    graph.steps.remove(at);
    for view in graph.steps.iter_mut().flat_map(Kernel::operands_mut) {
        if view.slot == temporary {
            view.slot = state;
        }
    }
    Some(())
}

/// The source and the destination of a step that copies a temporary over a given value.
fn whole_copy(graph: &Graph, step: &Kernel, target: Target<'_>) -> Option<(usize, usize)> {
    let Kernel::Map(Map { inputs, out, .. }) = step else { return None };
    let [input] = &inputs[..] else { return None };
    let (from, to) = (&graph.values[input.slot], &graph.values[out.slot]);
    let copies = from.is_temporary()
        && !to.is_temporary()
        && from.sharding(target.max_buffer) == to.sharding(target.max_buffer)
        && input.is_whole(from.len())
        && out.is_whole(to.len())
        && *step == maps::convert(input, out);
    copies.then_some((input.slot, out.slot))
}

/// Makes a map read `value` from its output, if it reads only the element that it writes.
fn reading_its_output(mut map: Map, value: usize) -> Option<Map> {
    maps::merge_axes(&mut map);
    let inputs = std::mem::take(&mut map.inputs);
    for node in &mut map.expr.nodes {
        let Op::Input(index) = node.op else { continue };
        let input = &inputs[index];
        if input.slot != value {
            node.op = Op::Input(intern(&mut map.inputs, input.clone()));
        } else if input.layout == map.out.layout {
            node.op = Op::Output;
        } else {
            return None;
        }
    }
    Some(map)
}

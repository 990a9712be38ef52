//! Computes a program's new state straight into the state's memory, where that is safe.

use heapwise_backend::{Map, Node, Op, Step};

use super::Target;
use super::uses::Uses;
use crate::graph::{Graph, intern, maps};

/// Removes each copy of a whole temporary over a whole given value, by giving the temporary that
/// value's memory.
pub(super) fn update_in_place(graph: &mut Graph, target: Target<'_>) {
    let is_copy = |at: &usize| whole_copy(graph, &graph.steps[*at], target).is_some();
    let copies = Vec::from_iter((0..graph.steps.len()).filter(is_copy));
    if copies.is_empty() {
        return;
    }
    let mut uses = Uses::new(graph.values.len(), &graph.steps);
    let mut stays = vec![true; graph.steps.len()];
    for at in copies {
        stays[at] = bypass_copy(graph, &mut uses, at, target).is_none();
    }
    // An op that changes a part of a copy of the state has now copied the state over itself.
    let is_idle = |step: &Step| match step {
        Step::Map(map) => matches!(map.expr.nodes[..], [Node { op: Op::Output, .. }]),
        _ => false,
    };
    let mut stays = stays.into_iter();
    graph.steps.retain(|step| stays.next() == Some(true) && !is_idle(step));
}

/// Has every other step use the state in place of the temporary, unless one could tell.
fn bypass_copy(graph: &mut Graph, uses: &mut Uses, at: usize, target: Target<'_>) -> Option<()> {
    let (temporary, state) = whole_copy(graph, &graph.steps[at], target)?;
    let first = *uses.users[temporary].range(..at).next()?;
    let is_rewritten = |value: usize| uses.writers[value].range(at + 1..).next().is_some();
    if uses.users[state].range(first + 1..at).next().is_some()
        || is_rewritten(state)
        || is_rewritten(temporary)
    {
        return None;
    }
    if uses.users[state].contains(&first) {
        let Step::Map(map) = &graph.steps[first] else { return None };
        graph.steps[first] = Step::Map(reading_its_output(map.clone(), state)?);
    }
    uses.remove(at, &graph.steps[at]);
    for user in uses.users[temporary].clone() {
        let step = &mut graph.steps[user];
        uses.remove(user, step);
        let renamed = step.operands_mut().into_iter().filter(|view| view.slot == temporary);
        renamed.for_each(|view| view.slot = state);
        uses.add(user, step);
    }
    Some(())
}

/// The source and the destination of a step that copies a temporary over a given value.
fn whole_copy(graph: &Graph, step: &Step, target: Target<'_>) -> Option<(usize, usize)> {
    let Step::Map(Map { inputs, out, .. }) = step else { return None };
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

//! Computes a program's new state straight into the state's memory, where that is safe.

use heapwise_backend::{Map, Node, Op, Residency, Step};
use heapwise_graph::expr::intern;
use heapwise_graph::steps::maps;

use crate::{Context, Sequence};

/// Removes each copy of a whole temporary over a whole tensor that lasts, by giving the temporary
/// that tensor's memory.
pub(crate) fn update_in_place(sequence: &mut Sequence, context: &Context<'_>) {
    for at in 0..sequence.len() {
        let Some(bypass) = Bypass::find(sequence, at, context) else { continue };
        sequence.remove(at);
        let Bypass { temporary, state, mut first_step } = bypass;
        for user in sequence.users(temporary).clone() {
            let Some(mut step) = sequence.remove(user) else { continue };
            if let Some(map) = first_step.take() {
                *step = Step::Map(map);
            }
            let renamed = step.operands_mut().into_iter().filter(|view| view.slot == temporary);
            renamed.for_each(|view| view.slot = state);
            // An op that changes a part of a copy of the state has now copied the state over itself.
            if !matches!(&*step, Step::Map(map) if matches!(map.expr.nodes[..], [Node { op: Op::Output(_), .. }]))
            {
                sequence.put(user, step);
            }
        }
    }
}

/// Has every step use the state in place of the temporary.
struct Bypass {
    temporary: usize,
    state: usize,
    /// What the temporary's first user becomes, if it reads the state.
    first_step: Option<Map>,
}

impl Bypass {
    /// `None` if some step could tell.
    fn find(sequence: &Sequence, at: usize, context: &Context<'_>) -> Option<Self> {
        let (temporary, state) = whole_copy(sequence, sequence.step(at)?, context)?;
        let first = *sequence.users(temporary).range(..at).next()?;
        let is_rewritten = |slot: usize| sequence.writers(slot).range(at + 1..).next().is_some();
        if !sequence.run_together(first, at)
            || sequence.users(state).range(first + 1..at).next().is_some()
            || is_rewritten(state)
            || is_rewritten(temporary)
        {
            return None;
        }
        let first_step = match sequence.step(first)? {
            _ if !sequence.users(state).contains(&first) => None,
            Step::Map(map) => Some(reading_its_output(map.clone(), state)?),
            _ => return None,
        };
        Some(Self { temporary, state, first_step })
    }
}

/// The source and the destination of a step that copies a temporary over a tensor that lasts.
fn whole_copy(sequence: &Sequence, step: &Step, context: &Context<'_>) -> Option<(usize, usize)> {
    let Step::Map(Map { inputs, out, .. }) = step else { return None };
    let [input] = &inputs[..] else { return None };
    let sharding = |slot| context.sharding(&sequence.slots, slot);
    // State in host memory has other shards, which these steps can be cut for. Its temporary might
    // not fit the device.
    let is_cut_freely = |&user: &usize| {
        matches!(sequence.step(user), Some(Step::Map(_) | Step::Reduce(_) | Step::WriteRows(_)))
    };
    let is_for_host = || {
        sharding(out.slot).residency == Residency::Host
            && input.dtype == out.dtype
            && sequence.users(input.slot).iter().all(is_cut_freely)
    };
    let copies = sequence.is_temporary(input.slot)
        && !sequence.is_temporary(out.slot)
        && (sharding(input.slot) == sharding(out.slot) || is_for_host())
        && sequence.is_whole(input)
        && sequence.is_whole(out)
        && *step == maps::convert(input, out);
    copies.then_some((input.slot, out.slot))
}

/// Makes a map read a slot from its output, if it reads only the element that it writes.
fn reading_its_output(mut map: Map, slot: usize) -> Option<Map> {
    maps::merge_axes(&mut map);
    let inputs = std::mem::take(&mut map.inputs);
    for node in &mut map.expr.nodes {
        let Op::Input(index) = node.op else { continue };
        let input = &inputs[index];
        if input.slot != slot {
            node.op = Op::Input(intern(&mut map.inputs, input.clone()));
        } else if input.layout == map.out.layout {
            node.op = Op::Output(0);
        } else {
            return None;
        }
    }
    Some(map)
}

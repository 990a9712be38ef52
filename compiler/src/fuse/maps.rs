//! Makes one kernel of several maps, or of a reduction and the maps that feed it.

use heapwise_backend::{Map, Reduce, SideOutput, Step, View};
use heapwise_graph::steps::maps::merge_axes;

use super::{Fusion, Merger};
use crate::splice::Splice;

/// A longer expression is stored, rather than computed again for each index that repeats it.
const MAX_REPEATED_NODES: usize = 3;
/// The longest expression that each of several readers computes for itself, and the most of them.
const MAX_RECOMPUTED_NODES: usize = 12;
const MAX_READERS: usize = 8;
const MIN_CACHED_REPEATS: usize = 16;
/// A map of up to so many elements costs little but its launch.
const SMALL: usize = 1 << 10;

/// Computes an input of a map or a reduction where it is used.
pub(super) fn inline(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let step = merger.step(at)?;
    let user = step.elementwise()?;
    user.inputs.iter().find_map(|input| {
        let (maker_at, Step::Map(maker)) = merger.sole_writer(input.slot)? else { return None };
        let repeats =
            user.out.len() > maker.out.len() && maker.expr.nodes.len() > MAX_REPEATED_NODES;
        let is_shared = merger.users(input.slot).len() > 2;
        if repeats
            || !merger.is_whole(&maker.out)
            || is_shared && !is_worth_recomputing(merger, maker_at, maker)
        {
            return None;
        }
        let terms = substitute(user, maker)?;
        let merged = match *step {
            Step::Reduce(Reduce { op, .. }) => Step::Reduce(Reduce { op, terms }),
            _ => Step::Map(terms),
        };
        merger.offer(&[at, maker_at][..if is_shared { 1 } else { 2 }], merged)
    })
}

/// Whether a map is short, reads no more than it writes, and could vanish into all its readers.
fn is_worth_recomputing(merger: &Merger<'_>, at: usize, maker: &Map) -> bool {
    // What repeats so often, as the mean of a row does, is read from a cache.
    let bytes = |view: &View| match view.span() * MIN_CACHED_REPEATS <= view.len() {
        true => 0,
        false => view.dtype.bytes(view.len().min(view.span())),
    };
    let users = merger.users(maker.out.slot);
    let can_inline = |&user: &usize| {
        merger.run_together(at, user) && merger.step(user).and_then(Step::elementwise).is_some()
    };
    let stays = |input: &View| merger.writers(input.slot).range(at..).next().is_none();
    maker.expr.nodes.len() <= MAX_RECOMPUTED_NODES
        && maker.inputs.iter().map(bytes).sum::<u64>() <= bytes(&maker.out)
        && users.len() <= MAX_READERS + 1
        && users.iter().all(can_inline)
        && maker.inputs.iter().all(stays)
}

/// `user`, with the expression of `maker` in place of each read of its output.
fn substitute(user: &Map, maker: &Map) -> Option<Map> {
    let mut merged = Splice::new(user.out.clone());
    let ids = merged.append(user, |merged, read| {
        if read.slot != maker.out.slot {
            return Some(merged.load(read));
        }
        let mut seen = maker.clone();
        let is_composed =
            seen.layouts_mut().all(|own| own.compose(read).map(|new| *own = new).is_some());
        // A read of the user's own output would come after a write of it, by another index.
        if !is_composed || seen.inputs.iter().any(|input| input.slot == user.out.slot) {
            return None;
        }
        let value = merged.append(&seen, |merged, view| Some(merged.load(view)))?.pop()?;
        Some(merged.stored(value, read.dtype))
    })?;
    merged.fits().then(|| merged.finish(ids[ids.len() - 1]))
}

/// Joins a map with the last one to read or write one of its inputs, so that it is loaded once.
pub(super) fn side_outputs(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(later) = merger.step(at)? else { return None };
    later.inputs.iter().filter(|input| input.span() >= input.len()).find_map(|input| {
        offer_both(merger, *merger.users(input.slot).range(..at).next_back()?, at)
    })
}

/// Joins two small maps of the results of one step, such as the gates of linear attention.
pub(super) fn small_neighbours(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(later) = merger.step(at)? else { return None };
    later.inputs.iter().filter(|_| later.out.len() <= SMALL).find_map(|input| {
        let (_, maker @ Step::Linear(_)) = merger.sole_writer(input.slot)? else { return None };
        let mut siblings = maker.outputs().into_iter().filter(|out| out.slot != input.slot);
        siblings.find_map(|out| {
            offer_both(merger, *merger.users(out.slot).range(..at).next_back()?, at)
        })
    })
}

fn offer_both(merger: &Merger<'_>, earlier_at: usize, at: usize) -> Option<Fusion> {
    let (Step::Map(earlier), Step::Map(later)) = (merger.step(earlier_at)?, merger.step(at)?)
    else {
        return None;
    };
    let is_packed = earlier.out.dtype.is_quantized() || later.out.dtype.is_quantized();
    if is_packed || earlier.out.len() != later.out.len() {
        return None;
    }
    let members = [at, earlier_at];
    let [earlier, later] = in_one_shape([earlier.clone(), later.clone()])?;
    let merged = join(&earlier, &later, |slot| merger.is_private(slot, &members))?;
    merger.offer(&members, Step::Map(merged))
}

fn in_one_shape(mut maps: [Map; 2]) -> Option<[Map; 2]> {
    maps.iter_mut().for_each(merge_axes);
    let shape = maps.iter().map(|map| &map.out.shape).max_by_key(|shape| shape.len())?.clone();
    for layout in maps.iter_mut().flat_map(Map::layouts_mut).filter(|own| own.shape != shape) {
        *layout = layout.reshape(&shape)?;
    }
    Some(maps)
}

/// One map with the outputs of both, less those that nothing else needs.
fn join(earlier: &Map, later: &Map, is_private: impl Fn(usize) -> bool) -> Option<Map> {
    let kept = || earlier.outputs().enumerate().filter(|(_, out)| !is_private(out.slot));
    let mut merged = Splice::new(later.out.clone());
    let sides = later.outputs().skip(1).chain(kept().map(|(_, out)| out));
    merged.map.side_outputs.extend(sides.map(|out| SideOutput { node: 0, out: out.clone() }));

    let stored = |map: &Map, ids: &[usize], output: usize| match output {
        0 => ids[ids.len() - 1],
        _ => ids[map.side_outputs[output - 1].node],
    };
    let first = merged.append(earlier, |merged, view| Some(merged.load(view)))?;
    let second = merged.append(later, |merged, view| {
        let Some(output) = earlier.outputs().position(|out| out.slot == view.slot) else {
            return Some(merged.load(view));
        };
        (earlier.output(output) == view)
            .then(|| merged.stored(stored(earlier, &first, output), view.dtype))
    })?;

    let own = (1..=later.side_outputs.len()).map(|output| stored(later, &second, output));
    let nodes = own.chain(kept().map(|(output, _)| stored(earlier, &first, output)));
    merged.map.side_outputs.iter_mut().zip(nodes).for_each(|(side, node)| side.node = node);
    let mut merged = merged.fits().then(|| merged.finish(stored(later, &second, 0)))?;
    merge_axes(&mut merged);
    Some(merged)
}

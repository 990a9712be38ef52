//! Merges neighbouring steps into the device's fused kernels.
//!
//! `merge` decides whether a fusion is safe, and whether the device wants it. The other modules say which
//! steps could be one.

mod convolution;
mod experts;
mod linear;
mod maps;
mod merge;
mod norm;
mod rope;

use merge::{Fusion, Merger};

use crate::{Context, Sequence};

/// Finds one fusion around the step at a place.
type Rule = fn(&Merger<'_>, usize) -> Option<Fusion>;

/// Each rule sees the results of those before it.
const RULES: [Rule; 14] = [
    linear::gate,
    linear::addend,
    linear::siblings,
    norm::prologue,
    rope::siblings,
    rope::norms,
    rope::cached_part,
    rope::copied_part,
    maps::inline,
    experts::combine,
    experts::addend,
    convolution::epilogue,
    convolution::causal_epilogue,
    // Last, since the other rules for linear steps take no account of an epilogue.
    linear::epilogue,
];

pub(crate) fn fuse(sequence: &mut Sequence, context: &Context<'_>) {
    for at in linear::gate_maps(sequence) {
        apply(sequence, context, maps::inline, at);
    }
    for rule in RULES {
        (0..sequence.len()).for_each(|at| apply(sequence, context, rule, at));
    }
}

/// Joins the maps that are left, once it is known which of them write in place.
pub(crate) fn fuse_outputs(sequence: &mut Sequence, context: &Context<'_>) {
    for rule in [maps::side_outputs, maps::small_neighbours] {
        (0..sequence.len()).for_each(|at| apply(sequence, context, rule, at));
    }
}

fn apply(sequence: &mut Sequence, context: &Context<'_>, rule: Rule, at: usize) {
    while let Some(fusion) = rule(&Merger { sequence, context }, at) {
        fusion.members.iter().for_each(|&member| drop(sequence.remove(member)));
        sequence.put(fusion.at, fusion.step);
    }
}

//! Merges neighbouring steps into the device's fused kernels.
//!
//! `linear`, `convolution`, `rope` and `maps` say which steps could be one. `merge` decides whether that
//! is safe, and whether the device wants it.

mod convolution;
mod linear;
mod maps;
mod merge;
mod rope;

use merge::{Fusion, Merger};

use crate::{Context, Sequence};

/// Finds one fusion around the step at a place.
type Rule = fn(&Merger<'_>, usize) -> Option<Fusion>;

/// Each rule sees the results of those before it.
const RULES: [Rule; 11] = [
    linear::gate,
    linear::addend,
    linear::siblings,
    linear::norm,
    rope::siblings,
    rope::norms,
    rope::cached_part,
    rope::copied_part,
    maps::inline,
    convolution::epilogue,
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
    (0..sequence.len()).for_each(|at| apply(sequence, context, maps::side_outputs, at));
}

fn apply(sequence: &mut Sequence, context: &Context<'_>, rule: Rule, at: usize) {
    while let Some(fusion) = rule(&Merger { sequence, context }, at) {
        fusion.members.iter().for_each(|&member| drop(sequence.remove(member)));
        sequence.put(fusion.at, fusion.step);
    }
}

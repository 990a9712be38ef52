//! Merges neighbouring steps into the device's fused kernels.
//!
//! `linear`, `rope` and `formulas` say which steps could be one; `merge` decides whether that is safe and
//! whether the device wants it.

mod formulas;
mod linear;
mod merge;
mod rope;

use merge::Merger;

use super::Target;
use crate::graph::Graph;

/// Offers one fusion around the step at an index.
type Rule = fn(&mut Merger<'_>, usize) -> Option<()>;

/// Each rule sees the results of those before it.
const RULES: [Rule; 8] = [
    linear::gate,
    linear::addend,
    linear::siblings,
    linear::norm,
    rope::norms,
    rope::cached_part,
    rope::copied_part,
    formulas::inline,
];

pub(super) fn fuse(graph: &mut Graph, target: Target<'_>) {
    if graph.steps.len() < 2 {
        return;
    }
    let count = graph.steps.len();
    let mut merger = Merger::new(&graph.values, std::mem::take(&mut graph.steps), target);
    for rule in RULES {
        for at in 0..count {
            while rule(&mut merger, at).is_some() {}
        }
    }
    graph.steps = merger.into_steps();
}

//! Turns a graph into a plan. Every pass is a pure function, so none needs a device to be tested.
//!
//! ```text
//! graph -> prune -> fuse -> in_place -> shard (split, blocking, stream, decompose, custom) -> assign -> transfers -> pace
//! ```

mod assign;
mod blocking;
mod custom;
pub(crate) mod decompose;
mod fuse;
mod in_place;
mod pace;
mod prune;
mod shard;
mod split;
mod stream;
mod transfers;
mod uses;

pub(crate) use pace::Pace;

use heapwise_backend::{Plan, Step};

use crate::error::Fault;
use crate::graph::Graph;

/// What the passes know of a device.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub max_buffer: u64,
    /// The device memory that copies from the host may take, beyond what one step needs.
    pub ring_bytes: u64,
    pub pace: Pace,
    pub is_cpu: bool,
    /// Whether the device runs a fused kernel.
    pub supports: &'a dyn Fn(&Step) -> bool,
}

/// One shard of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shard {
    pub value: usize,
    pub index: usize,
}

/// A plan, and what belongs in its slots.
pub(crate) struct Schedule {
    pub plan: Plan,
    /// What the first slots hold. The other slots are for temporaries.
    pub bound: Vec<Shard>,
}

/// Plans a graph. Its values keep their indices.
pub(crate) fn schedule(mut graph: Graph, target: Target<'_>) -> Result<Schedule, Fault> {
    prune::prune(&mut graph);
    fuse::fuse(&mut graph, target);
    in_place::update_in_place(&mut graph, target);
    let sharded = shard::shard(&mut graph, target)?;
    Ok(assign::assign(&graph.values, sharded, target))
}

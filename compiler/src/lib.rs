//! Turns a graph into plans for a backend. Every pass is a pure function, so none needs a device.
//!
//! ```text
//! lower -> prune -> fuse -> in_place -> activations -> legalize -> assign -> submissions
//! ```
//!
//! What the passes know of each kind of step is in its file under `steps`.
//!
//! This crate is a part of `heapwise`, and has no stable interface of its own.

#![allow(missing_docs)]

mod activations;
mod assign;
mod fuse;
mod in_place;
mod legalize;
mod lower;
mod pace;
mod prune;
mod request;
mod sequence;
mod shards;
mod splice;
mod steps;
mod submissions;
mod target;
mod transfers;

use activations::Fitted;
pub use activations::{Evictions, Tally};
use heapwise_backend::{Bytes, View};
use heapwise_graph::Graph;
use heapwise_graph::steps::Life;
pub use pace::Pace;
use request::Context;
pub use request::{Destination, Given, Request};
use sequence::Sequence;
pub use shards::{BUFFER_ALIGNMENT, MAX_BUFFER, Sharding};
pub use submissions::{Command, Part};
pub use target::{Limits, Target};

/// One shard of one tensor. The [given](Request::given) tensors have the first numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    pub tensor: usize,
    pub index: usize,
}

/// The plans that compute a graph, and what belongs in their slots.
#[derive(Debug)]
pub struct Compiled {
    pub parts: Vec<Part>,
    /// The order in which the parts run.
    pub commands: Vec<Command>,
    /// What the first slots hold.
    pub bound: Vec<Shard>,
    /// The sizes of the other slots, which are for temporaries.
    pub temporaries: Vec<u64>,
    /// The tensors that a run makes. Their numbers follow those of the given ones.
    pub made: Vec<Made>,
    /// Where each result of the graph lies, as a view of a tensor.
    pub results: Vec<View>,
    pub evictions: Evictions,
    /// Whether it might do with fewer temporaries, under a lower [limit](Limits::max_workspace).
    pub can_shrink: bool,
}

/// A tensor that outlives the run which makes it: a result, or the host memory of an offloaded temporary.
#[derive(Clone, Debug)]
pub struct Made {
    pub shape: heapwise_backend::Dims,
    pub sharding: Sharding,
}

/// Why a graph has no plan on a device.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it would be cut into more than {limit} pieces of at most {max_buffer}; use smaller \
         tensors or a larger `max_buffer`"
    )]
    TooManyPieces { limit: usize, max_buffer: Bytes },
    #[error(
        "{what}`{tensor}` takes {bytes}, so it is sharded into buffers of {max_buffer}, but \
         `{kernel}` needs it in one; use a smaller tensor, or a row-wise kernel with rows that fit"
    )]
    Sharded {
        what: &'static str,
        tensor: &'static str,
        kernel: &'static str,
        bytes: Bytes,
        max_buffer: Bytes,
    },
    /// A custom kernel's code needs a larger tensor.
    #[error("{0}")]
    TooFewBytes(String),
}

/// Plans a graph that has no symbolic length.
pub fn compile(
    graph: &Graph,
    request: &Request<'_>,
    target: &Target<'_>,
) -> Result<Compiled, Error> {
    let context = Context::new(request, target);
    let (mut steps, mut results) = lower::lower(graph, &context);
    prune::prune(&mut steps);
    if steps.blocks.iter().any(|block| block.len() > 1) {
        let mut sequence = Sequence::take(&mut steps);
        fuse::fuse(&mut sequence, &context);
        in_place::update_in_place(&mut sequence, &context);
        fuse::fuse_outputs(&mut sequence, &context);
        sequence.restore(&mut steps);
    }
    let Fitted { steps, mut assigned, evictions, can_shrink } = activations::fit(steps, &context)?;
    let (parts, commands) = submissions::divide(&mut assigned, &context, &steps.slots);

    let (mut made, mut numbers) = (Vec::new(), Vec::from_iter(0..steps.slots.len()));
    let slots = steps.slots.iter().enumerate();
    for (number, slot) in
        slots.filter(|(_, own)| matches!(own.life, Life::Result | Life::Offloaded))
    {
        numbers[number] = request.given.len() + made.len();
        made.push(Made {
            shape: slot.shape.clone(),
            sharding: context.sharding(&steps.slots, number),
        });
    }
    let (mut bound, temporaries) = (assigned.bound, assigned.sizes);
    bound.iter_mut().for_each(|shard| shard.tensor = numbers[shard.tensor]);
    results.iter_mut().for_each(|view| view.slot = numbers[view.slot]);
    let temporaries = temporaries[bound.len()..].to_vec();
    Ok(Compiled { parts, commands, bound, temporaries, made, results, evictions, can_shrink })
}

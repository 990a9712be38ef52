//! A recorded run: graphs of the longer chains of kernels, and plain launches between them.

use std::ops::Range;
use std::sync::Arc;

use heapwise_backend::{BackendResult, Buffer, Recording};
use parking_lot::Mutex;

use super::command::{Command, Queue};
use crate::driver::{Graph, GraphBuilder};

/// The shortest chain that is worth a graph in the middle of a run. A graph's first kernel cannot
/// overlap with the one before it, as a plain launch can.
const SHORTEST_CHAIN: usize = 8;

pub struct Replay {
    parts: Vec<Part>,
    commands: Vec<Command>,
    buffers: Vec<Buffer>,
    queue: Arc<Queue>,
}

enum Part {
    Graph(Mutex<Graph>),
    Commands(Range<usize>),
}

impl Replay {
    /// # Safety
    /// The commands must have been made for these buffers.
    pub unsafe fn new(
        queue: &Arc<Queue>,
        commands: Vec<Command>,
        buffers: &[Buffer],
    ) -> BackendResult<Self> {
        let (stream, mut parts, mut start) = (&queue.stream, Vec::new(), 0);
        let _entered = stream.context.enter()?;
        for chain in commands.chunk_by(|first, second| first.is_node() == second.is_node()) {
            let is_long = chain.len() >= SHORTEST_CHAIN.min(commands.len());
            parts.push(if queue.graphs && is_long && chain[0].is_node() {
                let mut graph = GraphBuilder::new(&stream.context)?;
                for command in chain {
                    // SAFETY: the context is current, and the caller vouches for the rest.
                    unsafe { command.add_to(&mut graph, stream, buffers) }?;
                }
                Part::Graph(Mutex::new(graph.finish()?))
            } else {
                Part::Commands(start..start + chain.len())
            });
            start += chain.len();
        }
        Ok(Self { parts, commands, buffers: buffers.to_vec(), queue: queue.clone() })
    }
}

impl Recording for Replay {
    fn replay(&self) -> BackendResult<()> {
        self.queue.submit(&self.buffers, |submission| {
            for part in &self.parts {
                match part {
                    // SAFETY: `self` holds the graph's commands, and the buffers that they are for.
                    Part::Graph(graph) => unsafe { submission.push_graph(&mut graph.lock()) }?,
                    Part::Commands(range) => {
                        for command in &self.commands[range.clone()] {
                            // SAFETY: `self` holds the buffers that the command is for.
                            unsafe { submission.push(command) }?;
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

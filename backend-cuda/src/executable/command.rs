//! A launch whose addresses are known, and how it joins a stream or a graph.

use std::collections::VecDeque;
use std::sync::Arc;

use heapwise_backend::{BackendError, BackendResult, Buffer, Custom, Workgroups};
use parking_lot::{Mutex, MutexGuard};

use crate::blas::{Blas, Product};
use crate::custom;
use crate::driver::{Event, Geometry, Graph, GraphBuilder, KernelLaunch, Module, Stream};
use crate::libraries::cu;

/// The device's streams.
pub struct Queue {
    pub stream: Arc<Stream>,
    /// Copies weights from host memory beside a plan. Every plan ends by waiting for it.
    copies: Stream,
    /// Whether a kernel may start while the one before it runs.
    pub(super) overlap: bool,
    /// Whether launches may be gathered in graphs.
    pub(super) graphs: bool,
    /// Held while a run is queued, so that those of two threads do not interleave: they share
    /// cuBLASLt's workspace.
    turn: Mutex<()>,
}

pub enum Command {
    Kernel { module: Arc<Module>, geometry: Geometry, params: Vec<u32>, overlap: bool },
    Gemm { blas: Arc<Blas>, product: Arc<Product>, operands: [u64; 4] },
    Custom(Arc<Custom>),
    Transfer { from: u64, to: u64, bytes: usize },
    Await,
    Timestamp(Arc<Event>),
}

impl Command {
    /// Whether a graph can hold it. cuBLASLt's kernels could get there only by stream capture.
    pub fn is_node(&self) -> bool {
        match self {
            Self::Kernel { .. } | Self::Timestamp(_) => true,
            Self::Custom(step) => matches!(step.grid, Workgroups::Direct(_)),
            Self::Gemm { .. } | Self::Transfer { .. } | Self::Await => false,
        }
    }

    /// # Safety
    /// The context must be current, and the command must have been made for these buffers.
    pub unsafe fn add_to(
        &self,
        graph: &mut GraphBuilder,
        stream: &Stream,
        buffers: &[Buffer],
    ) -> BackendResult<()> {
        match self {
            Self::Timestamp(mark) => graph.add_mark(mark),
            // SAFETY: the caller vouches for it, and the launch has its kernel's arguments.
            _ => unsafe { self.with_launch(stream, buffers, |launch| graph.add_kernel(launch)) },
        }
    }

    /// Gives `take` the launch of a kernel, with the arguments that it was loaded for.
    ///
    /// # Safety
    /// As for [`add_to`](Self::add_to).
    unsafe fn with_launch(
        &self,
        stream: &Stream,
        buffers: &[Buffer],
        take: impl FnOnce(KernelLaunch<'_>) -> BackendResult<()>,
    ) -> BackendResult<()> {
        let sizes = |[x, y]: [usize; 2]| [x as u32, y as u32, 1];
        match self {
            Self::Kernel { module, geometry, params, overlap } => take(KernelLaunch {
                module,
                blocks: sizes(geometry.blocks),
                threads: sizes(geometry.threads),
                arguments: &mut [params.as_ptr().cast_mut().cast()],
                overlap: *overlap,
            }),
            // SAFETY: the caller vouches for it.
            Self::Custom(step) => unsafe { custom::with_launch(step, stream, buffers, take) },
            _ => Err(BackendError::Failed("the launch is no kernel of ours".into())),
        }
    }
}

impl Queue {
    pub fn new(stream: Arc<Stream>, overlap: bool, graphs: bool) -> BackendResult<Self> {
        let copies = Stream::new(&stream.context)?;
        Ok(Self { stream, copies, overlap, graphs, turn: Mutex::new(()) })
    }

    /// Lets `fill` queue one run on these buffers.
    pub(super) fn submit(
        &self,
        buffers: &[Buffer],
        fill: impl FnOnce(&mut Submission<'_>) -> BackendResult<()>,
    ) -> BackendResult<()> {
        let (_turn, _entered) = (self.turn.lock(), self.stream.context.enter()?);
        let mut submission = Submission { queue: self, buffers, copying: VecDeque::new(), _turn };
        // A run that failed part of the way may have left a copy that nothing waits for.
        fill(&mut submission).inspect_err(|_| _ = self.copies.wait())
    }
}

/// One run on its way to the streams. The context is current meanwhile.
pub struct Submission<'a> {
    queue: &'a Queue,
    buffers: &'a [Buffer],
    /// The ends of the copies that the main stream has not yet waited for.
    copying: VecDeque<Event>,
    _turn: MutexGuard<'a, ()>,
}

impl Submission<'_> {
    /// # Safety
    /// The command must have been made for this run's buffers.
    pub unsafe fn push(&mut self, command: &Command) -> BackendResult<()> {
        let Queue { stream, copies, .. } = self.queue;
        match command {
            // SAFETY: the views lie inside their buffers, which are freed in the order of the
            // queue. The author of a custom kernel vouches for what it does with them.
            Command::Kernel { .. } | Command::Custom(_) => unsafe {
                command.with_launch(stream, self.buffers, |launch| launch.queue(stream))
            },
            // SAFETY: the schedule described the product by the same views, which lie inside their
            // buffers, which are freed in the order of the queue.
            Command::Gemm { blas, product, operands } => unsafe {
                blas.launch(stream, product, *operands)
            },
            &Command::Transfer { from, to, bytes } => {
                copies.follow(&stream.mark()?)?;
                // SAFETY: both ranges lie inside their buffers, which are freed in the order of
                // the main stream, and that waits for this copy.
                unsafe { cu::cuMemcpyAsync(to, from, bytes, copies.raw()) }?;
                copies.mark().map(|copied| self.copying.push_back(copied))
            }
            Command::Await => self.copying.pop_front().map_or(Ok(()), |end| stream.follow(&end)),
            Command::Timestamp(mark) => mark.place(stream),
        }
    }

    /// # Safety
    /// Its commands must have been made for this run's buffers, and be alive.
    pub unsafe fn push_graph(&mut self, graph: &mut Graph) -> BackendResult<()> {
        // SAFETY: buffers, modules and events, when dropped, outlive the work already queued.
        unsafe { graph.launch(&self.queue.stream) }
    }
}

//! Runs a schedule, launch by launch or as a graph.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys;
use heapwise_core::backend::{
    BackendResult, Buffer, Custom, Executable, Recording, Timing, Transfer, Workgroups,
};
use parking_lot::Mutex;

use crate::blas::{Blas, Product};
use crate::compiler::Compiler;
use crate::custom;
use crate::driver::{Check, Event, Geometry, Graph, Module, Stream};
use crate::memory::address_of;
use crate::schedule::{Address, Launch, Params, Schedule};

/// The device's streams.
pub struct Queue {
    pub stream: Arc<Stream>,
    /// Copies weights from host memory beside a plan. Every plan ends by waiting for it.
    copies: Stream,
    /// Whether a kernel may start while the one before it runs.
    overlap: bool,
    /// Whether launches may be captured in a graph.
    graphs: bool,
    /// Held while a run is queued, so that those of two threads do not interleave: they share
    /// cuBLASLt's workspace.
    turn: Mutex<()>,
}

impl Queue {
    pub fn new(stream: Arc<Stream>, overlap: bool, graphs: bool) -> BackendResult<Self> {
        let copies = Stream::new(&stream.context)?;
        Ok(Self { stream, copies, overlap, graphs, turn: Mutex::new(()) })
    }
}

/// A [`Launch`] with its code loaded.
enum Ready {
    Kernel { module: Arc<Module>, geometry: Geometry, params: Params },
    Gemm { blas: Arc<Blas>, product: Arc<Product>, operands: [Address; 4] },
    Custom(Box<Custom>),
    Transfer(Transfer),
    Await,
}

impl Ready {
    /// Whether the host must read a result to launch it, which no graph can hold.
    fn is_indirect(&self) -> bool {
        matches!(self, Self::Custom(step) if matches!(step.grid, Workgroups::Indirect(_)))
    }
}

/// The launches of a plan.
#[derive(Clone)]
pub struct Launches {
    queue: Arc<Queue>,
    launches: Arc<[Ready]>,
    /// The step and the name of each.
    labels: Arc<[(usize, &'static str)]>,
    scratch: Vec<u64>,
}

impl Launches {
    pub fn new(
        schedule: Schedule,
        queue: &Arc<Queue>,
        compiler: &Compiler,
        blas: impl Fn() -> BackendResult<Arc<Blas>>,
    ) -> BackendResult<Self> {
        let _loaded = compiler.preload(schedule.variants())?;
        let load = |launch| match launch {
            Launch::Kernel { variant, geometry, params } => {
                Ok(Ready::Kernel { module: compiler.module(&variant)?, geometry, params })
            }
            Launch::Gemm { gemm, operands } => {
                let blas = blas()?;
                Ok(Ready::Gemm { product: blas.product(&gemm)?, blas, operands })
            }
            Launch::Transfer(transfer) => Ok(Ready::Transfer(transfer)),
            Launch::Custom(step) => Ok(Ready::Custom(step)),
            Launch::Await => Ok(Ready::Await),
        };
        let labels =
            schedule.steps.into_iter().zip(schedule.launches.iter().map(Launch::name)).collect();
        let launches = schedule.launches.into_iter().map(load).collect::<BackendResult<_>>()?;
        Ok(Self { queue: queue.clone(), launches, labels, scratch: schedule.scratch })
    }

    /// Calls `then` after each launch.
    fn launch(
        &self,
        part: Range<usize>,
        [stream, copies]: [&Stream; 2],
        buffers: &[Buffer],
        mut then: impl FnMut() -> BackendResult<()>,
    ) -> BackendResult<()> {
        let _entered = stream.context.enter()?;
        let (mut words, mut copying) = (Vec::new(), VecDeque::new());
        // Our first kernel never overlaps: what this plan only reads, earlier work may be writing.
        let mut overlap = false;
        for launch in &self.launches[part] {
            match launch {
                Ready::Kernel { module, geometry, params } => {
                    params.resolve(buffers, &mut words)?;
                    // SAFETY: the schedule made the parameters for this kernel, from views that
                    // lie inside their buffers, which are freed in the order of the queue.
                    unsafe { module.launch(stream, *geometry, &words, overlap) }?;
                    overlap = self.queue.overlap;
                }
                Ready::Gemm { blas, product, operands } => {
                    let [a, b, addend, out] = operands.map(|operand| operand.resolve(buffers));
                    // SAFETY: the schedule described the product by the same views, which lie
                    // inside their buffers, which are freed in the order of the queue.
                    unsafe { blas.launch(stream, product, [a?, b?, addend?, out?]) }?;
                }
                Ready::Custom(step) => {
                    // SAFETY: the views lie inside their buffers, which are freed in the order of
                    // the queue.
                    unsafe { custom::launch(step, stream, buffers) }?;
                    overlap = false;
                }
                Ready::Transfer(transfer) => {
                    let from = address_of(&buffers[transfer.source])? + transfer.offset;
                    let to = address_of(&buffers[transfer.target])?;
                    copies.follow(&stream.mark()?)?;
                    // SAFETY: both ranges lie inside their buffers, which are freed in the order
                    // of the main stream, and that waits for this copy.
                    unsafe { sys::cuMemcpyAsync(to, from, transfer.bytes as usize, copies.raw()) }
                        .check("cuMemcpyAsync")?;
                    copying.push_back(copies.mark()?);
                    overlap = false;
                }
                Ready::Await => {
                    copying.pop_front().map_or(Ok(()), |copied| stream.follow(&copied))?;
                    overlap = false;
                }
            }
            then()?;
        }
        Ok(())
    }

    /// Queues some launches one by one. The caller holds the turn.
    fn launch_now(&self, part: Range<usize>, buffers: &[Buffer]) -> BackendResult<()> {
        let Queue { stream, copies, .. } = &*self.queue;
        // A run that failed part of the way may have left a copy that nothing waits for.
        self.launch(part, [stream, copies], buffers, || Ok(())).inspect_err(|_| _ = copies.wait())
    }

    fn can_capture(&self, part: Range<usize>) -> bool {
        self.queue.graphs && !self.launches[part].iter().any(Ready::is_indirect)
    }

    /// Cuts the launches around the indirect ones, but never between a copy and its wait.
    fn parts(&self) -> Vec<Range<usize>> {
        let (mut starts, mut copying) = (vec![0], 0);
        for (at, pair) in self.launches.windows(2).enumerate() {
            copying += usize::from(matches!(pair[0], Ready::Transfer(_)));
            copying -= usize::from(matches!(pair[0], Ready::Await));
            starts.extend((copying == 0 && pair.iter().any(Ready::is_indirect)).then_some(at + 1));
        }
        starts.push(self.launches.len());
        starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }
}

impl Executable for Launches {
    fn scratch(&self) -> &[u64] {
        &self.scratch
    }

    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        let _turn = self.queue.turn.lock();
        self.launch_now(0..self.launches.len(), buffers)
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let context = &self.queue.stream.context;
        // A stream that joins a capture is of no use to other threads until that ends.
        let copies = Stream::new(context)?;
        let record = |part: Range<usize>| {
            if !self.can_capture(part.clone()) {
                return Ok(Part::Launches(part));
            }
            let launch =
                |stream: &Stream| self.launch(part.clone(), [stream, &copies], buffers, || Ok(()));
            let graph = Graph::capture(context, launch)?;
            Ok(graph.map_or(Part::Launches(part), |graph| Part::Graph(Mutex::new(graph))))
        };
        let parts = self.parts().into_iter().map(record).collect::<BackendResult<_>>()?;
        Ok(Box::new(Replay { parts, launches: self.clone(), buffers: buffers.to_vec() }))
    }

    fn time(&self, buffers: &[Buffer]) -> BackendResult<Vec<Timing>> {
        let (main, mut marks) = (&self.queue.stream, Vec::new());
        let copies = Stream::new(&main.context)?;
        // In a graph, no kernel waits for the host to launch it.
        let in_graph = self.can_capture(0..self.launches.len());
        let queue = Arc::new(Queue::new(main.clone(), false, in_graph)?);
        let in_turn = Self { queue, ..self.clone() };
        let mut launch = |stream: &Stream, is_captured| {
            marks.clear();
            let mut mark = || Event::timestamp(stream, is_captured).map(|mark| marks.push(mark));
            mark()?;
            in_turn.launch(0..self.launches.len(), [stream, &copies], buffers, mark)
        };
        let _turn = self.queue.turn.lock();
        let graph = in_graph.then(|| Graph::capture(&main.context, |stream| launch(stream, true)));
        match graph.transpose()?.flatten() {
            // SAFETY: the caller holds the buffers, and `self` the modules, until the wait below.
            Some(mut graph) => unsafe { graph.launch(main) }?,
            None => launch(main, false).inspect_err(|_| _ = copies.wait())?,
        }
        main.wait()?;
        let timing = |(&(step, kernel), pair): (_, &[Event])| {
            Ok(Timing { step, kernel, span: pair[0].since(&marks[0])?..pair[1].since(&marks[0])? })
        };
        self.labels.iter().zip(marks.windows(2)).map(timing).collect()
    }
}

/// A recorded run, and what it refers to. It is one graph, unless some part cannot be captured.
struct Replay {
    parts: Vec<Part>,
    launches: Launches,
    buffers: Vec<Buffer>,
}

enum Part {
    Graph(Mutex<Graph>),
    Launches(Range<usize>),
}

impl Recording for Replay {
    fn replay(&self) -> BackendResult<()> {
        let queue = &self.launches.queue;
        let _turn = queue.turn.lock();
        self.parts.iter().try_for_each(|part| match part {
            // SAFETY: `self` holds the graph's buffers and modules, which when dropped outlive the
            // work that is already queued.
            Part::Graph(graph) => unsafe { graph.lock().launch(&queue.stream) },
            Part::Launches(part) => self.launches.launch_now(part.clone(), &self.buffers),
        })
    }
}

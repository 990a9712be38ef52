//! Runs a schedule, launch by launch or as graphs.

mod command;
mod replay;

use std::sync::Arc;

use heapwise_backend::{
    BackendResult, Buffer, Constant, Custom, Executable, Recording, Timing, Transfer,
};

use self::command::Command;
pub use self::command::Queue;
use self::replay::Replay;
use crate::blas::{Blas, Product};
use crate::compiler::Compiler;
use crate::driver::{Event, Geometry, Module};
use crate::memory::address_of;
use crate::schedule::{Address, Launch, Params, Schedule};

/// A [`Launch`] with its code loaded.
enum Ready {
    Kernel { module: Arc<Module>, geometry: Geometry, params: Params, overlap: bool },
    Gemm { blas: Arc<Blas>, product: Arc<Product>, operands: [Address; 4] },
    Custom(Arc<Custom>),
    Transfer(Transfer),
    Await,
}

impl Ready {
    /// The context must be current.
    fn bind(
        &self,
        buffers: &[Buffer],
        arguments: &[Constant],
        may_overlap: bool,
    ) -> BackendResult<Command> {
        Ok(match self {
            Self::Kernel { module, geometry, params, overlap } => Command::Kernel {
                module: module.clone(),
                geometry: *geometry,
                params: params.resolve(buffers, arguments)?,
                overlap: *overlap && may_overlap,
            },
            Self::Gemm { blas, product, operands } => {
                let [a, b, addend, out] = operands.map(|operand| operand.resolve(buffers));
                let operands = [a?, b?, addend?, out?];
                Command::Gemm { blas: blas.clone(), product: product.clone(), operands }
            }
            Self::Custom(step) if step.takes_arguments => {
                let constants = step.push_constants(arguments);
                Command::Custom(Arc::new(Custom { constants, ..Custom::clone(step) }))
            }
            Self::Custom(step) => Command::Custom(step.clone()),
            Self::Transfer(transfer) => Command::Transfer {
                from: address_of(&buffers[transfer.source])? + transfer.offset,
                to: address_of(&buffers[transfer.target])?,
                bytes: transfer.bytes as usize,
            },
            Self::Await => Command::Await,
        })
    }
}

/// The launches of a plan.
pub struct Launches {
    queue: Arc<Queue>,
    launches: Vec<Ready>,
    /// The step and the name of each.
    labels: Vec<(usize, &'static str)>,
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
        // Our first kernel never overlaps: what this plan only reads, earlier work may be writing.
        let mut next_overlaps = false;
        let load = |launch| {
            let overlap = next_overlaps;
            next_overlaps = match launch {
                Launch::Kernel { .. } => true,
                Launch::Gemm { .. } => overlap,
                Launch::Custom(_) | Launch::Transfer(_) | Launch::Await => false,
            };
            Ok(match launch {
                Launch::Kernel { variant, geometry, params } => {
                    Ready::Kernel { module: compiler.module(&variant)?, geometry, params, overlap }
                }
                Launch::Gemm { gemm, operands } => {
                    let blas = blas()?;
                    Ready::Gemm { product: blas.product(&gemm)?, blas, operands }
                }
                Launch::Transfer(transfer) => Ready::Transfer(transfer),
                Launch::Custom(step) => Ready::Custom(step),
                Launch::Await => Ready::Await,
            })
        };
        let labels =
            schedule.steps.into_iter().zip(schedule.launches.iter().map(Launch::name)).collect();
        let launches = schedule.launches.into_iter().map(load).collect::<BackendResult<_>>()?;
        Ok(Self { queue: queue.clone(), launches, labels, scratch: schedule.scratch })
    }
}

impl Executable for Launches {
    fn scratch(&self) -> &[u64] {
        &self.scratch
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        self.queue.submit(buffers, |submission| {
            self.launches.iter().try_for_each(|launch| {
                let command = launch.bind(buffers, arguments, self.queue.overlap)?;
                // SAFETY: it was just made for these buffers.
                unsafe { submission.push(&command) }
            })
        })
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let _entered = self.queue.stream.context.enter()?;
        let commands =
            self.launches.iter().map(|launch| launch.bind(buffers, &[], self.queue.overlap));
        let commands = commands.collect::<BackendResult<_>>()?;
        // SAFETY: they were just made for these buffers.
        Ok(Box::new(unsafe { Replay::new(&self.queue, commands, buffers) }?))
    }

    fn time(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        let stream = &self.queue.stream;
        let _entered = stream.context.enter()?;
        let marks =
            (0..=self.launches.len()).map(|_| Event::timestamp(&stream.context).map(Arc::new));
        let marks = marks.collect::<BackendResult<Vec<_>>>()?;
        let mut commands = vec![Command::Timestamp(marks[0].clone())];
        for (launch, end) in self.launches.iter().zip(&marks[1..]) {
            commands
                .extend([launch.bind(buffers, arguments, false)?, Command::Timestamp(end.clone())]);
        }
        // In a graph, no kernel waits for the host to launch it.
        // SAFETY: the commands were just made for these buffers.
        let replay = unsafe { Replay::new(&self.queue, commands, buffers) }?;
        replay.replay()?;
        stream.wait()?;
        let timing = |(&(step, kernel), pair): (_, &[Arc<Event>])| {
            Ok(Timing { step, kernel, span: pair[0].since(&marks[0])?..pair[1].since(&marks[0])? })
        };
        self.labels.iter().zip(marks.windows(2)).map(timing).collect()
    }
}

//! Hands the plans of a graph to the backend, one submission after another.

use std::fmt;

use heapwise_backend::{Backend, Buffer, Constant, Executable, Recording, Step, Transfer, View};
use heapwise_compiler::{BUFFER_ALIGNMENT, Command, Compiled, Limits, Request, Target};
use heapwise_graph::Graph;

use crate::autotune::Trials;
use crate::error::Fault;
use crate::memory::transfer::{self, HostBytes};
use crate::{Device, DeviceKind, KernelSet, Residency};

/// A graph that the backend is ready to run.
pub(super) struct Prepared {
    pub compiled: Compiled,
    /// One for each part.
    executables: Vec<Box<dyn Executable>>,
    /// The sizes of the buffers that follow the bound ones: temporaries, then the kernels' scratch.
    pub workspace: Vec<u64>,
    /// The multiplications that wait for a trial.
    pub untuned: u64,
}

/// What one run is given.
pub(super) struct Run<'a> {
    pub device: &'a Device,
    pub buffers: &'a [Buffer],
    pub arguments: &'a [Constant],
    pub recordings: Option<&'a [Box<dyn Recording>]>,
}

pub(super) fn compile(
    device: &Device,
    graph: &Graph,
    request: &Request<'_>,
    limits: Limits,
) -> Result<Compiled, Fault> {
    let supports = |step: &Step| device.0.backend.supports(step);
    let target = Target {
        limits,
        pace: device.0.pace,
        is_cpu: device.info().kind == DeviceKind::Cpu,
        can_wait: !cfg!(target_family = "wasm"),
        can_offload: !cfg!(target_family = "wasm") && device.0.overflow.is_allowed(),
        supports: if device.0.kernels == KernelSet::Primitive { None } else { Some(&supports) },
    };
    // Before the compiler spends any time on what could never be held.
    for &result in &graph.results {
        let (ty, node) = (graph.type_of(result), graph.producer(result));
        if graph.parameters.is_empty()
            || node.is_some_and(|node| node.inputs.iter().all(|&input| graph.type_of(input) != ty))
        {
            device.sharding(limits, request.residency, ty.dtype, &ty.lengths())?;
        }
    }
    let compiled = heapwise_compiler::compile(graph, request, &target)?;
    compiled.made.iter().try_for_each(|made| device.check_sharding(limits, made.sharding))?;
    let resident = compiled
        .made
        .iter()
        .map(|made| made.sharding)
        .filter(|own| own.residency == Residency::Device);
    let bytes =
        resident.map(|sharding| sharding.bytes()).chain(compiled.temporaries.iter().copied());
    device.pool(Residency::Device).check_fits(bytes.sum())?;
    Ok(compiled)
}

impl Prepared {
    pub fn new(
        device: &Device,
        graph: &Graph,
        request: &Request<'_>,
        limits: Limits,
        trials: Trials,
    ) -> Result<Self, Fault> {
        let mut compiled = compile(device, graph, request, limits)?;
        // The parts take turns with the scratch.
        let (mut executables, mut scratch) = (Vec::new(), Vec::<u64>::new());
        let mut untuned = 0;
        for part in &mut compiled.parts {
            untuned += device.0.autotuner.choose(device, &mut part.plan, trials)?;
            let executable = device.with_free_memory(|| device.0.backend.prepare(&part.plan))?;
            scratch.resize(scratch.len().max(executable.scratch().len()), 1);
            scratch
                .iter_mut()
                .zip(executable.scratch())
                .for_each(|(all, &own)| *all = own.max(*all));
            executables.push(executable);
        }
        device.count(|counters| counters.plans_prepared += u64::from(!executables.is_empty()));
        let scratch = scratch.into_iter().map(|bytes| bytes.next_multiple_of(BUFFER_ALIGNMENT));
        let workspace = compiled.temporaries.iter().copied().chain(scratch).collect();
        Ok(Self { compiled, executables, workspace, untuned })
    }

    /// The size of its workspace, if another plan could do with less.
    pub fn shrinkable_bytes(&self) -> Option<u64> {
        self.compiled.can_shrink.then(|| self.workspace.iter().sum())
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.compiled.parts.iter().flat_map(|part| &part.plan.steps)
    }

    /// Lends `use_them` the buffers of one part, out of those of the whole.
    fn with_buffers<T>(
        &self,
        part: usize,
        all: &[Buffer],
        use_them: impl FnOnce(&[Buffer]) -> T,
    ) -> T {
        if let [Command::Run(_)] = self.compiled.commands[..] {
            return use_them(all);
        }
        let scratch = &all[self.compiled.bound.len() + self.compiled.temporaries.len()..];
        let own = self.compiled.parts[part].slots.iter().map(|&slot| &all[slot]);
        use_them(&Vec::from_iter(
            own.chain(&scratch[..self.executables[part].scratch().len()]).cloned(),
        ))
    }

    pub fn record(
        &self,
        device: &Device,
        buffers: &[Buffer],
    ) -> Result<Vec<Box<dyn Recording>>, Fault> {
        let record = |part: usize| {
            self.with_buffers(part, buffers, |own| self.executables[part].record(own))
        };
        (0..self.executables.len()).map(|part| device.with_free_memory(|| record(part))).collect()
    }

    pub fn run(&self, run: &Run<'_>) -> Result<(), Fault> {
        self.follow(&self.compiled.commands, run)
    }

    fn follow(&self, commands: &[Command], run: &Run<'_>) -> Result<(), Fault> {
        let Run { device, buffers, .. } = *run;
        let range = |copy: &Transfer| copy.offset as usize..(copy.offset + copy.bytes) as usize;
        commands.iter().try_for_each(|command| match command {
            Command::Run(part) => self.submit(*part, run),
            Command::Upload(copy) => {
                let HostBytes(host) = buffers[copy.source].native()?;
                transfer::write(device, &buffers[copy.target], 0, &host.lock()[range(copy)])
            }
            Command::Download(copy) => {
                let HostBytes(host) = buffers[copy.target].native()?;
                transfer::read_now(device, &buffers[copy.source], &mut host.lock()[range(copy)])
            }
            Command::Repeat(count, body) => (0..*count).try_for_each(|_| self.follow(body, run)),
            Command::Branch(slot, arms) => {
                let mut condition = [0; 4];
                transfer::read_now(device, &buffers[*slot], &mut condition)?;
                self.follow(&arms[usize::from(condition == [0; 4])], run)
            }
        })
    }

    fn submit(
        &self,
        index: usize,
        &Run { device, buffers, arguments, recordings }: &Run<'_>,
    ) -> Result<(), Fault> {
        let (part, executable) = (&self.compiled.parts[index], &self.executables[index]);
        if let Some(checkpoint) = &device.0.checkpoint {
            checkpoint.admit(device.0.pace.flops_of(&part.plan), part.may_stop_before)?;
        }
        if device.is_profiling() {
            device.add_to_profile(
                &part.plan,
                self.with_buffers(index, buffers, |own| executable.time(own, arguments))?,
            );
        } else if let Some(recordings) = recordings {
            recordings[index].replay()?;
        } else {
            self.with_buffers(index, buffers, |own| executable.run(own, arguments))?;
        }
        device.count(|counters| counters.kernels += part.plan.steps.len() as u64);
        Ok(())
    }

    /// Writes each step on a new line.
    pub fn print(
        &self,
        f: &mut fmt::Formatter<'_>,
        commands: &[Command],
        indent: usize,
    ) -> fmt::Result {
        let start = format!("\n{:indent$}", "");
        commands.iter().try_for_each(|command| match command {
            Command::Run(part) => {
                let part = &self.compiled.parts[*part];
                let describe = |view: &&View| {
                    format!("%{} {}{:?}", part.slots[view.slot], view.dtype, view.shape)
                };
                let list = |views: &[&View]| Vec::from_iter(views.iter().map(describe)).join(", ");
                part.plan.steps.iter().try_for_each(|step| {
                    write!(
                        f,
                        "{start}{} = {}({})",
                        list(&step.outputs()),
                        step.name(),
                        list(&step.inputs())
                    )
                })
            }
            Command::Upload(copy) => {
                write!(f, "{start}%{} = upload(%{})", copy.target, copy.source)
            }
            Command::Download(copy) => {
                write!(f, "{start}%{} = download(%{})", copy.target, copy.source)
            }
            Command::Repeat(count, body) => {
                write!(f, "{start}repeat {count}").and_then(|()| self.print(f, body, indent + 4))
            }
            Command::Branch(slot, [yes, no]) => {
                write!(f, "{start}if %{slot}").and_then(|()| self.print(f, yes, indent + 4))?;
                write!(f, "{start}else").and_then(|()| self.print(f, no, indent + 4))
            }
        })
    }
}

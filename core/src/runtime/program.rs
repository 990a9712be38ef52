//! A compiled function.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::prepared::Prepared;
use super::{Call, Site};
use crate::backend::{Buffer, Dims, Recording, View};
use crate::error::Fault;
use crate::graph::{Graph, maps};
use crate::memory::{Lease, Sharding, Storage};
use crate::passes::Shard;
use crate::tensor::Data;
use crate::{Bytes, Device, Result, Tensor};

/// How many sets of buffers a program remembers.
const BINDINGS: usize = 4;

/// A function that [`compile`](crate::compile) has planned for fixed shapes. It holds its captured
/// tensors, its temporaries, and the memory of the last few tensors that it ran on.
///
/// `Display` prints its steps.
pub struct Program {
    /// The most recently used comes first.
    bindings: Vec<Binding>,
    prepared: Prepared,
    /// The inputs, then the state.
    ports: Vec<Port>,
    input_count: usize,
    /// Where each value that is not a temporary gets its memory.
    sources: Vec<Option<Source>>,
    /// What the function returned, and then its doubt if it has one.
    outputs: Vec<Tensor>,
    returned: usize,
    workspace: Vec<Lease>,
    /// The device's count of them when the workspace was made.
    recoveries: u64,
    device: Device,
}

#[derive(Clone)]
pub(super) enum Source {
    Input(usize),
    State(usize),
    Output(usize),
    Constant(Arc<Storage>),
}

/// A set of buffers that a program has run on.
struct Binding {
    buffers: Vec<Buffer>,
    recording: Option<Box<dyn Recording>>,
}

/// The form in which a plan expects an argument: dense, and in certain shards.
pub(super) struct Port {
    shape: Dims,
    pub sharding: Sharding,
}

impl Port {
    pub fn like(site: &Site<'_>, example: &Tensor) -> Result<Self> {
        site.require_here(example)?;
        let own = example.data.stored(site)?.sharding;
        let sharding = match example.layout.is_whole(own.len) {
            true => Ok(own),
            false => site.device.sharding(
                own.residency,
                own.dtype,
                example.shape(),
                site.device.max_buffer(),
            ),
        };
        Ok(Self { shape: example.shape().into(), sharding: sharding.map_err(|f| site.failed(f))? })
    }

    pub fn tensor(&self, device: &Device, data: Data) -> Tensor {
        Tensor::dense(device, &self.shape, data)
    }

    pub fn check(&self, site: &Site<'_>, role: &str, index: usize, tensor: &Tensor) -> Result<()> {
        site.require_here(tensor)?;
        let (dtype, shape) = (self.sharding.dtype, &self.shape[..]);
        site.require(
            tensor.dtype() == dtype && tensor.shape() == shape,
            format_args!(
                "{role} {index} is {}{:?}, but the program is compiled for {dtype}{shape:?}",
                tensor.dtype(),
                tensor.shape()
            ),
        )
    }

    fn takes(&self, tensor: &Tensor) -> bool {
        tensor.data.sharding() == self.sharding && tensor.layout.is_whole(self.sharding.len)
    }

    fn allocate(&self, device: &Device) -> Result<Tensor, Fault> {
        Ok(self.tensor(device, Data::Stored(Storage::new(device, self.sharding)?)))
    }

    /// Copies a tensor into this form.
    fn adapt(&self, site: &Site<'_>, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.allocate(site.device).map_err(|fault| site.failed(fault))?;
        let mut call = Call::from(*site);
        let (from, to) = (call.input(tensor), call.input(&copy));
        call.graph.push(maps::convert(&from, &to));
        call.finish_one(to)
    }
}

impl Program {
    pub(super) fn new(
        site: &Site<'_>,
        graph: &Graph,
        ports: Vec<Port>,
        sources: Vec<Option<Source>>,
        (outputs, returned): (&[View], usize),
        (inputs, state): (&[Tensor], &[Tensor]),
    ) -> Result<Self> {
        let (device, recoveries) = (site.device, site.device.0.recovery.count());
        let attempt = |max_buffer| {
            let prepared = Prepared::new(device, graph, max_buffer)?;
            let allocate = |view: &View| {
                let sharding = graph.values[view.slot].sharding(max_buffer);
                Port { shape: view.shape.clone(), sharding }.allocate(device)
            };
            let outputs = outputs.iter().map(allocate).collect::<Result<_, _>>()?;
            Ok((prepared.lease_workspace(device)?, outputs, prepared))
        };
        let (workspace, outputs, prepared) =
            device.retry_smaller(attempt).map_err(|fault| site.failed(fault))?;
        let mut program = Self {
            bindings: Vec::with_capacity(BINDINGS),
            prepared,
            ports,
            input_count: inputs.len(),
            sources,
            outputs,
            returned,
            workspace,
            recoveries,
            device: device.clone(),
        };
        // One tensor may be the example of several arguments, and then no run is on these buffers.
        let examples: Vec<&Tensor> = inputs.iter().chain(state).collect();
        let uses = |one: &Tensor| examples.iter().filter(|other| other.data.is(&one.data)).count();
        let is_constant = |one: &Tensor| {
            program.sources.iter().flatten().any(|source| match (source, &one.data) {
                (Source::Constant(constant), Data::Stored(own)) => Arc::ptr_eq(constant, own),
                _ => false,
            })
        };
        if program.ports.iter().zip(&examples).all(|(port, example)| port.takes(example))
            && state.iter().all(|example| uses(example) == 1 && !is_constant(example))
        {
            let buffers = program.buffers(inputs, state);
            let recording =
                program.prepared.record(device, &buffers).map_err(|f| site.failed(f))?;
            program.bindings.push(Binding { buffers, recording });
        }
        Ok(program)
    }

    /// Queues the function on these tensors, updates `state`, and gives what the function returned.
    ///
    /// It replays a recording, with no allocation, on the tensors that were given to `compile` and
    /// on any that it has run on twice. Keeping a clone of the state or of an output costs a copy
    /// or new memory on the next run, since the clone keeps its value.
    pub fn run(&mut self, inputs: &[Tensor], state: &mut [Tensor]) -> Result<&[Tensor]> {
        let device = self.device.clone();
        let site = Site::on("run", &device);
        let (input_ports, state_ports) = self.ports.split_at(self.input_count);
        for (role, ports, tensors) in
            [("input", input_ports, inputs), ("state", state_ports, state)]
        {
            let (wanted, given) = (ports.len(), tensors.len());
            site.require(
                wanted == given,
                format_args!("the program takes {wanted} {role} tensors, not {given}"),
            )?;
            for (index, (port, tensor)) in ports.iter().zip(tensors).enumerate() {
                port.check(&site, role, index, tensor)?;
                tensor.data.stored(&site)?;
            }
        }

        let mut adapted = Vec::new();
        if !input_ports.iter().zip(inputs).all(|(port, input)| port.takes(input)) {
            for (port, input) in input_ports.iter().zip(inputs) {
                adapted.push(if port.takes(input) {
                    input.clone()
                } else {
                    port.adapt(&site, input)?
                });
            }
        }
        let inputs = if adapted.is_empty() { inputs } else { &adapted };
        for (port, tensor) in state_ports.iter().zip(&mut *state) {
            if !port.takes(tensor) || !tensor.data.is_exclusive() {
                *tensor = port.adapt(&site, tensor)?;
            }
        }
        self.launch(inputs, state).map_err(|fault| site.failed(fault))?;
        self.pass_on_doubts(&site, inputs, state)?;
        Ok(&self.outputs[..self.returned])
    }

    /// Gives every result the doubts of the arguments and of the run itself.
    fn pass_on_doubts(
        &mut self,
        site: &Site<'_>,
        inputs: &[Tensor],
        state: &mut [Tensor],
    ) -> Result<()> {
        let (outputs, own) = self.outputs.split_at_mut(self.returned);
        let own = own.first().map(|doubt| {
            doubt.data.storage().inspect(|storage| storage.is_cleared.store(false, Relaxed));
            Tensor { doubt: Some(doubt.data.clone()), ..doubt.clone() }
        });
        let mut doubt = own.as_ref().and_then(|own| own.doubt.clone());
        if inputs.iter().chain(&*state).any(|tensor| tensor.open_doubt().is_some()) {
            let mut call = Call::from(*site);
            let doubted =
                inputs.iter().chain(&*state).chain(&own).filter(|t| t.open_doubt().is_some());
            let first = doubted
                .map(|tensor| call.input(tensor))
                .fold(None, |first, view| first.or(Some(view)));
            doubt = first
                .map(|view| call.finish_one(view))
                .transpose()?
                .and_then(|joined| joined.doubt);
        }
        outputs.iter_mut().chain(state).for_each(|tensor| tensor.doubt.clone_from(&doubt));
        Ok(())
    }

    /// Replaces what went with a lost device.
    fn renew(&mut self) -> Result<(), Fault> {
        let recoveries = self.device.0.recovery.count();
        if recoveries != self.recoveries {
            self.bindings.clear();
            self.workspace.clear();
            self.workspace = self.prepared.lease_workspace(&self.device)?;
            for output in &mut self.outputs {
                output.data = Data::Stored(Storage::new(&self.device, output.data.sharding())?);
            }
            self.recoveries = recoveries;
        }
        Ok(())
    }

    fn launch(&mut self, inputs: &[Tensor], state: &[Tensor]) -> Result<(), Fault> {
        self.renew()?;
        // The last run's doubt would count as a clone of its own memory.
        self.outputs.iter_mut().for_each(|output| output.doubt = None);
        for output in self.outputs.iter_mut().filter(|output| !output.data.is_exclusive()) {
            output.data = Data::Stored(Storage::new(&self.device, output.data.sharding())?);
        }
        let matches = |binding: &Binding| {
            let mut pairs = self.prepared.bound.iter().zip(&binding.buffers);
            pairs.all(|(shard, buffer)| self.buffer(shard, inputs, state) == Some(buffer))
        };
        match self.bindings.iter().position(matches) {
            Some(found) => {
                self.bindings[..=found].rotate_right(1);
                let binding = &mut self.bindings[0];
                if binding.recording.is_none() {
                    binding.recording = self.prepared.record(&self.device, &binding.buffers)?;
                }
            }
            // Recording costs more than one run, so it waits until the buffers come again.
            None => {
                let buffers = self.buffers(inputs, state);
                self.bindings.truncate(BINDINGS - 1);
                self.bindings.insert(0, Binding { buffers, recording: None });
            }
        }
        let Binding { buffers, recording } = &self.bindings[0];
        self.prepared.run(&self.device, buffers, recording.as_deref())
    }

    fn buffer<'a>(
        &'a self,
        shard: &Shard,
        inputs: &'a [Tensor],
        state: &'a [Tensor],
    ) -> Option<&'a Buffer> {
        let storage = match self.sources[shard.value].as_ref()? {
            Source::Input(index) => inputs[*index].data.storage()?,
            Source::State(index) => state[*index].data.storage()?,
            Source::Output(index) => self.outputs[*index].data.storage()?,
            Source::Constant(storage) => storage,
        };
        Some(storage.buffer(shard.index))
    }

    fn buffers(&self, inputs: &[Tensor], state: &[Tensor]) -> Vec<Buffer> {
        let bound =
            self.prepared.bound.iter().filter_map(|shard| self.buffer(shard, inputs, state));
        bound.chain(self.workspace.iter().map(|lease| &lease.buffer)).cloned().collect()
    }

    /// The name of each step, in order, such as `linear` or `rope`.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.prepared.plan.steps.iter().map(|step| step.name())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = &self.prepared.plan.steps;
        let workspace = Bytes(self.workspace.iter().map(|lease| lease.buffer.bytes()).sum());
        write!(f, "{} steps on {}, with {workspace} of temporaries", steps.len(), self.device)?;
        let list = |views: &[&View]| {
            let describe = |view: &&View| format!("%{} {}{:?}", view.slot, view.dtype, view.shape);
            views.iter().map(describe).collect::<Vec<_>>().join(", ")
        };
        steps.iter().try_for_each(|step| {
            write!(f, "\n{} = {}({})", list(&step.outputs()), step.name(), list(&step.inputs()))
        })
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} steps on {})", self.prepared.plan.steps.len(), self.device)
    }
}

//! A compiled function.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use heapwise_backend::{Buffer, View};

use super::Site;
use super::port::Port;
use super::prepared::Prepared;
use crate::error::Fault;
use crate::graph::Graph;
use crate::memory::{Binding, Lease, ReplayCache, Storage};
use crate::passes::Shard;
use crate::tensor::{Data, doubt};
use crate::{Bytes, Device, Error, Result, Tensor};

/// A tensor up to this size is copied in about the time that its kernel takes to launch.
const SMALL_BYTES: u64 = 1 << 20;

/// A replay saves the launch of each step, and so pays for a small copy for so many of them.
const STEPS_PER_COPY: usize = 8;

/// A function that [`compile`](crate::compile) has planned for fixed shapes. It holds its captured
/// tensors and its workspace: its temporaries, and the results that [`run`](Self::run) lends.
///
/// `Display` prints its steps.
pub struct Program {
    cache: Arc<ReplayCache>,
    prepared: Prepared,
    ports: Ports,
    /// Where each value that is not a temporary gets its memory.
    sources: Vec<Option<Source>>,
    /// The memory of what the function returned, and then of its doubt if it has one.
    outputs: Vec<Option<Data>>,
    returned: usize,
    /// The results of the latest run.
    results: Vec<Tensor>,
    /// One for each input.
    feeds: Vec<Feed>,
    /// The device's count of them when its memory was made.
    recoveries: u64,
    device: Device,
}

#[derive(Default)]
pub(super) struct Ports {
    pub inputs: Vec<Port>,
    pub state: Vec<Port>,
    outputs: Vec<Port>,
    /// For each result and then each state, whether it comes from an op that checks indices.
    pub is_doubted: Vec<bool>,
}

#[derive(Clone)]
pub(super) enum Source {
    Input(usize),
    State(usize),
    Output(usize),
    Constant(Arc<Storage>),
}

/// How [`Program::call`] gets an input to the plan.
#[derive(Clone, Default)]
enum Feed {
    #[default]
    Unknown,
    /// Where it lies, which was the buffer with this id.
    InPlace(usize),
    /// Through the program's own memory, since it is small and its buffer changes.
    Copied(Data),
}

impl Program {
    /// With `examples` of its inputs and state, it records a run on them, and never gives up its
    /// workspace.
    pub(super) fn new(
        site: &Site<'_>,
        graph: &Graph,
        mut ports: Ports,
        sources: Vec<Option<Source>>,
        (outputs, returned): (&[View], usize),
        examples: Option<(&[Tensor], &[Tensor])>,
    ) -> Result<Self> {
        let (device, recoveries) = (site.device, site.device.0.recovery.count());
        let attempt = |max_buffer| {
            let prepared = Prepared::new(device, graph, max_buffer)?;
            let port = |view: &View| Port {
                shape: view.shape.clone(),
                sharding: graph.values[view.slot].sharding(max_buffer),
            };
            let ports = Vec::from_iter(outputs.iter().map(port));
            let allocate = |port: &Port| port.allocate(device).map(Some);
            let memory = ports.iter().map(allocate).collect::<Result<_, _>>()?;
            Ok((prepared.lease_workspace(device)?, memory, ports, prepared))
        };
        let (workspace, outputs, output_ports, prepared) =
            device.retry_smaller(attempt).map_err(|fault| site.failed(fault))?;
        ports.outputs = output_ports;
        let program = Self {
            cache: device.0.replay_caches.add(workspace, examples.is_none()),
            prepared,
            sources,
            outputs,
            returned,
            results: Vec::with_capacity(returned),
            feeds: vec![Feed::Unknown; ports.inputs.len()],
            ports,
            recoveries,
            device: device.clone(),
        };
        if let Some((inputs, state)) = examples.filter(|&(i, state)| program.runs_on(i, state)) {
            let record = |own: Arc<[Lease]>| program.record(&program.bind(inputs, state, &own).0);
            program.workspace().and_then(record).map_err(|fault| site.failed(fault))?;
        }
        Ok(program)
    }

    /// Whether a run would take these very buffers. One tensor may be the example of several
    /// arguments, and then it would not.
    fn runs_on(&self, inputs: &[Tensor], state: &[Tensor]) -> bool {
        let constants = self.sources.iter().flatten().filter_map(|source| match source {
            Source::Constant(storage) => Some(Arc::as_ptr(storage).addr()),
            _ => None,
        });
        let mut uses = HashMap::<usize, usize>::new();
        let examples = || inputs.iter().chain(state);
        for id in examples().map(|example| example.data.id()).chain(constants) {
            *uses.entry(id).or_default() += 1;
        }
        let ports = self.ports.inputs.iter().chain(&self.ports.state);
        ports.zip(examples()).all(|(port, example)| port.takes(example))
            && state.iter().all(|example| uses[&example.data.id()] == 1)
    }

    /// Queues the function on these tensors, updates `state`, and lends what the function returned.
    ///
    /// It replays a recording, with no allocation, on the tensors that were given to `compile` and
    /// on any that it has run on twice. Keeping a clone of the state or of an output costs a copy
    /// or new memory on the next run, since the clone keeps its value.
    pub fn run(&mut self, inputs: &[Tensor], state: &mut [Tensor]) -> Result<&[Tensor]> {
        let device = self.device.clone();
        let site = Site::on("run", &device);
        self.begin(&site, inputs, state)?;
        let mut adapted = Vec::new();
        if !self.ports.inputs.iter().zip(inputs).all(|(port, input)| port.takes(input)) {
            for (port, input) in self.ports.inputs.iter().zip(inputs) {
                adapted.push(if port.takes(input) {
                    input.clone()
                } else {
                    port.adapt(&site, input)?
                });
            }
        }
        let inputs = if adapted.is_empty() { inputs } else { &adapted };
        self.launch(&site, inputs, state)?;
        let outputs = self.ports.outputs.iter().zip(self.outputs.iter().flatten());
        let outputs = outputs.take(self.returned);
        self.results.extend(outputs.map(|(port, data)| port.tensor(&device, data.clone())));
        let own = self.outputs.get(self.returned).cloned().flatten();
        doubt::pass_on(&site, (own, &self.ports.is_doubted), inputs, &mut self.results, state)?;
        Ok(&self.results)
    }

    /// As [`run`](Self::run), but the results are the caller's, and the program does not hold their
    /// memory. A program of many steps replays even if its small inputs are new tensors each time,
    /// and its small results are kept, since it copies those.
    pub fn call(&mut self, inputs: &[Tensor], state: &mut [Tensor]) -> Result<Vec<Tensor>> {
        let device = self.device.clone();
        let site = Site::on("run", &device);
        self.begin(&site, inputs, state)?;
        let mut copies = self.prepared.plan.steps.len() / STEPS_PER_COPY;
        let mut may_copy = |port: &Port| {
            let may = copies > 0 && (1..=SMALL_BYTES).contains(&port.sharding.bytes());
            copies -= usize::from(may);
            may
        };
        let mut fed = Vec::with_capacity(inputs.len());
        for ((port, feed), input) in self.ports.inputs.iter().zip(&mut self.feeds).zip(inputs) {
            fed.push(feed.take(&site, port, input, &mut may_copy)?);
        }
        self.launch(&site, &fed, state)?;
        let mut results = Vec::with_capacity(self.outputs.len());
        for (port, output) in self.ports.outputs.iter().zip(&mut self.outputs) {
            let result = port.tensor(&device, output.take().expect("a launch fills each output"));
            let copy = match may_copy(port).then(|| port.adapt(&site, &result)) {
                Some(Err(Error::OutOfMemory { .. })) => None,
                copy => copy.transpose()?,
            };
            *output = copy.is_some().then(|| result.data.clone());
            results.push(copy.unwrap_or(result));
        }
        let own = results.drain(self.returned..).next().map(|doubt| doubt.data);
        doubt::pass_on(&site, (own, &self.ports.is_doubted), &fed, &mut results, state)?;
        Ok(results)
    }

    /// Checks the arguments, and lets go of the last results and of what went with a lost device.
    fn begin(&mut self, site: &Site<'_>, inputs: &[Tensor], state: &[Tensor]) -> Result<()> {
        let roles = [("input", &self.ports.inputs, inputs), ("state", &self.ports.state, state)];
        for (role, ports, tensors) in roles {
            let (wanted, given) = (ports.len(), tensors.len());
            site.require(
                wanted == given,
                format_args!("the program takes {wanted} {role} tensors, not {given}"),
            )?;
            for (index, (port, tensor)) in ports.iter().zip(tensors).enumerate() {
                port.check(site, role, index, tensor)?;
                tensor.data.stored(site)?;
            }
        }
        self.results.clear();
        let recoveries = self.device.0.recovery.count();
        if std::mem::replace(&mut self.recoveries, recoveries) != recoveries {
            self.cache.clear();
            self.outputs.fill(None);
            self.feeds.fill(Feed::Unknown);
        }
        Ok(())
    }

    fn launch(&mut self, site: &Site<'_>, inputs: &[Tensor], state: &mut [Tensor]) -> Result<()> {
        for (port, tensor) in self.ports.state.iter().zip(&mut *state) {
            if !port.takes(tensor) || !tensor.data.is_exclusive() {
                *tensor = port.adapt(site, tensor)?;
            }
        }
        self.queue(inputs, state).map_err(|fault| site.failed(fault))
    }

    fn queue(&mut self, inputs: &[Tensor], state: &[Tensor]) -> Result<(), Fault> {
        for (port, output) in self.ports.outputs.iter().zip(&mut self.outputs) {
            if !output.as_ref().is_some_and(Data::is_exclusive) {
                *output = Some(port.allocate(&self.device)?);
            }
        }
        let workspace = self.workspace()?;
        let (binding, is_new) = self.bind(inputs, state, &workspace);
        // Recording costs more than one run, so it waits until the buffers come again.
        if !is_new {
            self.record(&binding)?;
        }
        let recording = binding.recording.get().and_then(Option::as_deref);
        self.prepared.run(&self.device, &binding.buffers, recording)
    }

    /// It stays while it is held.
    fn workspace(&self) -> Result<Arc<[Lease]>, Fault> {
        self.cache.workspace(|| self.prepared.lease_workspace(&self.device))
    }

    /// The binding of these tensors, and whether it is new.
    fn bind(
        &self,
        inputs: &[Tensor],
        state: &[Tensor],
        workspace: &[Lease],
    ) -> (Arc<Binding>, bool) {
        let bound = self.prepared.bound.iter();
        let bound = bound.filter_map(|shard| self.buffer(shard, inputs, state));
        self.cache.binding(bound.chain(workspace.iter().map(|lease| &lease.buffer)))
    }

    fn record(&self, binding: &Binding) -> Result<(), Fault> {
        if binding.recording.get().is_none() {
            let recording = self.prepared.record(&self.device, &binding.buffers)?;
            binding.recording.get_or_init(|| recording);
        }
        Ok(())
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
            Source::Output(index) => self.outputs[*index].as_ref()?.storage()?,
            Source::Constant(storage) => storage,
        };
        Some(storage.buffer(shard.index))
    }

    /// The name of each step, in order, such as `linear` or `rope`.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.prepared.plan.steps.iter().map(|step| step.name())
    }
}

impl Feed {
    /// The tensor that the plan is to read for `input`.
    fn take(
        &mut self,
        site: &Site<'_>,
        port: &Port,
        input: &Tensor,
        may_copy: &mut dyn FnMut(&Port) -> bool,
    ) -> Result<Tensor> {
        let storage = input.data.storage().filter(|_| port.takes(input) && !input.is_empty());
        let id = storage.map(|storage| storage.buffer(0).id());
        let moves = match *self {
            Self::Unknown => id.is_none(),
            Self::InPlace(last) => id != Some(last),
            Self::Copied(_) => true,
        };
        if moves && may_copy(port) {
            let copy = match std::mem::take(self) {
                Self::Copied(data) => port.copy_into(site, input, data)?,
                _ => port.adapt(site, input)?,
            };
            *self = Self::Copied(copy.data.clone());
            return Ok(copy);
        }
        *self = id.map_or(Self::Unknown, Self::InPlace);
        if port.takes(input) { Ok(input.clone()) } else { port.adapt(site, input) }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = &self.prepared.plan.steps;
        let workspace = Bytes(self.prepared.workspace.iter().sum());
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

//! A compiled function.

mod feed;
mod function;
mod variant;

use std::fmt;
use std::sync::Arc;

use feed::{Copies, Feed};
use foldhash::HashMap;
pub(super) use function::{Function, Options, Port};
use heapwise_compiler::{Evictions, Given, Limits, Made, Tally};
use heapwise_graph::Mismatch;
use variant::{Plan, Variant};

use super::submission::Run;
use super::{OpContext, eager};
use crate::error::Fault;
use crate::memory::{Binding, Lease, Placement, Shards, Storage, Workspace};
use crate::tensor::{Data, error_flag};
use crate::{Bytes, Device, Error, Residency, Result, Tensor};

/// How many sets of lengths a program keeps its plans for.
const MAX_VARIANTS: usize = 64;
/// How many sets of layouts it plans for at one set of lengths, before it copies the views that differ.
const MAX_LAYOUTS: usize = 8;
/// The most that is set aside for the bounds of the lengths, where the free memory is not known.
const MAX_RESERVED_BYTES: u64 = 256 << 20;

/// A function that [`compile`](crate::compile) has traced. It holds its captured tensors and its
/// workspace: its temporaries, and the results that [`run`](Self::run) lends.
///
/// It plans again, with no new trace, for new [dynamic](crate::Dynamic) lengths and when its tensors
/// move between device and host memory. `Display` prints its latest plan: what it recomputes
/// or keeps in host memory to fit the device, and then its steps.
pub struct Program {
    function: Function,
    /// The most recently used comes first.
    variants: Vec<Variant>,
    workspace: Arc<Workspace>,
    /// The memory of the tensors that the plan makes.
    outputs: Vec<Option<Arc<Storage>>>,
    /// The results of the latest run.
    results: Vec<Tensor>,
    /// One for each input.
    feeds: Vec<Feed>,
    /// A run's tensors and then its outputs. Empty between runs, and kept for their capacity.
    pins: Vec<Arc<Shards>>,
    given: Vec<Given>,
    /// The device's count of them when its memory was made.
    recoveries: u64,
    device: Device,
}

/// How far a launch goes.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Plan,
    Record,
    Run,
}

impl Program {
    /// Unless it `is_cached`, it records a run on the examples, and never gives up its workspace.
    pub(super) fn new(
        context: &OpContext<'_>,
        function: Function,
        inputs: &[Tensor],
        state: &[Tensor],
        is_cached: bool,
    ) -> Result<Self> {
        let device = context.device.clone();
        let (variants, outputs, pins, given) = Default::default();
        let mut program = Self {
            workspace: device.0.replay_caches.new_workspace(is_cached),
            results: Vec::with_capacity(function.returned() + 1),
            feeds: vec![Feed::Unknown; inputs.len()],
            recoveries: device.0.recovery.count(),
            function,
            variants,
            outputs,
            pins,
            given,
            device,
        };
        program.begin(context, inputs, state)?;
        program.reserve_for_bounds(inputs, state);
        let goal =
            if !is_cached && program.runs_on(inputs, state) { Goal::Record } else { Goal::Plan };
        program.prepare(context, inputs, state, goal)?;
        Ok(program)
    }

    /// Sizes the workspace once for every length, if that leaves as much again. Otherwise it grows
    /// as it is needed.
    fn reserve_for_bounds(&self, inputs: &[Tensor], state: &[Tensor]) {
        let (function, pool) = (&self.function, self.device.pool(Residency::Device));
        let examples = Vec::from_iter(inputs.iter().chain(state));
        let mut ports = function.inputs.iter().chain(&function.state).zip(&examples);
        if ports.any(|(port, example)| {
            port.bounds.iter().any(|&(axis, bound)| example.shape()[axis] < bound)
        }) && let Some(sizes) = Variant::workspace_at_bounds(&self.device, function, &examples)
            && sizes.iter().sum::<u64>()
                <= pool.usage().available().map_or(MAX_RESERVED_BYTES, |free| free / 2)
        {
            // A refusal is reported by the run that needs the memory.
            let _ = self.workspace.fit(pool, &sizes);
        }
    }

    /// Whether a run would take these very buffers. One tensor may be the example of several
    /// arguments, and then it would not.
    fn runs_on(&self, inputs: &[Tensor], state: &[Tensor]) -> bool {
        let constants = self.function.constants.iter().map(|storage| Arc::as_ptr(storage).addr());
        let (mut uses, examples) =
            (HashMap::<usize, usize>::default(), || inputs.iter().chain(state));
        for id in examples().map(|example| example.data.id()).chain(constants) {
            *uses.entry(id).or_default() += 1;
        }
        !examples().any(|example| example.is_view() || example.has_loose_bools())
            && state.iter().all(|example| uses[&example.data.id()] == 1)
    }

    /// Queues the function on these tensors, updates `state`, and lends what the function returned.
    ///
    /// It replays a recording, with no allocation, on the tensors that were given to `compile` and
    /// on any that it has run on twice. Keeping a clone of the state or of an output costs a copy
    /// or new memory on the next run, since the clone keeps its value.
    pub fn run(&mut self, inputs: &[Tensor], state: &mut [Tensor]) -> Result<&[Tensor]> {
        let device = self.device.clone();
        let context = OpContext::on("run", &device);
        self.begin(&context, inputs, state)?;
        let has_views = inputs.iter().any(Tensor::is_view);
        let copies = has_views.then(|| self.as_planned(&context, inputs)).transpose()?;
        let inputs = copies.as_deref().unwrap_or(inputs);
        self.launch_on_state(&context, inputs, state)?;
        self.pass_flags_on(&context, inputs, state)?;
        Ok(&self.results)
    }

    /// As [`run`](Self::run), but the results are the caller's, and the program does not hold their
    /// memory. A program of many steps replays even if its small inputs are new tensors each time,
    /// and its small results are kept, since it copies those.
    pub fn call(&mut self, inputs: &[Tensor], state: &mut [Tensor]) -> Result<Vec<Tensor>> {
        let device = self.device.clone();
        let context = OpContext::on("run", &device);
        self.begin(&context, inputs, state)?;
        let moving = self.feeds.iter().zip(inputs).filter(|(feed, input)| feed.moves(input));
        let mut copies = Copies::for_steps(self.kernels().count(), moving.map(|(_, input)| input));
        let feeds = self.feeds.iter_mut().zip(inputs).enumerate();
        let fed =
            feeds.map(|(place, (feed, input))| match self.function.reads_view(place, input) {
                true => Ok(input.clone()),
                false => feed.take(&context, input, &mut copies),
            });
        let fed = fed.collect::<Result<Vec<_>>>()?;
        self.launch_on_state(&context, &fed, state)?;

        for result in &mut self.results {
            match copies.spend_on(result).then(|| context.copy(result, Placement::Result)) {
                None | Some(Err(Error::OutOfMemory { .. })) => {}
                Some(copy) => *result = copy?,
            }
        }
        self.outputs.iter_mut().for_each(|output| drop(output.take_if(|own| !own.is_exclusive())));
        self.pass_flags_on(&context, &fed, state)?;
        Ok(self.results.drain(..).collect())
    }

    /// Plans and compiles the function for tensors like these, which their first run does otherwise.
    pub fn plan(&mut self, inputs: &[Tensor], state: &[Tensor]) -> Result<()> {
        let device = self.device.clone();
        let context = OpContext::on("compile", &device);
        self.begin(&context, inputs, state)?;
        self.prepare(&context, inputs, state, Goal::Plan)
    }

    /// Whether its trace holds for these shapes. It does not where the function compared a
    /// [`Length`](crate::Length), and would now get another answer. A length past its bound is an error.
    pub fn accepts(&mut self, inputs: &[Tensor], state: &[Tensor]) -> Result<bool> {
        let device = self.device.clone();
        let context = OpContext::on("run", &device);
        let ports =
            self.function.inputs.iter().zip(inputs).chain(self.function.state.iter().zip(state));
        Ok(ports.into_iter().all(|(port, tensor)| port.fits(tensor))
            && self.choose_variant(&context, inputs, state)?.is_ok())
    }

    /// The name of each step of its latest plan, in order, such as `linear` or `rope`.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.latest()
            .into_iter()
            .flat_map(|(_, plan)| plan.prepared.steps())
            .map(|step| step.name())
    }

    /// The graph of its latest plan, after the rewrites, with one op on each line.
    pub fn graph(&self) -> String {
        self.latest().map_or(&self.function.graph, |(variant, _)| &variant.graph).to_string()
    }

    fn latest(&self) -> Option<(&Variant, &Plan)> {
        self.variants.iter().find_map(|variant| Some((variant, variant.plans.first()?)))
    }

    fn begin(
        &mut self,
        context: &OpContext<'_>,
        inputs: &[Tensor],
        state: &[Tensor],
    ) -> Result<()> {
        self.results.clear();
        self.choose_variant(context, inputs, state)?
            .map_err(|Mismatch(problem)| context.invalid(problem))
    }

    /// Checks the arguments, and puts their variant first.
    fn choose_variant(
        &mut self,
        context: &OpContext<'_>,
        inputs: &[Tensor],
        state: &[Tensor],
    ) -> Result<Result<(), Mismatch>> {
        self.function.check(context, inputs, state)?;
        let recoveries = self.device.0.recovery.count();
        if std::mem::replace(&mut self.recoveries, recoveries) != recoveries {
            self.variants.clear();
            self.workspace.clear();
            self.outputs.clear();
            self.feeds.fill(Feed::Unknown);
        }
        let has_shapes = |own: &Variant| own.has_shapes(inputs.iter().chain(state));
        let fits =
            |own: &Variant| has_shapes(own) && own.misfits(&self.function, inputs).next().is_none();
        if let Some(at) = self.variants.iter().position(fits) {
            self.variants[..=at].rotate_right(1);
            let mut holds = true;
            for (place, storage) in &self.variants[0].relied_on {
                let changed =
                    place.filter(|&at| inputs[at].data.id() != Arc::as_ptr(storage).addr());
                // What has changed once will change again.
                changed.into_iter().for_each(|at| self.function.inputs[at].is_steady = false);
                holds &= changed.is_none() && storage.is_private();
            }
            if holds {
                return Ok(Ok(()));
            }
            self.variants.remove(0);
        }
        let rivals = Vec::from_iter(self.variants.iter().filter(|own| has_shapes(own)));
        if rivals.len() >= MAX_LAYOUTS {
            let changing = Vec::from_iter(rivals[0].misfits(&self.function, inputs));
            changing.into_iter().for_each(|at| self.function.inputs[at].copies_views = true);
        }
        let variant =
            Variant::new(context, &self.function, &Vec::from_iter(inputs.iter().chain(state)))?;
        Ok(variant.map(|variant| {
            self.variants.truncate(MAX_VARIANTS - 1);
            self.variants.insert(0, variant);
        }))
    }

    fn prepare(
        &mut self,
        context: &OpContext<'_>,
        inputs: &[Tensor],
        state: &[Tensor],
        goal: Goal,
    ) -> Result<()> {
        let inputs = self.as_planned(context, inputs)?;
        let state =
            state.iter().map(|own| feed::dense(context, own)).collect::<Result<Vec<_>>>()?;
        self.launch(&inputs, &state, goal).map_err(|fault| context.failed(fault))
    }

    /// The inputs, with a dense copy of each view that the plan does not read where it lies.
    fn as_planned(&self, context: &OpContext<'_>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let planned =
            |(place, input): (usize, &Tensor)| match self.function.reads_view(place, input) {
                true => Ok(input.clone()),
                false => feed::dense(context, input),
            };
        inputs.iter().enumerate().map(planned).collect()
    }

    /// Leaves the results, and then the error flag if there is one, in `results`.
    fn launch_on_state(
        &mut self,
        context: &OpContext<'_>,
        inputs: &[Tensor],
        state: &mut [Tensor],
    ) -> Result<()> {
        for tensor in state.iter_mut().filter(|own| own.is_view() || !own.data.is_exclusive()) {
            let storage = tensor.data.stored(context)?;
            let stays = matches!(storage.placement, Placement::In(_)) && storage.is_owned();
            *tensor =
                context.copy(tensor, if stays { storage.placement } else { Placement::Result })?;
        }
        self.launch(inputs, state, Goal::Run).map_err(|fault| context.failed(fault))?;
        let (views, first) =
            (&self.variants[0].plans[0].prepared.compiled.results, self.given.len());
        for view in &views[..views.len() - state.len()] {
            let storage =
                self.outputs[view.slot - first].clone().expect("a launch fills each output");
            let mut result = Tensor::dense(&self.device, &view.shape, Data::Stored(storage));
            result.layout.clone_from(&view.layout);
            self.results.push(result);
        }
        Ok(())
    }

    fn pass_flags_on(
        &mut self,
        context: &OpContext<'_>,
        inputs: &[Tensor],
        state: &mut [Tensor],
    ) -> Result<()> {
        let own = self.results.drain(self.function.returned()..).next().map(|flag| flag.data);
        error_flag::pass_on(
            context,
            (own, &self.function.is_flagged),
            inputs,
            &mut self.results,
            state,
        )
    }

    fn launch(&mut self, inputs: &[Tensor], state: &[Tensor], goal: Goal) -> Result<(), Fault> {
        let device = self.device.clone();
        let arguments = inputs.iter().chain(state).filter_map(|tensor| tensor.data.storage());
        device
            .touch(self.function.constants.iter().chain(&self.variants[0].folded).chain(arguments));
        let workspace = device.place_plan(Placement::Result, |limits, residency, shrinkable| {
            self.claim(inputs, state, limits, residency, shrinkable)
                .inspect_err(|_| self.pins.clear())
        })?;
        let queued = if goal == Goal::Plan { Ok(()) } else { self.queue(&workspace, goal) };
        self.pins.clear();
        queued
    }

    /// Pins a run's tensors, chooses the plan for where they lie, and takes the memory that it needs.
    fn claim(
        &mut self,
        inputs: &[Tensor],
        state: &[Tensor],
        limits: Limits,
        residency: Residency,
        shrinkable: &mut Option<u64>,
    ) -> Result<Arc<[Lease]>, Fault> {
        let (variant, writable) = (&mut self.variants[0], inputs.len()..inputs.len() + state.len());
        let arguments = inputs.iter().chain(state).filter_map(|tensor| tensor.data.storage());
        self.given.clear();
        for (place, storage) in
            arguments.chain(&self.function.constants).chain(&variant.folded).enumerate()
        {
            self.pins.push(storage.pin());
            let given = eager::given(storage, &self.pins[place], writable.contains(&place));
            // State that is another library's has been copied by the time of a run.
            self.given.push(Given {
                has_loose_bools: given.has_loose_bools && !given.is_writable,
                ..given
            });
        }
        variant.choose_plan(&self.device, &self.given, limits, residency)?;

        let Plan { prepared, sizes, .. } = &variant.plans[0];
        *shrinkable = prepared.shrinkable_bytes();
        self.outputs.resize(prepared.compiled.made.len(), None);
        for (Made { shape, sharding }, output) in
            prepared.compiled.made.iter().zip(&mut self.outputs)
        {
            let kept =
                output.take().filter(Storage::is_exclusive).map(|storage| (storage.pin(), storage));
            let (storage, pin) = match kept.filter(|(pin, _)| pin.sharding == *sharding) {
                Some((pin, storage)) => (storage, pin),
                None => Storage::pinned(&self.device, *sharding, shape, Placement::Result)?,
            };
            *output = Some(storage);
            self.pins.push(pin);
        }
        self.workspace.fit(self.device.pool(Residency::Device), sizes)
    }

    fn queue(&self, workspace: &[Lease], goal: Goal) -> Result<(), Fault> {
        let Plan { prepared, ranks, bindings, .. } = &self.variants[0].plans[0];
        let bound =
            prepared.compiled.bound.iter().map(|shard| self.pins[shard.tensor].buffer(shard.index));
        let (binding, is_new) =
            bindings.get(bound.chain(ranks.iter().map(|&rank| &workspace[rank].buffer)));
        let Binding { buffers, recordings } = &*binding;
        // Recording costs more than one run, so it waits until the buffers come again.
        if recordings.get().is_none() && (!is_new || goal == Goal::Record) {
            let recorded = prepared.record(&self.device, buffers)?;
            recordings.get_or_init(|| recorded);
        }
        let run = Run {
            device: &self.device,
            buffers,
            arguments: &[],
            recordings: recordings.get().map(Vec::as_slice),
        };
        if goal == Goal::Run { prepared.run(&run) } else { Ok(()) }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((_, Plan { prepared, given, .. })) = self.latest() else {
            return write!(f, "{self:?}");
        };
        let (steps, workspace) = (prepared.steps().count(), Bytes(prepared.workspace.iter().sum()));
        write!(f, "{steps} steps on {}, with {workspace} of temporaries", self.device)?;
        let Evictions { recomputed_steps, recomputed, offloaded } = &prepared.compiled.evictions;
        if recomputed.count > 0 {
            let steps = Vec::from_iter(
                recomputed_steps.iter().map(|(name, count)| format!("{count} {name}")),
            );
            write!(f, "\ntemporaries that are recomputed: {recomputed}, by {}", steps.join(", "))?;
        }
        let mut on_host = Tally::default();
        let shardings = given.iter().map(|own| own.sharding);
        shardings
            .filter(|own| own.residency == Residency::Host)
            .for_each(|own| on_host.add(own.bytes()));
        for (what, tally) in
            [("temporaries that are offloaded", offloaded), ("tensors in host memory", &on_host)]
        {
            if tally.count > 0 {
                write!(f, "\n{what}: {tally}")?;
            }
        }
        prepared.print(f, &prepared.compiled.commands, 0)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} steps on {})", self.kernels().count(), self.device)
    }
}

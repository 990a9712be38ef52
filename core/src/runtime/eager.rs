//! Runs one op at once, by a plan that is cached for its layouts. Its numbers are arguments of the run.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use heapwise_backend::{Buffer, Constant, Uniform, View};
use heapwise_compiler::{Destination, Given, Limits, Made, Request};
use heapwise_graph::{Graph, Number, Op, Type, Unknown};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::submission::{Prepared, Run};
use super::{OpContext, Tensors};
use crate::autotune::{Autotuner, Trials};
use crate::error::Fault;
use crate::memory::{Lease, Placement, Shards, Storage, Tenure};
use crate::tensor::Data;
use crate::{DType, Residency, Result, Tensor};

/// How many plans each generation of the cache holds.
const GENERATION: usize = 1024;
/// Up to so many operands, a search costs less than a hash table.
const FEW: usize = 16;

type Few<T> = SmallVec<[T; 4]>;

/// The plans of recent ops, by a hash. One that goes unused for a whole generation is dropped.
#[derive(Default)]
pub(crate) struct PlanCache(Mutex<[HashMap<u64, Arc<Entry>>; 2]>);

struct Entry {
    op: Box<dyn Op>,
    given: Vec<Given>,
    arguments: Vec<View>,
    placement: (Residency, u64, u64),
    prepared: Arc<Prepared>,
}

impl PlanCache {
    pub fn clear(&self) {
        let plans = std::mem::take(&mut *self.0.lock());
        drop(plans);
    }

    fn get(
        &self,
        autotuner: &Autotuner,
        op: &dyn Op,
        request: &Request<'_>,
        limits: Limits,
        prepare: impl FnOnce() -> Result<Prepared, Fault>,
    ) -> Result<Arc<Prepared>, Fault> {
        let (placement, mut hasher) = (
            (request.residency, limits.max_buffer, limits.max_workspace),
            foldhash::fast::FixedState::default().build_hasher(),
        );
        op.hash_into(&mut hasher);
        (request.given, request.arguments, placement).hash(&mut hasher);
        let hash = hasher.finish();
        let fits = |entry: &Entry| {
            entry.op.equals(op)
                && entry.given == request.given
                && entry.arguments == request.arguments
                && entry.placement == placement
                && !autotuner.is_due(entry.prepared.untuned)
        };
        let older = {
            let [young, old] = &mut *self.0.lock();
            if let Some(entry) = young.get(&hash).filter(|entry| fits(entry)) {
                return Ok(entry.prepared.clone());
            }
            old.remove(&hash).filter(|entry| fits(entry))
        };
        // Compiling is slow, so other threads go on meanwhile.
        let entry = match older {
            Some(entry) => entry,
            None => {
                let (given, arguments) = (request.given.into(), request.arguments.into());
                Arc::new(Entry {
                    prepared: Arc::new(prepare()?),
                    op: op.boxed(),
                    given,
                    arguments,
                    placement,
                })
            }
        };
        let [young, old] = &mut *self.0.lock();
        if young.len() == GENERATION {
            *old = std::mem::take(young);
        }
        young.insert(hash, entry.clone());
        Ok(entry.prepared.clone())
    }
}

/// One op on tensors that have values.
pub(super) struct Call<'a> {
    pub op: &'a dyn Op,
    pub inputs: &'a [&'a Tensor],
    pub numbers: &'a [Number],
    /// Whether the caller replaces the input at a place.
    pub writes: &'a dyn Fn(usize) -> bool,
    pub placement: Placement,
}

impl Call<'_> {
    pub fn run(&self, context: &OpContext<'_>) -> Result<Tensors> {
        let device = context.device;
        let mut wanted = self.placement;
        if self.inputs.is_empty() {
            let made = &context.check(self.op.result_types(&[]))?[0];
            wanted = wanted.of_new(device, made.dtype.bytes(made.elements()));
        }
        let prepare = |request: &Request<'_>, limits| {
            device.0.plans.get(&device.0.autotuner, self.op, request, limits, || {
                let graph = self.graph()?;
                let destinations = &vec![Destination::Anywhere; graph.results.len()];
                let request = &Request { destinations, ..*request };
                Prepared::new(device, &graph, request, limits, Trials::WhenEarned)
            })
        };
        let value = |number: &Number| match *number {
            Number::Uniform(uniform) => uniform.value(&[]),
            Number::Length(dim, scalar) => scalar.constant(dim.get() as i64),
        };
        let arguments = Few::from_iter(self.numbers.iter().map(value));
        let mut operands = Operands::default();
        operands.fill(context, self.inputs, self.writes)?;
        operands.run(context, [wanted, self.placement], &arguments, prepare)
    }

    fn graph(&self) -> Result<Graph, Fault> {
        let mut graph = Graph::default();
        let types = self.inputs.iter().map(|input| Type::fixed(input.dtype, input.shape()));
        let inputs = types.map(|ty| graph.add_parameter(ty)).collect();
        let numbers =
            (0..self.numbers.len()).map(|place| Number::Uniform(Uniform::Argument(place)));
        let results = graph
            .add(self.op.boxed().into(), inputs, numbers.collect())
            .map_err(Fault::Invalid)?
            .results();
        graph.results.extend(results);
        match graph.has_transforms() {
            true => graph.optimize(Some(&Unknown)).map_err(Fault::Invalid),
            false => Ok(graph),
        }
    }
}

/// Runs a graph once, and gives its results as new tensors.
pub(super) fn run_graph(
    context: &OpContext<'_>,
    graph: &Graph,
    arguments: &[&Tensor],
) -> Result<Tensors> {
    let destinations = &vec![Destination::Dense; graph.results.len()];
    let prepare = |request: &Request<'_>, limits| {
        let request = &Request { destinations, ..*request };
        Prepared::new(context.device, graph, request, limits, Trials::WhenEarned).map(Arc::new)
    };
    let mut operands = Operands::default();
    operands.fill(context, arguments, &|_| false)?;
    operands.run(context, [Placement::Result; 2], &[], prepare)
}

/// What the compiler is told of a tensor that exists.
pub(super) fn given(storage: &Storage, shards: &Shards, is_writable: bool) -> Given {
    let has_loose_bools = storage.dtype == DType::Bool && storage.is_imported();
    Given { sharding: shards.sharding, is_writable, has_loose_bools }
}

/// Some tensors, as views of their distinct storages.
#[derive(Default)]
struct Operands<'a> {
    storages: Few<&'a Arc<Storage>>,
    is_writable: Few<bool>,
    views: Few<View>,
}

impl<'a> Operands<'a> {
    /// In place, since moving it is a good part of a small op's time.
    fn fill(
        &mut self,
        context: &OpContext<'_>,
        tensors: &[&'a Tensor],
        writes: &dyn Fn(usize) -> bool,
    ) -> Result<()> {
        let mut later = None::<HashMap<usize, usize>>;
        for (place, tensor) in tensors.iter().enumerate() {
            let (storage, next) = (tensor.data.stored(context)?, self.storages.len());
            let slot = match self
                .storages
                .iter()
                .take(FEW)
                .position(|known| Arc::ptr_eq(known, storage))
            {
                None if next >= FEW => {
                    *later.get_or_insert_default().entry(tensor.data.id()).or_insert(next)
                }
                known => known.unwrap_or(next),
            };
            if slot == next {
                self.storages.push(storage);
                self.is_writable.push(writes(place) && storage.is_exclusive());
            }
            self.views.push(View { slot, dtype: tensor.dtype, layout: tensor.layout.clone() });
        }
        Ok(())
    }

    /// The first placement is for now, and the second is what new tensors keep.
    fn run(
        &self,
        context: &OpContext<'_>,
        [wanted, placement]: [Placement; 2],
        arguments: &[Constant],
        prepare: impl Fn(&Request<'_>, Limits) -> Result<Arc<Prepared>, Fault>,
    ) -> Result<Tensors> {
        let device = context.device;
        device.touch(self.storages.iter().copied());
        let (mut pins, mut made) = (Few::new(), SmallVec::<[_; 2]>::new());
        let claim = |pins: &mut Few<Arc<Shards>>,
                     made: &mut SmallVec<_>,
                     limits,
                     residency,
                     shrinkable: &mut _| {
            self.storages.iter().for_each(|storage| pins.push(storage.pin()));
            let known =
                (0..pins.len()).map(|at| given(self.storages[at], &pins[at], self.is_writable[at]));
            let given = &Few::from_iter(known);
            let prepared = prepare(
                &Request { given, arguments: &self.views, destinations: &[], residency },
                limits,
            )?;
            *shrinkable = prepared.shrinkable_bytes();
            for Made { shape, sharding } in &prepared.compiled.made {
                let (storage, pin) = Storage::pinned(device, *sharding, shape, placement)?;
                made.push(storage);
                pins.push(pin);
            }
            let workspace: Vec<Lease> = device
                .pool(Residency::Device)
                .lease_all(prepared.workspace.iter().copied(), Tenure::Passing)?;
            Ok((prepared, workspace))
        };
        let claimed = device.place_plan(wanted, |limits, residency, shrinkable| {
            claim(&mut pins, &mut made, limits, residency, shrinkable).inspect_err(|_| {
                pins.clear();
                made.clear();
            })
        });
        let (prepared, workspace) = claimed.map_err(|fault| {
            // The plans for ever smaller shards are large, and the host may be what is short.
            if let Fault::Refused { .. } = fault {
                device.0.plans.clear();
                _ = device.give_all_back();
            }
            context.failed(fault)
        })?;

        let buffers = &mut Few::<Buffer>::new();
        for shard in &prepared.compiled.bound {
            buffers.push(pins[shard.tensor].buffer(shard.index).clone());
        }
        workspace.iter().for_each(|lease| buffers.push(lease.buffer.clone()));
        prepared
            .run(&Run { device, buffers, arguments, recordings: None })
            .map_err(|fault| context.failed(fault))?;
        let tensor = |View { slot, dtype, layout }: &View| {
            let storage = self
                .storages
                .get(*slot)
                .copied()
                .unwrap_or_else(|| &made[slot - self.storages.len()]);
            let data = Data::Stored(storage.clone());
            Tensor {
                dtype: *dtype,
                layout: layout.clone(),
                data,
                error_flag: None,
                device: device.plain(),
            }
        };
        Ok(prepared.compiled.results.iter().map(tensor).collect())
    }
}

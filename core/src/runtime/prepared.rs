//! A graph that the backend is ready to run.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use heapwise_backend::{Buffer, Executable, Plan, Recording};

use super::stretches;
use crate::error::Fault;
use crate::graph::{Graph, Value};
use crate::memory::{BUFFER_ALIGNMENT, Lease, Sharding, ring_bytes};
use crate::passes::{self, Schedule, Shard, Target};
use crate::{Device, DeviceKind, Residency};

pub(super) struct Prepared {
    pub plan: Plan,
    /// What the plan's first slots hold.
    pub bound: Vec<Shard>,
    /// The values that a run makes and keeps.
    pub results: Vec<(usize, Sharding)>,
    pub max_buffer: u64,
    /// The sizes of the buffers that follow the bound ones: temporaries, then the kernels' scratch.
    pub workspace: Vec<u64>,
    /// Absent when there are no steps.
    executable: Option<Box<dyn Executable>>,
}

impl Prepared {
    pub fn new(device: &Device, graph: &Graph, max_buffer: u64) -> Result<Self, Fault> {
        let mut results = Vec::new();
        for (index, value) in graph.values.iter().enumerate() {
            if let Value::Made { dtype, shape, kept: true } = value {
                results
                    .push((index, device.sharding(Residency::Device, *dtype, shape, max_buffer)?));
            }
        }
        let ring_bytes = ring_bytes(device.pool(Residency::Device).capacity);
        let target = Target {
            max_buffer,
            ring_bytes,
            pace: device.0.pace,
            is_cpu: device.info().kind == DeviceKind::Cpu,
            supports: &|kernel| device.supports(kernel),
        };
        let Schedule { plan, bound } = passes::schedule(graph.clone(), target)?;
        let mut workspace = plan.slots[bound.len()..].to_vec();
        let result_bytes = results.iter().map(|(_, sharding)| sharding.bytes());
        device
            .pool(Residency::Device)
            .check_fits(workspace.iter().copied().chain(result_bytes).sum())?;

        let executable = stretches::prepare(device, &plan, &given_writes(graph, &plan, &bound))?;
        if let Some(scratch) = executable.as_ref().map(|executable| executable.scratch()) {
            workspace.extend(
                scratch.iter().map(|bytes| bytes.max(&1).next_multiple_of(BUFFER_ALIGNMENT)),
            );
            device.count(|counters| counters.plans_prepared += 1);
        }
        Ok(Self { plan, bound, results, max_buffer, workspace, executable })
    }

    pub fn lease_workspace(&self, device: &Device) -> Result<Vec<Lease>, Fault> {
        self.workspace.iter().map(|&bytes| device.pool(Residency::Device).lease(bytes)).collect()
    }

    /// Queues one run, by its recording if there is one.
    pub fn run(
        &self,
        device: &Device,
        buffers: &[Buffer],
        recording: Option<&dyn Recording>,
    ) -> Result<(), Fault> {
        match (recording, &self.executable) {
            (_, Some(executable)) if device.is_profiling() => {
                device.add_to_profile(&self.plan, executable.time(buffers)?);
            }
            (Some(recording), _) => recording.replay()?,
            (None, Some(executable)) => executable.run(buffers)?,
            (None, None) => {}
        }
        device.count(|counters| counters.kernels += self.plan.steps.len() as u64);
        Ok(())
    }

    pub fn record(
        &self,
        device: &Device,
        buffers: &[Buffer],
    ) -> Result<Option<Box<dyn Recording>>, Fault> {
        let Some(executable) = &self.executable else { return Ok(None) };
        device.with_free_memory(|| executable.record(buffers)).map(Some)
    }
}

/// The first and the last step that write each given value.
fn given_writes(graph: &Graph, plan: &Plan, bound: &[Shard]) -> Vec<RangeInclusive<usize>> {
    let mut writes = HashMap::<usize, RangeInclusive<usize>>::new();
    for (at, step) in plan.steps.iter().enumerate() {
        let values = step.outputs().into_iter().filter_map(|out| Some(bound.get(out.slot)?.value));
        for value in values.filter(|&value| matches!(graph.values[value], Value::Given(_))) {
            writes.entry(value).and_modify(|own| *own = *own.start()..=at).or_insert(at..=at);
        }
    }
    writes.into_values().filter(|own| own.start() < own.end()).collect()
}

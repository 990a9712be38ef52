//! A plan that goes to the device in several submissions.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use heapwise_backend::{Backend, BackendResult, Buffer, Executable, Plan, Recording, Timing};

use super::Checkpoint;
use crate::Device;
use crate::error::Fault;

struct Stretches {
    parts: Vec<Part>,
    slots: usize,
    /// The parts take turns with it.
    scratch: Vec<u64>,
}

struct Part {
    first_step: usize,
    gate: Gate,
    executable: Box<dyn Executable>,
}

/// Where a run may be interrupted, before a part.
#[derive(Clone)]
struct Gate {
    checkpoint: Option<Arc<Checkpoint>>,
    flops: u64,
    may_stop: bool,
}

impl Gate {
    fn pass(&self) -> BackendResult<()> {
        self.checkpoint.iter().try_for_each(|own| own.admit(self.flops, self.may_stop))
    }
}

/// `None` if there are no steps. `writes` has the first and last step that write each caller's tensor.
pub(super) fn prepare(
    device: &Device,
    plan: &Plan,
    writes: &[RangeInclusive<usize>],
) -> Result<Option<Box<dyn Executable>>, Fault> {
    let (mut parts, mut scratch) = (Vec::new(), Vec::new());
    for (first_step, mut stretch) in device.0.pace.stretches(plan) {
        device.0.tiler.choose(device, &mut stretch)?;
        let executable = device.with_free_memory(|| device.0.backend.prepare(&stretch))?;
        scratch.resize(scratch.len().max(executable.scratch().len()), 0);
        scratch.iter_mut().zip(executable.scratch()).for_each(|(all, &own)| *all = own.max(*all));
        let gate = Gate {
            checkpoint: device.0.checkpoint.clone(),
            flops: device.0.pace.flops_of(&stretch),
            may_stop: !writes
                .iter()
                .any(|own| *own.start() < first_step && first_step <= *own.end()),
        };
        parts.push(Part { first_step, gate, executable });
    }
    if parts.len() <= usize::from(device.0.checkpoint.is_none()) {
        return Ok(parts.pop().map(|whole| whole.executable));
    }
    Ok(Some(Box::new(Stretches { parts, slots: plan.slots.len(), scratch })))
}

impl Stretches {
    fn each<'a>(&'a self, buffers: &'a [Buffer]) -> impl Iterator<Item = (&'a Part, &'a [Buffer])> {
        self.parts
            .iter()
            .map(|part| (part, &buffers[..self.slots + part.executable.scratch().len()]))
    }
}

impl Executable for Stretches {
    fn scratch(&self) -> &[u64] {
        &self.scratch
    }

    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        self.each(buffers)
            .try_for_each(|(part, own)| part.gate.pass().and_then(|()| part.executable.run(own)))
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let record =
            |(part, own): (&Part, _)| Ok((part.gate.clone(), part.executable.record(own)?));
        Ok(Box::new(InTurn(self.each(buffers).map(record).collect::<BackendResult<_>>()?)))
    }

    fn time(&self, buffers: &[Buffer]) -> BackendResult<Vec<Timing>> {
        let mut all: Vec<Timing> = Vec::new();
        for (part, buffers) in self.each(buffers) {
            part.gate.pass()?;
            let origin = all.last().map_or(Duration::ZERO, |last| last.span.end);
            let timings = part.executable.time(buffers)?.into_iter();
            all.extend(timings.map(|Timing { step, kernel, span }| {
                let span = origin + span.start..origin + span.end;
                Timing { step: part.first_step + step, kernel, span }
            }));
        }
        Ok(all)
    }
}

struct InTurn(Vec<(Gate, Box<dyn Recording>)>);

impl Recording for InTurn {
    fn replay(&self) -> BackendResult<()> {
        self.0
            .iter()
            .try_for_each(|(gate, recording)| gate.pass().and_then(|()| recording.replay()))
    }
}

//! A plan that goes to the device in several submissions.

use std::time::Duration;

use crate::Device;
use crate::backend::{Backend, BackendResult, Buffer, Executable, Plan, Recording, Timing};
use crate::error::Fault;

struct Stretches {
    /// Each with its first step.
    parts: Vec<(usize, Box<dyn Executable>)>,
    slots: usize,
    /// The parts take turns with it.
    scratch: Vec<u64>,
}

/// `None` if there are no steps.
pub(super) fn prepare(device: &Device, plan: &Plan) -> Result<Option<Box<dyn Executable>>, Fault> {
    let (mut parts, mut scratch) = (Vec::new(), Vec::new());
    for (first, mut stretch) in device.0.pace.stretches(plan) {
        device.0.tiler.choose(device, &mut stretch)?;
        let part = device.with_room(|| device.0.backend.prepare(&stretch))?;
        scratch.resize(scratch.len().max(part.scratch().len()), 0);
        scratch.iter_mut().zip(part.scratch()).for_each(|(all, &own)| *all = own.max(*all));
        parts.push((first, part));
    }
    Ok(match parts.len() {
        0 | 1 => parts.pop().map(|(_, whole)| whole),
        _ => Some(Box::new(Stretches { parts, slots: plan.slots.len(), scratch })),
    })
}

impl Stretches {
    fn each<'a>(
        &'a self,
        buffers: &'a [Buffer],
    ) -> impl Iterator<Item = (usize, &'a dyn Executable, &'a [Buffer])> {
        self.parts
            .iter()
            .map(|(first, part)| (*first, &**part, &buffers[..self.slots + part.scratch().len()]))
    }
}

impl Executable for Stretches {
    fn scratch(&self) -> &[u64] {
        &self.scratch
    }

    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        self.each(buffers).try_for_each(|(_, part, buffers)| part.run(buffers))
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let recordings = self.each(buffers).map(|(_, part, buffers)| part.record(buffers));
        Ok(Box::new(InTurn(recordings.collect::<BackendResult<_>>()?)))
    }

    fn time(&self, buffers: &[Buffer]) -> BackendResult<Vec<Timing>> {
        let mut all: Vec<Timing> = Vec::new();
        for (first, part, buffers) in self.each(buffers) {
            let origin = all.last().map_or(Duration::ZERO, |last| last.span.end);
            all.extend(part.time(buffers)?.into_iter().map(|Timing { step, kernel, span }| {
                Timing { step: first + step, kernel, span: origin + span.start..origin + span.end }
            }));
        }
        Ok(all)
    }
}

struct InTurn(Vec<Box<dyn Recording>>);

impl Recording for InTurn {
    fn replay(&self) -> BackendResult<()> {
        self.0.iter().try_for_each(|recording| recording.replay())
    }
}

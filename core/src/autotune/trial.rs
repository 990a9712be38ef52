//! Times one step in each of its tilings, on buffers and numbers of its own.

use std::collections::VecDeque;
use std::time::Duration;

use heapwise_backend::{Backend, BackendError, Buffer, Executable, Plan, Region, Step, View, mix};

use crate::error::Fault;
use crate::memory::Tenure;
use crate::{DType, Device, Residency};
use heapwise_compiler::BUFFER_ALIGNMENT;

/// The device time after which no more rounds start.
const ENOUGH_TIME: Duration = Duration::from_millis(200);
const MAX_ROUNDS: usize = 8;

/// A step that takes longer than this is not run again in every other tiling.
const TOO_SLOW: Duration = Duration::from_millis(200);

/// How much faster than an earlier tiling a later one must be, to count as more than noise. So two
/// machines choose alike among tilings that are about as fast.
const MARGIN: f64 = 1.02;

/// More than a GPU's caches hold. A model finds its activations there, but never its weights, and
/// other tiles win when it does. So runs take turns with copies of the weights, up to this size.
const CACHE_BYTES: u64 = 128 << 20;

/// The bytes of a piece of noise, and of the end of each result that is compared.
const SAMPLE_BYTES: u64 = 1 << 20;

/// The first of `offered` that is about the fastest, among those that give the same bits as the first.
pub(super) fn fastest(device: &Device, step: &Step, offered: &[u32]) -> Result<u32, Fault> {
    let mut step = step.clone();
    let slots = Vec::from_iter(step.operands_mut().into_iter().enumerate().map(|(slot, view)| {
        view.slot = slot;
        // What is left of the offset keeps its alignment, and its place in a block.
        view.layout.offset %= 256;
        extent(view).next_multiple_of(BUFFER_ALIGNMENT)
    }));
    let pool = device.pool(Residency::Device);
    // Leaves as much again for other threads.
    let space = pool.usage().available().map_or(u64::MAX, |free| free / 2);
    let spare = space.checked_sub(slots.iter().sum()).ok_or(BackendError::OutOfMemory)?;
    let weights = 1..step.inputs().len();
    let weight_bytes = slots[weights.clone()].iter().sum::<u64>().max(SAMPLE_BYTES);
    let copies = spare.min(CACHE_BYTES) / weight_bytes;
    let hold = || {
        let mut leases = Vec::new();
        let mut lease = |slot: usize| {
            let lease = leases.push_mut(pool.lease(slots[slot], Tenure::Passing)?);
            Ok::<_, Fault>(lease.buffer.clone())
        };
        let first = (0..slots.len()).map(&mut lease).collect::<Result<Vec<_>, _>>()?;
        let mut sets = VecDeque::from(vec![first; 1 + copies as usize]);
        for set in sets.iter_mut().skip(1) {
            weights.clone().try_for_each(|slot| lease(slot).map(|own| set[slot] = own))?;
        }
        Trial { device, step: &step, slots: &slots, sets }.hold(offered)
    };
    let winner = hold();
    // The first process to meet a shape should then hold no more than later ones.
    pool.trim().and(winner)
}

struct Trial<'a> {
    device: &'a Device,
    /// Each operand has the slot of its own index.
    step: &'a Step,
    slots: &'a [u64],
    /// The buffers of each turn, which differ only in the inputs after the first.
    sets: VecDeque<Vec<Buffer>>,
}

struct Candidate {
    tiling: u32,
    executable: Box<dyn Executable>,
    best: Duration,
}

impl Trial<'_> {
    fn hold(&mut self, offered: &[u32]) -> Result<u32, Fault> {
        self.fill_inputs()?;
        let (estimate, expected) = self.enter(offered[0])?;
        if estimate.best > TOO_SLOW {
            return Ok(estimate.tiling);
        }
        // A backend compiles the kernels of one plan in parallel.
        self.prepare(offered)?;
        let mut candidates = vec![estimate];
        for &tiling in &offered[1..] {
            let (candidate, results) = self.enter(tiling)?;
            candidates.extend((results == expected).then_some(candidate));
        }
        // They take turns, as the device's clocks may be rising.
        let mut spent = Duration::ZERO;
        for _ in 0..MAX_ROUNDS {
            for candidate in &mut candidates {
                let time = self.time(&*candidate.executable)?;
                (candidate.best, spent) = (candidate.best.min(time), spent + time);
            }
            if spent > ENOUGH_TIME {
                break;
            }
        }
        let least = candidates.iter().map(|candidate| candidate.best).min().unwrap_or_default();
        let winner = candidates.iter().find(|candidate| candidate.best <= least.mul_f64(MARGIN));
        Ok(winner.map_or(offered[0], |winner| winner.tiling))
    }

    fn fill_inputs(&self) -> Result<(), Fault> {
        for input in self.step.inputs() {
            let (noise, end) = (noise(input), self.slots[input.slot]);
            let mut buffers = Vec::from_iter(self.sets.iter().map(|set| &set[input.slot]));
            buffers.dedup();
            for offset in (0..end).step_by(noise.len()) {
                let piece = &noise[..SAMPLE_BYTES.min(end - offset) as usize];
                let write = |buffer: &&Buffer| self.device.0.backend.write(buffer, offset, piece);
                buffers.iter().try_for_each(write)?;
            }
        }
        Ok(())
    }

    /// A plan that runs the step once in each of these tilings.
    fn prepare(&self, tilings: &[u32]) -> Result<Box<dyn Executable>, Fault> {
        let plan = Plan {
            slots: self.slots.to_vec(),
            steps: vec![self.step.clone(); tilings.len()],
            tilings: tilings.iter().copied().enumerate().collect(),
            ..Plan::default()
        };
        let executable = self.device.0.backend.prepare(&plan)?;
        match executable.scratch() {
            [] => Ok(executable),
            _ => Err(BackendError::Failed("a tiling needs scratch".into()).into()),
        }
    }

    /// Runs a tiling once, and gives the ends of its results.
    fn enter(&mut self, tiling: u32) -> Result<(Candidate, Vec<u8>), Fault> {
        let backend = &self.device.0.backend;
        let ends = Vec::from_iter(self.step.outputs().into_iter().map(|out| {
            let end = extent(out).next_multiple_of(4);
            let bytes = end.min(SAMPLE_BYTES);
            Region { buffer: self.sets[0][out.slot].clone(), offset: end - bytes, bytes }
        }));
        for end in &ends {
            backend.write(&end.buffer, end.offset, &vec![0; end.bytes as usize])?;
        }
        let executable = self.prepare(&[tiling])?;
        let (best, mut results) = (self.time(&*executable)?, Vec::new());
        let mut download = backend.download(ends.iter().map(|end| end.bytes).sum())?;
        download.start(&ends)?;
        download.finish(&mut |bytes| results.extend(bytes))?;
        Ok((Candidate { tiling, executable, best }, results))
    }

    fn time(&mut self, executable: &dyn Executable) -> Result<Duration, Fault> {
        self.sets.rotate_left(1);
        let spans = executable.time(&self.sets[0], &[])?.into_iter().map(|timing| timing.span);
        Ok(spans.map(|span| span.end.saturating_sub(span.start)).sum())
    }
}

/// The bytes up to a view's last element.
fn extent(view: &View) -> u64 {
    view.dtype.bytes(view.offset + view.span())
}

/// Numbers from 1/128 to 1/8 of either sign. Blocks get them as scales, wherever those lie.
fn noise(view: &View) -> Vec<u8> {
    let (free, fixed) = match view.dtype {
        DType::F32 | DType::BF16 => (0x81ff_81ff, 0x3c00_3c00),
        _ => (0x8fff_8fff, 0x2000_2000),
    };
    let word = |at: u32| mix(at ^ (view.slot as u32) << 24) & free | fixed;
    (0..SAMPLE_BYTES as u32 / 4).flat_map(|at| word(at).to_le_bytes()).collect()
}

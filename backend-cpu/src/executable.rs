//! A plan as phases of tasks, ready for the thread pool.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use heapwise_backend::{
    BackendResult, Buffer, Constant, Executable, Plan, Recording, Step, Timing,
};

use crate::closure::Calls;
use crate::device::Queue;
use crate::kernels::{Phase, Phases, WORKSPACE, Workspace};
use crate::memory::Allocation;
use crate::operand::Slots;
use crate::simd::{Level, with_isa};
use crate::thread_pool::Schedule;

pub struct CpuExecutable(Arc<Prepared>);

struct Prepared {
    queue: Arc<Queue>,
    stages: Vec<Stage>,
    /// For each phase and closure in order, its step and that step's name.
    steps: Vec<(usize, &'static str)>,
    scratch: Option<u64>,
}

/// What the thread pool is recruited for. A closure has a stage to itself, so that no helper spins on a
/// core that its own threads could use.
enum Stage {
    Phases(Vec<Box<dyn Phase>>, Schedule),
    Closure(Calls),
}

impl CpuExecutable {
    pub fn new(plan: &Plan, level: Level, queue: Arc<Queue>) -> BackendResult<Self> {
        let (mut stages, mut scratch, threads) = (Vec::new(), None, queue.threads.count);
        let is_own = |step: &Step| !matches!(step, Step::Custom(_));
        let (numbered, mut owners) = (Vec::from_iter(plan.steps.iter().enumerate()), Vec::new());
        for steps in numbered.chunk_by(|first, second| is_own(first.1) && is_own(second.1)) {
            if let [(at, Step::Custom(step))] = *steps {
                owners.push((at, step.signature.name));
                stages.push(Stage::Closure(Calls::new(step, threads)?));
                continue;
            }
            let mut phases = Phases::new(threads, plan.slots.len());
            let before = owners.len();
            for &(at, step) in steps {
                with_isa!(level, isa => phases.add(isa, step))?;
                owners.resize(before + phases.count(), (at, step.name()));
            }
            let (phases, scratch_bytes) = phases.finish();
            scratch = scratch.max(scratch_bytes);
            let schedule = Schedule::new(phases.iter().map(|phase| phase.tasks()));
            stages.push(Stage::Phases(phases, schedule));
        }
        Ok(Self(Arc::new(Prepared { queue, stages, steps: owners, scratch })))
    }
}

impl Prepared {
    /// Notes in `starts`, unless that is empty, when each phase and closure began.
    fn run(
        &self,
        buffers: &[Buffer],
        arguments: &[Constant],
        starts: &[OnceLock<Instant>],
    ) -> BackendResult<()> {
        let workspaces = self.queue.lock()?;
        let (workspaces, threads): (&Allocation, _) = (&workspaces, self.queue.threads);
        // SAFETY: the locked queue keeps other work off the buffers. The thread pool finishes a phase
        // before it starts the next, the tasks of a phase write different elements, and the
        // engine puts a slot that a step writes in none of its other operands.
        let slots = unsafe { Slots::new(buffers, arguments) };
        let note = |at: usize| _ = starts.get(at).map(|start| start.get_or_init(Instant::now));
        let mut done = 0;
        for stage in &self.stages {
            match stage {
                Stage::Closure(calls) => {
                    note(done);
                    calls.run(threads, slots)?;
                    done += 1;
                }
                Stage::Phases(phases, schedule) => {
                    threads.run(schedule, &|phase, task, member| {
                        note(done + phase);
                        let start =
                            workspaces.start().cast::<f32>().wrapping_add(member * WORKSPACE);
                        // SAFETY: each member has a workspace, and runs one task at a time.
                        let workspace = unsafe { std::slice::from_raw_parts_mut(start, WORKSPACE) };
                        phases[phase].run(task, slots, Workspace::new(workspace));
                    })?;
                    done += phases.len();
                }
            }
        }
        Ok(())
    }
}

fn check(buffers: &[Buffer]) -> BackendResult<()> {
    buffers.iter().try_for_each(|buffer| buffer.native::<Allocation>().map(drop))
}

impl Executable for CpuExecutable {
    fn scratch(&self) -> &[u64] {
        self.0.scratch.as_slice()
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        check(buffers)?;
        self.0.run(buffers, arguments, &[])
    }

    fn time(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        check(buffers)?;
        let (origin, starts) = (Instant::now(), vec![OnceLock::new(); self.0.steps.len()]);
        self.0.run(buffers, arguments, &starts)?;
        let mut end = origin.elapsed();
        let timing = |(&(step, kernel), start): (_, &OnceLock<Instant>)| {
            let start = start.get().map_or(end, |start| *start - origin);
            Timing { step, kernel, span: start..std::mem::replace(&mut end, start) }
        };
        let mut timings = Vec::from_iter(self.0.steps.iter().zip(&starts).rev().map(timing));
        timings.reverse();
        Ok(timings)
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        check(buffers)?;
        Ok(Box::new(CpuRecording { prepared: self.0.clone(), buffers: buffers.to_vec() }))
    }
}

struct CpuRecording {
    prepared: Arc<Prepared>,
    buffers: Vec<Buffer>,
}

impl Recording for CpuRecording {
    fn replay(&self) -> BackendResult<()> {
        self.prepared.run(&self.buffers, &[], &[])
    }
}

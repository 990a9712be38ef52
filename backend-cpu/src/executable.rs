//! A plan as phases of tasks, ready for the team.

use std::sync::Arc;

use heapwise_core::backend::{BackendResult, Buffer, Executable, Kernel, Plan, Recording};

use crate::closure::Calls;
use crate::device::Queue;
use crate::kernels::{Phase, Phases, WORKSPACE, Workspace};
use crate::memory::Allocation;
use crate::operand::Slots;
use crate::simd::{Level, with_isa};
use crate::team::Schedule;

pub struct CpuExecutable(Arc<Prepared>);

struct Prepared {
    queue: Arc<Queue>,
    stages: Vec<Stage>,
    scratch: Option<u64>,
}

/// What the team is recruited for. A closure has a stage to itself, so that no helper spins on a
/// core that its own threads could use.
enum Stage {
    Phases(Vec<Box<dyn Phase>>, Schedule),
    Closure(Calls),
}

impl CpuExecutable {
    pub fn new(plan: &Plan, level: Level, queue: Arc<Queue>) -> BackendResult<Self> {
        let (mut stages, mut scratch, threads) = (Vec::new(), None, queue.team.members());
        let is_own = |step: &Kernel| !matches!(step, Kernel::Custom(_));
        for steps in plan.steps.chunk_by(|first, second| is_own(first) && is_own(second)) {
            if let [Kernel::Custom(step)] = steps {
                stages.push(Stage::Closure(Calls::new(step, threads)?));
                continue;
            }
            let mut phases = Phases::new(threads, plan.slots.len());
            for step in steps {
                with_isa!(level, isa => phases.add(isa, step))?;
            }
            let (phases, scratch_bytes) = phases.finish();
            scratch = scratch.max(scratch_bytes);
            let schedule = Schedule::new(phases.iter().map(|phase| phase.tasks()));
            stages.push(Stage::Phases(phases, schedule));
        }
        Ok(Self(Arc::new(Prepared { queue, stages, scratch })))
    }
}

impl Prepared {
    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        let workspaces = self.queue.lock()?;
        let (workspaces, team): (&Allocation, _) = (&workspaces, self.queue.team);
        // SAFETY: the locked queue keeps other work off the buffers. The team finishes a phase
        // before it starts the next, the tasks of a phase write different elements, and the
        // engine puts a slot that a step writes in none of its other operands.
        let slots = unsafe { Slots::new(buffers) };
        self.stages.iter().try_for_each(|stage| match stage {
            Stage::Closure(calls) => calls.run(team, slots),
            Stage::Phases(phases, schedule) => team.run(schedule, &|phase, task, member| {
                let start = workspaces.start().cast::<f32>().wrapping_add(member * WORKSPACE);
                // SAFETY: there is a workspace for each member, who runs one task at a time.
                let workspace = unsafe { std::slice::from_raw_parts_mut(start, WORKSPACE) };
                phases[phase].run(task, slots, Workspace::new(workspace));
            }),
        })
    }
}

fn check(buffers: &[Buffer]) -> BackendResult<()> {
    buffers.iter().try_for_each(|buffer| buffer.native::<Allocation>().map(drop))
}

impl Executable for CpuExecutable {
    fn scratch(&self) -> &[u64] {
        self.0.scratch.as_slice()
    }

    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        check(buffers)?;
        self.0.run(buffers)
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
        self.prepared.run(&self.buffers)
    }
}

//! A plan as phases of tasks, ready for the team.

use std::sync::Arc;

use heapwise_core::backend::{BackendResult, Buffer, Executable, Plan, Recording};

use crate::device::Queue;
use crate::kernels::{Phase, Phases, WORKSPACE, Workspace};
use crate::memory::Allocation;
use crate::operand::Slots;
use crate::simd::{Level, with_isa};
use crate::team::Schedule;

pub struct CpuExecutable(Arc<Prepared>);

struct Prepared {
    queue: Arc<Queue>,
    phases: Vec<Box<dyn Phase>>,
    schedule: Schedule,
    scratch: Option<u64>,
}

impl CpuExecutable {
    pub fn new(plan: &Plan, level: Level, queue: Arc<Queue>) -> BackendResult<Self> {
        let mut phases = Phases::new(queue.team.members(), plan.slots.len());
        for step in &plan.steps {
            with_isa!(level, isa => phases.add(isa, step))?;
        }
        let (phases, scratch) = phases.finish();
        let schedule = Schedule::new(phases.iter().map(|phase| phase.tasks()));
        Ok(Self(Arc::new(Prepared { queue, phases, schedule, scratch })))
    }
}

impl Prepared {
    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        let workspaces = self.queue.lock();
        let workspaces: &Allocation = &workspaces;
        // SAFETY: the locked queue keeps other work off the buffers. The team finishes a phase
        // before it starts the next, the tasks of a phase write different elements, and the
        // engine puts a slot that a step writes in none of its other operands.
        let slots = unsafe { Slots::new(buffers) };
        self.queue.team.run(&self.schedule, &|phase, task, member| {
            let start = workspaces.start().cast::<f32>().wrapping_add(member * WORKSPACE);
            // SAFETY: there is a workspace for each member, who runs one task at a time.
            let workspace = unsafe { std::slice::from_raw_parts_mut(start, WORKSPACE) };
            self.phases[phase].run(task, slots, Workspace::new(workspace));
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

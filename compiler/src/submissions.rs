//! Divides the steps into plans: at each loop and branch, at each copy that only the host can make,
//! and wherever one submission would take too long.

use foldhash::HashMap;
use heapwise_backend::{Plan, Residency, Step, Transfer};
use heapwise_graph::steps::{Control, Slot};

use crate::assign::Assigned;
use crate::{Context, transfers};

/// Steps that go to the device together.
#[derive(Debug)]
pub struct Part {
    pub plan: Plan,
    /// Which slot of the whole each of the plan's is. A part that is alone has them all, in order.
    pub slots: Vec<usize>,
    /// Whether a stop before it leaves each given tensor with either its old value or its new one.
    pub may_stop_before: bool,
}

#[derive(Debug)]
pub enum Command {
    /// Runs the part at this place.
    Run(usize),
    /// Copies from host memory that kernels cannot read, to the start of a slot.
    Upload(Transfer),
    /// Copies from the start of a slot to such memory, at the offset.
    Download(Transfer),
    Repeat(usize, Vec<Command>),
    /// The first commands if the u32 in this slot is not 0, and else the second.
    Branch(usize, [Vec<Command>; 2]),
}

/// Takes the steps.
pub(crate) fn divide(
    assigned: &mut Assigned,
    context: &Context<'_>,
    tensors: &[Slot],
) -> (Vec<Part>, Vec<Command>) {
    let steps = std::mem::take(&mut assigned.steps);
    let is_out_of_reach = |shard: &crate::Shard| {
        !context.target.limits.reads_host_memory
            && context.sharding(tensors, shard.tensor).residency == Residency::Host
    };
    let mut divider = Divider {
        assigned,
        context,
        is_out_of_reach: assigned.bound.iter().map(is_out_of_reach).collect(),
        half_written: half_written(&steps, assigned, context.request.given.len()),
        count: steps.len(),
        steps: steps.into_iter(),
        block: 0,
        parts: Vec::new(),
    };
    let commands = divider.commands();
    (divider.parts, commands)
}

/// For each step, whether some given tensor is written both before it and from it on.
fn half_written(steps: &[Step], assigned: &Assigned, given: usize) -> Vec<bool> {
    let written = |at: usize| {
        let shards = steps[at].outputs().into_iter().filter_map(|out| assigned.bound.get(out.slot));
        shards.map(|shard| shard.tensor).filter(move |&tensor| tensor < given)
    };
    let mut last_write = vec![0; given];
    (0..steps.len()).for_each(|at| written(at).for_each(|tensor| last_write[tensor] = at));
    let mut end = 0;
    let is_inside = |at: usize| {
        let is_inside = at < end;
        end = written(at).map(|tensor| last_write[tensor] + 1).fold(end, usize::max);
        is_inside
    };
    (0..steps.len()).map(is_inside).collect()
}

struct Divider<'a> {
    assigned: &'a Assigned,
    context: &'a Context<'a>,
    /// For each bound slot, whether kernels cannot touch it.
    is_out_of_reach: Vec<bool>,
    half_written: Vec<bool>,
    count: usize,
    /// Those that are left, and the block that the first is in.
    steps: std::vec::IntoIter<Step>,
    block: usize,
    parts: Vec<Part>,
}

impl Divider<'_> {
    /// Takes blocks, up to the end of the loop or the arm that they are in.
    fn commands(&mut self) -> Vec<Command> {
        let mut commands = Vec::new();
        loop {
            while self.next_step() < self.assigned.ends[self.block] {
                commands.push(self.host_copy().unwrap_or_else(|| self.part()));
            }
            self.block += 1;
            let command = match self.assigned.control.get(self.block - 1) {
                Some(&Control::Repeat(count)) => Command::Repeat(count, self.commands()),
                Some(&Control::If(slot)) => {
                    Command::Branch(slot, [self.commands(), self.commands()])
                }
                Some(Control::Else | Control::End) | None => return commands,
            };
            commands.push(command);
        }
    }

    fn next_step(&self) -> usize {
        self.count - self.steps.len()
    }

    /// The place among a step's operands of one that kernels cannot touch. Only a copy has one.
    fn host_operand(&self, step: &Step) -> Option<usize> {
        step.operands().iter().position(|view| self.is_out_of_reach.get(view.slot) == Some(&true))
    }

    fn host_copy(&mut self) -> Option<Command> {
        let operand = self.host_operand(self.steps.as_slice().first()?)?;
        let copy = transfers::of_copy(&self.steps.next()?);
        Some(if operand == 0 { Command::Upload(copy) } else { Command::Download(copy) })
    }

    /// Takes as many steps as one submission holds.
    fn part(&mut self) -> Command {
        let (first, mut plan, mut length) = (self.next_step(), Plan::default(), 0);
        for step in &self.steps.as_slice()[..self.assigned.ends[self.block] - first] {
            let load = plan.load + self.context.target.pace.load(step);
            if length > 0 && (load > 1.0 || self.host_operand(step).is_some()) {
                break;
            }
            (plan.load, length) = (load, length + 1);
        }
        plan.steps = self.steps.by_ref().take(length).collect();

        let (sizes, mut slots) = (&self.assigned.sizes, Vec::new());
        if length == self.count {
            slots.extend(0..sizes.len());
        } else {
            let mut numbers = HashMap::default();
            for view in plan.steps.iter_mut().flat_map(Step::operands_mut) {
                view.slot = *numbers.entry(view.slot).or_insert_with(|| {
                    slots.push(view.slot);
                    slots.len() - 1
                });
            }
        }
        plan.slots = slots.iter().map(|&slot| sizes[slot]).collect();
        if !self.assigned.ring.is_empty() {
            plan.transfers =
                transfers::find(&plan, |slot| self.assigned.ring.contains(&slots[slot]));
        }
        self.parts.push(Part { plan, slots, may_stop_before: !self.half_written[first] });
        Command::Run(self.parts.len() - 1)
    }
}

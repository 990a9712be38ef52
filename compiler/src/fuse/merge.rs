//! Lets one step replace several, when no other step could tell.

use std::ops::Deref;

use heapwise_backend::{Residency, Step, View};
use smallvec::SmallVec;

use crate::legalize::long_sums;
use crate::{Context, Sequence};

/// How many of a slot's users are searched for a step to merge with, so that planning stays linear.
pub(super) const REACH: usize = 64;

/// A step, the places of those that it replaces, and the one of them that it takes.
pub(super) struct Fusion {
    pub step: Box<Step>,
    pub members: SmallVec<[usize; 4]>,
    pub at: usize,
}

pub(super) struct Merger<'a> {
    pub sequence: &'a Sequence,
    pub context: &'a Context<'a>,
}

impl Deref for Merger<'_> {
    type Target = Sequence;

    fn deref(&self) -> &Sequence {
        self.sequence
    }
}

impl Merger<'_> {
    /// Accepts `merged` in place of the `members`, if that is safe and the device runs it.
    pub fn offer(&self, members: &[usize], merged: Step) -> Option<Fusion> {
        let is_new = |(index, &at): (usize, &usize)| {
            !members[..index].contains(&at) && self.run_together(members[0], at)
        };
        if !members.iter().enumerate().all(is_new)
            || !self.has_plain_operands(&merged)
            || !self.loses_nothing(members, &merged)
        {
            return None;
        }
        // Only a map or a reduction could still be cut into shorter steps.
        let target = self.context.target;
        if merged.elementwise().is_none()
            && (target.pace.is_too_long(&merged) || long_sums::blocks(&merged, target).is_some())
        {
            return None;
        }
        let can_move = |to: usize| members.iter().all(|&from| self.can_move(from, to, members));
        let at = members.iter().copied().find(|&to| can_move(to))?;
        self.context.may_fuse(&merged).then(|| Fusion {
            step: Box::new(merged),
            members: members.into(),
            at,
        })
    }

    /// Whether each operand is one buffer on the device, and no output is another operand too. A map or
    /// a reduction may have any operand that it reads in order, since it is cut where that is.
    fn has_plain_operands(&self, step: &Step) -> bool {
        let operands = step.operands();
        let uses = |out: &View| operands.iter().filter(|view| view.slot == out.slot).count();
        let is_plain = |view: &View| {
            let sharding = self.context.sharding(&self.slots, view.slot);
            sharding.count() == 1 && sharding.residency == Residency::Device
                || step.elementwise().is_some() && view.is_contiguous()
        };
        step.outputs().iter().all(|out| uses(out) == 1)
            && operands.iter().all(|view| is_plain(view))
    }

    /// Whether a slot is a temporary that only these steps use.
    pub fn is_private(&self, slot: usize, members: &[usize]) -> bool {
        self.is_temporary(slot) && self.users(slot).iter().all(|user| members.contains(user))
    }

    /// Whether nothing needs the results that `merged` does not write.
    fn loses_nothing(&self, members: &[usize], merged: &Step) -> bool {
        let results = members.iter().filter_map(|&at| self.step(at)).flat_map(Step::outputs);
        results.filter(|out| !writes(merged, out.slot)).all(|lost| {
            self.is_private(lost.slot, members)
                && merged.inputs().iter().all(|input| input.slot != lost.slot)
        })
    }

    /// Whether a step passes no other that shares a slot with it which either one writes.
    fn can_move(&self, from: usize, to: usize, members: &[usize]) -> bool {
        let Some(step) = self.step(from).filter(|_| from != to) else { return true };
        let passes_none = |rivals: &std::collections::BTreeSet<usize>| {
            rivals.range(from.min(to)..from.max(to)).all(|at| members.contains(at))
        };
        step.inputs().iter().all(|view| passes_none(self.writers(view.slot)))
            && step.outputs().iter().all(|view| passes_none(self.users(view.slot)))
    }
}

fn writes(step: &Step, slot: usize) -> bool {
    step.outputs().iter().any(|out| out.slot == slot)
}

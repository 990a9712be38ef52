//! Replaces several steps by one, when no other step could tell.

use std::collections::BTreeSet;

use heapwise_backend::{Step, View};

use crate::Residency;
use crate::graph::Value;
use crate::passes::uses::Uses;
use crate::passes::{Target, blocking};

/// How many of a value's users are searched for a step to merge with, so that planning stays linear.
pub(super) const REACH: usize = 64;

/// Steps at fixed places, and the places that use each value.
pub(super) struct Merger<'a> {
    values: &'a [Value],
    steps: Vec<Option<Step>>,
    uses: Uses,
    target: Target<'a>,
}

impl<'a> Merger<'a> {
    pub fn new(values: &'a [Value], steps: Vec<Step>, target: Target<'a>) -> Self {
        let uses = Uses::new(values.len(), &steps);
        Self { values, steps: steps.into_iter().map(Some).collect(), uses, target }
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps.into_iter().flatten().collect()
    }

    pub fn step(&self, at: usize) -> Option<&Step> {
        self.steps[at].as_ref()
    }

    /// The places of the steps that use a view's value.
    pub fn users(&self, view: &View) -> &BTreeSet<usize> {
        &self.uses.users[view.slot]
    }

    /// The step that makes a temporary, if `view` is all of it, in order.
    pub fn maker(&self, view: &View) -> Option<(usize, &Step)> {
        let value = &self.values[view.slot];
        let at = *self.users(view).first()?;
        (value.is_temporary() && view.is_whole(value.len())).then_some((at, self.step(at)?))
    }

    /// The one step that writes a temporary, if that writes all of it, in order.
    pub fn sole_writer(&self, view: &View) -> Option<(usize, &Step)> {
        let value = &self.values[view.slot];
        let writers = &self.uses.writers[view.slot];
        let at = *writers.first().filter(|_| value.is_temporary() && writers.len() == 1)?;
        let step = self.step(at)?;
        step.outputs()[0].is_whole(value.len()).then_some((at, step))
    }

    /// Puts `merged` in place of the `members`, if that is safe and the device runs it.
    pub fn offer(&mut self, members: &[usize], merged: Step) -> Option<()> {
        let distinct = members.iter().collect::<BTreeSet<_>>().len() == members.len();
        if !distinct || !self.has_plain_operands(&merged) || !self.loses_nothing(members, &merged) {
            return None;
        }
        // Only a primitive could still be cut into shorter steps.
        let is_too_long = self.target.pace.is_too_long(&merged)
            || blocking::blocks(&merged, self.target).is_some();
        if !merged.is_primitive() && is_too_long {
            return None;
        }
        let can_move = |to: usize| members.iter().all(|&from| self.can_move(from, to, members));
        let at = members.iter().copied().find(|&to| can_move(to))?;
        (merged.is_primitive() || (self.target.supports)(&merged)).then(|| {
            members.iter().for_each(|&member| self.take(member));
            self.put(at, merged);
        })
    }

    /// Whether each operand is one buffer on the device, and no output is another operand too.
    fn has_plain_operands(&self, step: &Step) -> bool {
        let operands = step.operands();
        let uses = |out: &View| operands.iter().filter(|view| view.slot == out.slot).count();
        let is_plain = |view: &View| {
            let sharding = self.values[view.slot].sharding(self.target.max_buffer);
            sharding.count() == 1 && sharding.residency == Residency::Device
        };
        step.outputs().iter().all(|out| uses(out) == 1)
            && operands.iter().all(|view| is_plain(view))
    }

    /// Whether each result that `merged` does not write is a temporary that only members use.
    fn loses_nothing(&self, members: &[usize], merged: &Step) -> bool {
        let results = members.iter().filter_map(|&at| self.step(at)).flat_map(Step::outputs);
        results.filter(|out| !writes(merged, out.slot)).all(|lost| {
            self.values[lost.slot].is_temporary()
                && self.users(lost).iter().all(|user| members.contains(user))
                && merged.inputs().iter().all(|input| input.slot != lost.slot)
        })
    }

    /// Whether a step passes no other that shares a value with it which either one writes.
    fn can_move(&self, from: usize, to: usize, members: &[usize]) -> bool {
        let Some(step) = self.step(from) else { return false };
        step.operands().iter().all(|view| {
            let rivals =
                if writes(step, view.slot) { &self.uses.users } else { &self.uses.writers };
            rivals[view.slot].range(from.min(to)..from.max(to)).all(|at| members.contains(at))
        })
    }

    fn take(&mut self, at: usize) {
        if let Some(step) = self.steps[at].take() {
            self.uses.remove(at, &step);
        }
    }

    fn put(&mut self, at: usize, step: Step) {
        self.uses.add(at, &step);
        self.steps[at] = Some(step);
    }
}

fn writes(step: &Step, value: usize) -> bool {
    step.outputs().iter().any(|out| out.slot == value)
}

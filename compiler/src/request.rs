//! Where a graph's parameters lie, and where its results are to go.

use std::cell::RefCell;

use foldhash::HashMap;
use heapwise_backend::{Residency, Step, View};
use heapwise_graph::steps::{Life, Slot};

use crate::{Sharding, Target};

pub struct Request<'a> {
    /// The tensors that exist before a run. No two share memory, unless neither is writable.
    pub given: &'a [Given],
    /// For each parameter, a view whose slot is a place in `given`.
    pub arguments: &'a [View],
    /// One for each result.
    pub destinations: &'a [Destination],
    /// The memory for the tensors that a run makes.
    pub residency: Residency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Given {
    pub sharding: Sharding,
    /// Whether nothing but the graph needs its old contents.
    pub is_writable: bool,
    /// Whether it is another library's bools, in which any byte but 0 is true.
    pub has_loose_bools: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Destination {
    /// Any view of any tensor.
    Anywhere,
    /// A new tensor, in the layout in which it is computed.
    AsComputed,
    /// All of a new tensor, in row-major order.
    Dense,
    /// All of this given tensor, in row-major order.
    Over(usize),
}

/// What every pass is told.
pub(crate) struct Context<'a> {
    pub request: &'a Request<'a>,
    pub target: &'a Target<'a>,
    /// The device's answer for each form of step, since a model's layers repeat.
    answers: RefCell<HashMap<Step, bool>>,
}

impl<'a> Context<'a> {
    pub fn new(request: &'a Request<'a>, target: &'a Target<'a>) -> Self {
        Self { request, target, answers: RefCell::default() }
    }

    pub fn sharding(&self, slots: &[Slot], slot: usize) -> Sharding {
        let Slot { dtype, shape, life } = &slots[slot];
        let residency = match life {
            Life::Given => return self.request.given[slot].sharding,
            Life::Result => self.request.residency,
            Life::Temporary | Life::Carried => Residency::Device,
            Life::Offloaded => Residency::Host,
        };
        self.target.limits.sharding(residency, *dtype, shape)
    }

    /// Whether the device has a kernel for a step.
    pub fn runs(&self, step: &Step) -> bool {
        let ask = |supports: &dyn Fn(&Step) -> bool| {
            *self.answers.borrow_mut().entry(step.form().0).or_insert_with_key(supports)
        };
        step.is_primitive() || self.target.supports.is_some_and(ask)
    }

    pub fn may_fuse(&self, step: &Step) -> bool {
        self.target.supports.is_none() || self.runs(step)
    }
}

//! What a backend is asked to run.

use std::collections::HashMap;
use std::ops::Deref;

use crate::{DType, Layout, Step};

/// Kernels to run in order, on numbered buffers.
///
/// The engine guarantees of every step:
/// - No output is empty, and only that of a reduction maps two indices to one element.
/// - A slot that the step writes is in none of its other operands.
/// - Each view lies inside its slot, which is under 2 GiB, and each axis is shorter than 2^31, so
///   element indices and byte offsets fit in an `i32`.
///
/// A kernel leaves alone every byte outside its output views, the other half of a 32-bit word
/// included. Offsets have no alignment beyond that of one element.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The least size in bytes of each slot's buffer, a multiple of 256.
    pub slots: Vec<u64>,
    /// The kernels.
    pub steps: Vec<Step>,
    /// The steps that bring an operand from host memory, in order. A backend may run them like any
    /// other step, or follow [`actions`](Self::actions) to overlap them with earlier ones.
    pub transfers: Vec<Transfer>,
    /// The estimated share of what a driver's watchdog lets one submission hold. A backend that
    /// gathers runs submits them before their loads add up to much more than 1.
    pub load: f64,
    /// For some steps, by their index, which of its [tilings](crate::Backend::tilings) to take.
    pub tilings: HashMap<usize, u32>,
}

/// A step that copies neighbouring bytes from host memory to the start of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Which step it is.
    pub step: usize,
    /// How many steps must have finished before it starts. No less than for the transfer before.
    pub after: usize,
    /// The slot that it reads.
    pub source: usize,
    /// The first byte that it reads.
    pub offset: u64,
    /// The slot that it writes.
    pub target: usize,
    /// How much it copies.
    pub bytes: u64,
}

/// What a backend with a second queue for copies does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Runs this step on the main queue.
    Run(usize),
    /// Starts a copy on the second queue, behind all that is on either queue so far.
    Start(Transfer),
    /// Makes the main queue wait until this many of the plan's copies have finished.
    Await(usize),
}

impl Plan {
    /// Whether it is one step, as most eager ops are. Those wait for the host more than for their kernel, and meet
    /// ever new lengths, so a kernel that serves many lengths is better for them than one that must be compiled.
    pub fn is_lone_step(&self) -> bool {
        self.steps.len() == 1
    }

    /// The steps, with each transfer started as early as it can be and awaited in its own place.
    pub fn actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        let mut unstarted = self.transfers.iter().peekable();
        let mut awaited = 0;
        for step in 0..self.steps.len() {
            while let Some(transfer) = unstarted.next_if(|transfer| transfer.after <= step) {
                actions.push(Action::Start(*transfer));
            }
            let is_transfer = self.transfers.get(awaited).is_some_and(|next| next.step == step);
            awaited += usize::from(is_transfer);
            actions.push(if is_transfer { Action::Await(awaited) } else { Action::Run(step) });
        }
        actions
    }
}

/// A typed, strided view of one slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// Which buffer of the plan.
    pub slot: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements are, counted in elements from the start of the buffer.
    pub layout: Layout,
}

impl View {
    /// The same slot and type, seen through another layout.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { slot: self.slot, dtype: self.dtype, layout }
    }

    /// The same elements, with two axes exchanged.
    pub fn transposed(&self, first: usize, second: usize) -> Self {
        self.with_layout(self.transpose(first, second))
    }

    /// Keeps `length` indices of an axis, from `start`.
    pub fn part(&self, axis: usize, start: usize, length: usize) -> Self {
        self.with_layout(self.narrow(axis, start, length))
    }

    /// Adds axes of length 1 at the end, so that the view broadcasts along the leading ones.
    pub fn leading(&self, rank: usize) -> Self {
        let added = self.rank()..rank;
        self.with_layout(added.fold(self.layout.clone(), |layout, at| layout.insert_axis(at, 1)))
    }
}

impl Deref for View {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

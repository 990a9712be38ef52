//! The nodes that a stage has traced so far, for code that looks back from a value to what made it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use heapwise_core::Tensor;

use crate::code::{Node, Slot};
use crate::ops::{Call, Outcome};
use crate::values::Held;

#[derive(Default)]
pub struct History<'a> {
    /// By the slot of each output: the node, and its inputs.
    makers: HashMap<Slot, (&'a Node, Arc<[Held]>)>,
    /// The slots whose tensors are the same whenever the stage is replayed.
    steady: HashSet<Slot>,
}

/// An input of a node.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub slot: Slot,
    pub value: &'a Held,
}

impl<'a> Input<'a> {
    pub fn of(c: &Call<'a>, place: usize) -> Self {
        Self { slot: c.node.input(place), value: c.held(place) }
    }

    /// Whether the host has its elements, and each is this number.
    pub fn is_all(self, number: f32) -> bool {
        matches!(self.value, Held::Known(array) if array.floats().all(|own| own == number))
    }

    /// Its one element, if the host has that.
    pub fn number(self) -> Option<f32> {
        let Held::Known(array) = self.value else { return None };
        (array.len() == 1).then(|| array.floats().sum())
    }

    /// The tensor, if it is on the device.
    pub fn on_device(self) -> Option<&'a Tensor> {
        if let Held::Tensor(tensor) = self.value { Some(tensor) } else { None }
    }

    /// The tensor, which is uploaded if need be.
    pub fn tensor(self, c: &Call<'_>) -> Outcome {
        Call::new(c.node, std::slice::from_ref(self.value), c.device).tensor(0)
    }
}

impl<'a> History<'a> {
    pub fn record(&mut self, node: &'a Node, inputs: Vec<Held>) {
        let mut given = node.inputs.iter().zip(&inputs);
        if !given.any(|(&slot, value)| self.varies(Input { slot, value })) {
            self.steady.extend(&node.outputs);
        }
        let inputs = Arc::<[Held]>::from(inputs);
        self.makers.extend(node.outputs.iter().map(|&slot| (slot, (node, inputs.clone()))));
    }

    pub fn record_constant(&mut self, slot: Slot) {
        self.steady.insert(slot);
    }

    pub fn is_steady(&self, slot: Slot) -> bool {
        self.steady.contains(&slot)
    }

    /// Whether it may differ between replays. What the host knows does not.
    pub fn varies(&self, input: Input<'_>) -> bool {
        !input.value.tensors().is_empty() && !self.is_steady(input.slot)
    }

    pub fn maker(&self, of: Input<'_>) -> Option<&'a Node> {
        self.makers.get(&of.slot).map(|(node, _)| *node)
    }

    /// The inputs of the node that made a value, if it has this op and so many.
    pub fn inputs<const N: usize>(&self, of: Input<'_>, op: &str) -> Option<[Input<'_>; N]> {
        let (node, inputs) = self.makers.get(&of.slot)?;
        let input = |place: usize| Input { slot: node.inputs[place], value: &inputs[place] };
        (node.op.name == op && inputs.len() == N).then(|| std::array::from_fn(input))
    }
}

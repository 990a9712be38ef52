//! A stretch of instructions that has been traced, and what it holds for.

use std::sync::Arc;

use heapwise_core::{DType, Program, Tensor};

use super::machine::Frame;
use crate::Result;
use crate::code::Slot;
use crate::values::{Array, Held};

pub struct Stage {
    /// Its first instruction, and the one at which the run goes on.
    pub start: usize,
    pub end: usize,
    /// What the host must read before that.
    pub needed: Option<Needed>,
    /// The slots that it reads. Their tensors, in this order, are the program's arguments.
    pub guards: Vec<Guard>,
    /// None is needed where nothing is computed.
    pub program: Option<Program>,
    /// The slots that it writes, and that are needed later.
    pub results: Vec<(Slot, Recipe)>,
    /// About how much of the device's memory the program holds.
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Needed {
    pub slot: Slot,
    /// Whether it follows from shapes and constants alone, so that one read serves every replay.
    pub is_steady: bool,
}

/// What a slot must hold for a stage to be replayed.
pub struct Guard {
    pub slot: Slot,
    pub form: Form,
    /// If the program changes it in place: the slot that it then goes to.
    pub becomes: Option<Slot>,
}

/// A value, less the elements of its tensors on the device.
pub enum Form {
    Absent,
    Known(Array),
    Tensor(DType, Vec<usize>),
    Sequence(Vec<Form>),
}

/// How to make a value after the program has run.
pub enum Recipe {
    Fixed(Held),
    Tensor(Origin),
    Sequence(Vec<Origin>),
}

/// A place among the program's inputs or its results.
#[derive(Clone, Copy)]
pub enum Origin {
    Input(usize),
    Result(usize),
}

impl Form {
    pub fn of(value: &Held) -> Self {
        let of_tensor = |tensor: &Arc<Tensor>| Self::Tensor(tensor.dtype(), tensor.shape().into());
        match value {
            Held::Absent => Self::Absent,
            Held::Known(array) => Self::Known(array.clone()),
            Held::Tensor(tensor) => of_tensor(tensor),
            Held::Sequence(items) => Self::Sequence(items.iter().map(of_tensor).collect()),
        }
    }

    pub fn fits(&self, value: &Held) -> bool {
        match (self, value) {
            (Self::Absent, Held::Absent) => true,
            (Self::Known(own), Held::Known(array)) => own == array,
            (_, Held::Tensor(tensor)) => self.fits_tensor(tensor),
            (Self::Sequence(forms), Held::Sequence(items)) => {
                forms.len() == items.len()
                    && forms.iter().zip(items).all(|(form, item)| form.fits_tensor(item))
            }
            _ => false,
        }
    }

    fn fits_tensor(&self, tensor: &Tensor) -> bool {
        matches!(self, Self::Tensor(dtype, shape) if *dtype == tensor.dtype() && shape == tensor.shape())
    }
}

impl Stage {
    pub fn holds_for(&self, at: usize, frame: &Frame) -> bool {
        let fits = |own: &Guard| own.form.fits(frame.get(&own.slot).unwrap_or(&Held::Absent));
        self.start == at && self.guards.iter().all(fits)
    }

    /// Keeps what the host has read for it, if that will not change.
    pub fn remember(&mut self, read: Array) {
        if let Some(Needed { slot, .. }) = self.needed.take_if(|own| own.is_steady) {
            let results = self.results.iter_mut().filter(|(own, _)| *own == slot);
            results.for_each(|(_, recipe)| *recipe = Recipe::Fixed(read.clone().into()));
        }
    }

    pub fn run(&mut self, frame: &mut Frame) -> Result<()> {
        let (mut inputs, mut state) = (Vec::new(), Vec::new());
        for Guard { slot, becomes, .. } in &self.guards {
            // State leaves the frame, since a tensor is written in place only if nothing shares it.
            match becomes.and_then(|_| frame.remove(slot)) {
                Some(Held::Tensor(tensor)) => state.push(Arc::unwrap_or_clone(tensor)),
                _ => inputs.extend(
                    frame
                        .get(slot)
                        .into_iter()
                        .flat_map(Held::tensors)
                        .map(|own| Tensor::clone(own)),
                ),
            }
        }
        let outcome = match &mut self.program {
            Some(program) => program.call(&inputs, &mut state),
            None => Ok(Vec::new()),
        };
        let moves = self.guards.iter().filter_map(|own| Some((own.slot, own.becomes?)));
        for ((old, new), tensor) in moves.zip(state) {
            frame.insert(if outcome.is_ok() { new } else { old }, tensor.into());
        }
        let results = outcome?;
        let tensor = |origin: &Origin| match *origin {
            Origin::Input(place) => Arc::new(inputs[place].clone()),
            Origin::Result(place) => Arc::new(results[place].clone()),
        };
        frame.extend(self.results.iter().map(|(slot, recipe)| match recipe {
            Recipe::Fixed(value) => (*slot, value.clone()),
            Recipe::Tensor(origin) => (*slot, Held::Tensor(tensor(origin))),
            Recipe::Sequence(origins) => {
                (*slot, Held::Sequence(origins.iter().map(tensor).collect()))
            }
        }));
        Ok(())
    }
}

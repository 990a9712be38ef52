//! Traces instructions into a stage, as far as it can without a value from the device.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use heapwise_core::{Tensor, Tracer};

use super::machine::{Frame, Machine};
use super::stage::{Form, Guard, Needed, Origin, Recipe, Stage};
use crate::code::{ABSENT, Instruction, Node, Slot};
use crate::ops::spelled::{self, History};
use crate::ops::{Call, Stop};
use crate::values::Held;
use crate::{Error, Result};

struct Trace<'a> {
    machine: &'a Machine,
    frame: &'a Frame,
    tracer: Tracer,
    /// The constants that it has read, with stand-ins for their tensors.
    constants: Frame,
    /// The same for the slots of the frame, and the order in which it met them.
    arguments: Frame,
    order: Vec<Slot>,
    written: BTreeMap<Slot, Held>,
    history: History<'a>,
}

/// What follows an instruction.
enum Next {
    At(usize),
    /// The stage ends before it, and the host may have to read a slot.
    End(Option<Slot>),
}

pub fn trace(machine: &Machine, frame: &Frame, start: usize) -> Result<Stage> {
    let (constants, arguments, order, written, history) = Default::default();
    let tracer = Tracer::new(&machine.device);
    let mut trace = Trace { machine, frame, tracer, constants, arguments, order, written, history };
    let mut at = start;
    loop {
        match trace.step(at)? {
            Next::At(next) => at = next,
            Next::End(needed) => return trace.finish(start, at, needed),
        }
    }
}

impl<'a> Trace<'a> {
    fn step(&mut self, at: usize) -> Result<Next> {
        match self.machine.code.instructions.get(at) {
            None | Some(Instruction::Turn(_)) => return Ok(Next::End(None)),
            Some(Instruction::Node(node)) => return self.node(node, at),
            Some(Instruction::Moves(moves)) => {
                let values = moves.iter().map(|own| Ok((own.to, self.read(own.from)?)));
                let values = values.collect::<Result<Vec<_>>>()?;
                self.written.extend(values);
            }
            Some(&Instruction::JumpUnless { condition, to }) => match self.read(condition)? {
                Held::Absent => return Ok(Next::At(to)),
                Held::Tensor(_) => return Ok(Next::End(Some(condition))),
                Held::Known(array) if array.words() == [0] => return Ok(Next::At(to)),
                Held::Known(array) if array.len() == 1 => {}
                _ => return Err(Error::invalid("the condition of an If must be one element")),
            },
        }
        Ok(Next::At(at + 1))
    }

    fn node(&mut self, node: &'a Node, at: usize) -> Result<Next> {
        let inputs = node.inputs.iter().map(|&slot| self.read(slot)).collect::<Result<Vec<_>>>()?;
        let call = Call::new(node, &inputs, &self.machine.device);
        match spelled::find(&self.history, &call)
            .map_or_else(|| call.evaluate(), |y| Ok(vec![y.into()]))
        {
            Ok(results) => {
                self.history.record(node, inputs);
                let outputs = node.outputs.iter().copied().zip(results);
                self.written.extend(outputs.filter(|(slot, _)| *slot != ABSENT));
                Ok(Next::At(at + 1))
            }
            Err(Stop::Needs(place)) => Ok(Next::End(Some(node.inputs[place]))),
            Err(Stop::Invalid(problem)) => Err(Error::Node { node: node.to_string(), problem }),
            Err(Stop::Engine(cause)) => Err(Error::Op { node: node.to_string(), cause }),
        }
    }

    fn read(&mut self, slot: Slot) -> Result<Held> {
        let met = self.arguments.get(&slot).or_else(|| self.constants.get(&slot));
        if let Some(value) = self.written.get(&slot).or(met) {
            return Ok(value.clone());
        }
        // Ops on a weight itself would run at once, and each stage would keep its own result.
        if let Some(constant) = self.machine.constants.get(&slot) {
            let value = constant.try_map(|own| self.tracer.constant(own).map(Arc::new))?;
            self.history.record_constant(slot);
            return Ok(self.constants.entry(slot).or_insert(value).clone());
        }
        let given = self.frame.get(&slot).unwrap_or(&Held::Absent);
        let value = given.try_map(|own| self.tracer.stand_in(own).map(Arc::new))?;
        self.order.push(slot);
        Ok(self.arguments.entry(slot).or_insert(value).clone())
    }

    /// The output that an argument can become in place: one that is bound to it, and keeps its type.
    /// Only a last stage does so, since a run that fails must leave the state as it was.
    fn becomes(&self, slot: Slot, form: &Form, end: usize) -> Option<Slot> {
        let Machine { bindings, deaths, code, .. } = self.machine;
        let output = bindings.iter().find(|own| own.input == slot)?.output;
        let is_last_use = end == code.instructions.len() && deaths[slot] <= end;
        let is_alone = bindings.iter().filter(|own| own.output == output).count() == 1;
        let is_alike = matches!(form, Form::Tensor(..)) && form.fits(self.written.get(&output)?);
        (is_last_use && is_alone && is_alike).then_some(output)
    }

    fn finish(mut self, start: usize, end: usize, needed: Option<Slot>) -> Result<Stage> {
        let mut results = Results::default();
        let (mut guards, mut new_state) = (Vec::new(), Vec::new());
        for slot in std::mem::take(&mut self.order) {
            let form = Form::of(&self.arguments[&slot]);
            let becomes = self.becomes(slot, &form, end);
            match becomes.and_then(|output| self.written.remove(&output)) {
                Some(Held::Tensor(new)) => new_state.push(Some(Tensor::clone(&new))),
                _ => self.arguments[&slot].tensors().iter().for_each(|stand_in| {
                    results.add_input(stand_in);
                    new_state.push(None);
                }),
            }
            guards.push(Guard { slot, form, becomes });
        }
        let live = self.written.iter().filter(|(slot, _)| self.machine.deaths[**slot] > end);
        let recipes = live.map(|(&slot, value)| (slot, results.recipe(value))).collect();

        let computes = !results.returned.is_empty() || new_state.iter().any(Option::is_some);
        let in_use = || self.machine.device.memory().device.in_use;
        let before = in_use();
        let program = computes.then(|| self.tracer.finish(&results.returned, &new_state));
        let (program, bytes) = (program.transpose()?, in_use().saturating_sub(before));
        let needed = needed.map(|slot| Needed { slot, is_steady: self.history.is_steady(slot) });
        Ok(Stage { start, end, needed, guards, program, results: recipes, bytes })
    }
}

/// What a program returns: each tensor once, and none that is one of its inputs.
#[derive(Default)]
struct Results {
    origins: HashMap<*const Tensor, Origin>,
    inputs: usize,
    returned: Vec<Tensor>,
}

impl Results {
    fn add_input(&mut self, stand_in: &Arc<Tensor>) {
        self.origins.insert(Arc::as_ptr(stand_in), Origin::Input(self.inputs));
        self.inputs += 1;
    }

    fn origin(&mut self, tensor: &Arc<Tensor>) -> Origin {
        *self.origins.entry(Arc::as_ptr(tensor)).or_insert_with(|| {
            self.returned.push(Tensor::clone(tensor));
            Origin::Result(self.returned.len() - 1)
        })
    }

    fn recipe(&mut self, value: &Held) -> Recipe {
        match value {
            Held::Absent | Held::Known(_) => Recipe::Fixed(value.clone()),
            Held::Tensor(tensor) => Recipe::Tensor(self.origin(tensor)),
            Held::Sequence(items) => {
                Recipe::Sequence(items.iter().map(|own| self.origin(own)).collect())
            }
        }
    }
}

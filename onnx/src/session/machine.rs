//! Takes a run through the code: it replays stages, and does between them what no program can.

use std::sync::Arc;

use foldhash::HashMap;
use heapwise_core::Device;

use super::bind::{self, Binding};
use super::cache::Cache;
use super::stage::Stage;
use super::{SessionOptions, load, trace};
use crate::code::{Code, Instruction, RANDOM_KEY, Slot, Turn};
use crate::values::{Array, Held};
use crate::{Error, Model, Result};

/// The slots that have values.
pub type Frame = HashMap<Slot, Held>;

/// The most elements that the host reads to decide a shape or a setting.
const MAX_READ: usize = 1 << 20;

pub struct Machine {
    pub device: Device,
    pub code: Code,
    /// See [`Code::deaths`].
    pub deaths: Vec<usize>,
    pub constants: Frame,
    pub bindings: Vec<Binding>,
    pub cache: Cache,
    max_turns: u64,
    /// The device's count of them when the weights were uploaded.
    recoveries: u64,
}

impl Machine {
    pub fn load(model: &Model, device: &Device, options: &SessionOptions) -> Result<Self> {
        let linked = &model.0.linked;
        let mut code = linked.code.clone();
        let bindings = bind::bind(model, &options.bindings, &mut code)?;
        let recoveries = device.counters().recoveries;
        let constants = load::load(&mut code, &linked.constants, device);
        model.0.source.verify()?;
        let mut deaths = code.deaths();
        // A run that fails leaves the state as it was.
        bindings
            .iter()
            .for_each(|own| deaths[own.input] = deaths[own.input].max(code.instructions.len()));
        Ok(Self {
            device: device.clone(),
            code,
            deaths,
            constants: constants?,
            bindings,
            cache: Cache::default(),
            max_turns: options.max_turns,
            recoveries,
        })
    }

    /// Whether the model has a random op.
    pub fn draws(&self) -> bool {
        self.deaths[RANDOM_KEY] > 0
    }

    /// Whether the device has been lost and recovered since they were uploaded.
    pub fn has_lost_its_weights(&self) -> bool {
        self.device.counters().recoveries != self.recoveries
    }

    pub fn value<'a>(&'a self, frame: &'a Frame, slot: Slot) -> Option<&'a Held> {
        frame.get(&slot).or_else(|| self.constants.get(&slot))
    }

    pub async fn run(&mut self, frame: &mut Frame) -> Result<()> {
        self.cache.begin_run();
        let (mut at, mut turns) = (0, 0);
        while let Some(instruction) = self.code.instructions.get(at) {
            if let Instruction::Turn(turn) = instruction {
                at = self.turn(frame, at, turn.clone(), &mut turns).await?;
                continue;
            }
            let mut stage = match self.cache.take(at, frame) {
                Some(stage) => stage,
                None => trace::trace(self, frame, at)?,
            };
            let outcome = self.run_stage(&mut stage, frame).await;
            at = stage.end;
            self.cache.put(stage);
            outcome?;
        }
        Ok(())
    }

    async fn run_stage(&mut self, stage: &mut Stage, frame: &mut Frame) -> Result<()> {
        stage.run(frame)?;
        if stage.end < self.code.instructions.len() {
            frame.retain(|&slot, _| self.deaths[slot] > stage.end);
        }
        if let Some(needed) = stage.needed
            && let Some(read) = self.read(frame, needed.slot).await?
        {
            stage.remember(read);
        }
        Ok(())
    }

    /// Waits for a tensor, and keeps its elements in its slot. `None` if the slot has no tensor.
    async fn read(&mut self, frame: &mut Frame, slot: Slot) -> Result<Option<Array>> {
        let Some(held) = frame.get_mut(&slot).or(self.constants.get_mut(&slot)) else {
            return Ok(None);
        };
        if let Held::Tensor(tensor) = held {
            if tensor.len() > MAX_READ {
                return Err(Error::invalid(format_args!(
                    "it takes a shape or a setting from a tensor of over {MAX_READ} elements"
                )));
            }
            *held = Array::download(tensor).await?.into();
        }
        Ok(if let Held::Known(array) = held { Some(array.clone()) } else { None })
    }

    /// Gives the instruction that comes next.
    async fn turn(
        &mut self,
        frame: &mut Frame,
        at: usize,
        turn: Turn,
        turns: &mut u64,
    ) -> Result<usize> {
        match turn {
            Turn::Begin { name, counter, limit, condition, index, exit } => {
                let mut numbers = [i64::MAX; 3];
                for (slot, number) in [counter, limit, condition].into_iter().zip(&mut numbers) {
                    match self.read(frame, slot).await?.map(|own| own.integers()).as_deref() {
                        None => {}
                        Some(&[own]) => *number = own,
                        Some(_) => {
                            return Err(failed(
                                &name,
                                "its count and its condition must be one element each",
                            ));
                        }
                    }
                }
                let [count, limit, holds] = numbers;
                if count >= limit || holds == 0 {
                    return Ok(exit);
                }
                *turns += 1;
                if *turns > self.max_turns {
                    let most = self.max_turns;
                    return Err(failed(
                        &name,
                        format!("the run is past `max_turns`, which is {most}"),
                    ));
                }
                frame.insert(counter, Array::scalar(count + 1).into());
                frame.insert(index, Array::scalar(count).tensor(&self.device)?.into());
                Ok(at + 1)
            }
            Turn::End { appended, carried, begin } => {
                // A stage holds for one value of what is known, so what changes goes to the device.
                for slot in carried.into_iter().chain(appended.iter().map(|own| own.from)) {
                    let held = frame.remove(&slot).unwrap_or_default();
                    frame.insert(slot, held.on(&self.device)?);
                }
                for own in appended {
                    match (frame.remove(&own.from), frame.get_mut(&own.to)) {
                        (Some(Held::Tensor(item)), Some(Held::Sequence(items))) => items.push(item),
                        _ => return Err(Error::invalid("a loop can collect only tensors")),
                    }
                }
                Ok(begin)
            }
        }
    }
}

fn failed(name: &Arc<str>, problem: impl Into<String>) -> Error {
    Error::Node { node: format!("the loop `{name}`"), problem: problem.into() }
}

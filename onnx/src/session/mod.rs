//! A model on a device.
//!
//! A run goes through the model's instructions in stages. Each stage is traced once for the shapes
//! that it meets, into one program of the engine. It ends only where the host needs a value that the
//! device computes, or at the edge of a loop's body, so most models are one stage.

mod bind;
mod cache;
mod load;
mod machine;
mod options;
mod outputs;
mod stage;
mod trace;

use std::fmt;
use std::path::Path;

use heapwise_core::{Device, Program, random};
pub use options::SessionOptions;
pub use outputs::Outputs;

use crate::code::{DOUBLES, RANDOM_KEY};
use crate::values::Held;
use crate::{Error, Model, Result, Value};
use bind::Binding;
use machine::{Frame, Machine};

/// A model whose weights are on a device, with the programs that it has compiled for it.
pub struct Session {
    model: Model,
    options: SessionOptions,
    machine: Machine,
    /// The value of each bound input, by slot, in the layout that the machine keeps it in.
    state: Frame,
    runs: u64,
}

impl Session {
    /// Opens a model's file, and loads it with the default options.
    pub fn open(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::new(&Model::open(path)?, device, &SessionOptions::default())
    }

    /// Uploads a model's weights, and computes what depends on them alone. A model that has ops or
    /// types which heapwise lacks is refused, with all of them named.
    pub fn new(model: &Model, device: &Device, options: &SessionOptions) -> Result<Self> {
        let missing = model.missing().filter(|&what| !(options.f64_as_f32 && what == DOUBLES));
        let missing = Vec::from_iter(missing.map(String::from));
        if !missing.is_empty() {
            return Err(Error::Unsupported { missing });
        }
        let machine = Machine::load(model, device, options)?;
        let (model, options) = (model.clone(), options.clone());
        Ok(Self { model, options, machine, state: Frame::default(), runs: 0 })
    }

    /// The model, which lists the inputs and outputs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// What it was loaded with.
    pub fn options(&self) -> &SessionOptions {
        &self.options
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.machine.device
    }

    /// Runs the model on named inputs. The first run with a new set of shapes compiles a program,
    /// which later ones replay.
    ///
    /// It only queues the work, unless a shape or a branch depends on what the device computes.
    #[cfg(not(target_family = "wasm"))]
    pub fn run<'a, V: Into<Value>>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Result<Outputs> {
        pollster::block_on(self.run_async(inputs))
    }

    /// As `run`. It yields only on the web, and blocks elsewhere.
    pub async fn run_async<'a, V: Into<Value>>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Result<Outputs> {
        let given = self.check(inputs.into_iter().map(|(name, value)| (name, value.into())))?;
        let mut frame = Frame::default();
        for (place, value) in given {
            let slot = self.machine.code.inputs[place];
            match self.binding_of_input(place) {
                Some(binding) => self.state.insert(slot, binding.swap(&value.into())?),
                None => frame.insert(slot, value.into()),
            };
        }
        if self.machine.has_lost_its_weights() {
            self.machine = Machine::load(&self.model, self.device(), &self.options)?;
        }
        self.execute(frame).await
    }

    /// What the next run will take for a [bound](SessionOptions::bind) input. Keeping it during that
    /// run costs a copy.
    pub fn state(&self, input: &str) -> Result<Value> {
        let place = self.place_of(input)?;
        let binding = self.binding_of_input(place);
        let binding = binding.ok_or_else(|| Error::argument(input, "is bound to no output"))?;
        let held = self.state.get(&binding.input).cloned().unwrap_or_default();
        Ok(binding.swap(&held.on(self.device())?)?.into_value(self.device())?)
    }

    /// The programs of the latest run, which print their steps.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.machine.cache.latest_programs()
    }

    fn binding_of_input(&self, place: usize) -> Option<Binding> {
        let slot = self.machine.code.inputs[place];
        self.machine.bindings.iter().copied().find(|own| own.input == slot)
    }

    fn place_of(&self, name: &str) -> Result<usize> {
        let ports = self.model.inputs();
        ports.iter().position(|port| port.name == name).ok_or_else(|| {
            let names = Vec::from_iter(ports.iter().map(|port| port.name.as_str())).join(", ");
            Error::argument(name, format_args!("is not an input of the model, which has {names}"))
        })
    }

    /// Gives each value with its place among the model's inputs.
    fn check<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, Value)>,
    ) -> Result<Vec<(usize, Value)>> {
        let ports = self.model.inputs();
        let mut is_given = vec![false; ports.len()];
        let mut given = Vec::new();
        for (name, value) in inputs {
            let place = self.place_of(name)?;
            let ty = &ports[place].ty;
            if !ty.takes(&value) {
                let got = value.describe();
                return Err(Error::argument(name, format_args!("must be {ty}, not {got}")));
            }
            let device = self.device();
            if let Some(other) = value.tensors().iter().find(|own| own.device() != device) {
                let other = other.device();
                return Err(Error::argument(name, format_args!("is on {other}, not on {device}")));
            }
            is_given[place] = true;
            given.push((place, value));
        }
        for ((port, is_given), slot) in ports.iter().zip(is_given).zip(&self.machine.code.inputs) {
            let is_optional = matches!(port.ty, crate::Type::Optional(_));
            if !(is_given || is_optional || self.state.contains_key(slot)) {
                let ty = &port.ty;
                return Err(Error::argument(&port.name, format_args!("is missing: give {ty}")));
            }
        }
        Ok(given)
    }

    async fn execute(&mut self, mut frame: Frame) -> Result<Outputs> {
        if self.machine.draws() {
            // An odd factor keeps the keys of neighbouring seeds apart.
            let seed = self.options.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            frame.insert(RANDOM_KEY, random::key(self.device(), seed ^ self.runs)?.into());
        }
        self.runs += 1;
        frame.extend(self.state.drain());
        let outcome = self.machine.run(&mut frame).await;
        for binding in &self.machine.bindings {
            let slot = if outcome.is_ok() { binding.output } else { binding.input };
            let value = self.machine.value(&frame, slot).cloned();
            self.state.extend(value.map(|value| (binding.input, value)));
        }
        outcome?;
        let is_bound = |place| self.machine.bindings.iter().any(|own| own.output_place == place);
        let slots = self.machine.code.outputs.iter().enumerate();
        let values = slots.filter(|&(place, _)| !is_bound(place)).map(|(place, &slot)| {
            let held = self.machine.value(&frame, slot).cloned().unwrap_or(Held::Absent);
            Ok((place, held.into_value(self.device())?))
        });
        Ok(Outputs::new(self.model.clone(), values.collect::<Result<_>>()?))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({:?} on {})", self.model, self.device())
    }
}

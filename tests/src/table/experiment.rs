//! Runs one problem in one mode.

use std::sync::Arc;

use fastrand::Rng;
use heapwise_core::backend::Backend;
use heapwise_core::{Device, DeviceOptions, Error, Program, Tensor, compile};

use super::compare::compare;
use super::mode::{Execution, Mode};
use super::transfer::overwrite;
use super::{Operand, Problem};
use crate::case::Outcome;
use crate::lab::Lab;
use crate::oracle::Array;
use crate::wrappers::Shared;

pub struct Experiment {
    pub pose: Box<dyn Fn() -> Problem + Send + Sync>,
    pub mode: Mode,
    pub execution: Execution,
    pub seed: u64,
}

impl Experiment {
    /// Compares the outputs and the state with the oracle's after every step.
    pub fn verify(&self, lab: &Lab) -> Outcome {
        let (problem, options, rng) = self.set_up(&lab.table_options);
        let check = || -> Outcome {
            let mut run = Run::new(self, &problem, lab.guarded_device(&options)?, rng)?;
            let least_steps = if self.execution == Execution::Replayed { 2 } else { 1 };
            for step in 0..problem.steps.max(least_steps) {
                if step > 0 {
                    run.renew_inputs()?;
                }
                let outputs = run.step()?;
                let expected = problem.solve(&run.host_inputs, &mut run.host_state);
                assert_eq!(outputs.len(), expected.len(), "the number of outputs");
                for (i, (tensor, array)) in run.state.iter().zip(&run.host_state).enumerate() {
                    compare(&format!("state {i} after step {step}"), tensor, array)?;
                }
                for (i, (tensor, array)) in outputs.iter().zip(&expected).enumerate() {
                    compare(&format!("output {i} of step {step}"), tensor, array)?;
                }
            }
            Ok(())
        };
        check().map_err(|error| format!("{error}\n  {}", self.setting(&problem, &options)).into())
    }

    /// Queues the first step on a backend that only has to prepare it.
    pub fn rehearse(&self, backend: Arc<dyn Backend>) -> Outcome {
        let (problem, options, rng) = self.set_up(&DeviceOptions::default());
        let device = Device::from_backend(Box::new(Shared(backend)), &options)?;
        Run::new(self, &problem, device, rng)?.step()?;
        Ok(())
    }

    fn set_up(&self, base: &DeviceOptions) -> (Problem, DeviceOptions, Rng) {
        let (problem, mut rng) = ((self.pose)(), Rng::with_seed(self.seed));
        let options = self.mode.options(base, &problem, &mut rng);
        (problem, options, rng)
    }

    /// What the case's name leaves out.
    fn setting(&self, problem: &Problem, options: &DeviceOptions) -> String {
        let operands = problem.inputs.iter().chain(&problem.state);
        let operands: Vec<_> = operands.map(|o| format!("{} {:?}", o.dtype, o.shape)).collect();
        let limit = options.max_buffer.map(|bytes| format!(", max_buffer {bytes}"));
        format!("({:?}{}; {})", self.execution, limit.unwrap_or_default(), operands.join(", "))
    }
}

/// The operands of a problem, on the host and on a device.
struct Run<'a> {
    experiment: &'a Experiment,
    problem: &'a Problem,
    device: Device,
    rng: Rng,
    host_inputs: Vec<Array>,
    host_state: Vec<Array>,
    inputs: Vec<Tensor>,
    state: Vec<Tensor>,
    program: Option<Program>,
}

impl<'a> Run<'a> {
    fn new(
        experiment: &'a Experiment,
        problem: &'a Problem,
        device: Device,
        mut rng: Rng,
    ) -> Result<Self, Error> {
        let mut draw = |operands: &[Operand]| -> Result<(Vec<_>, Vec<_>), Error> {
            let arrays: Vec<_> = operands.iter().map(|operand| operand.draw(&mut rng)).collect();
            let tensors =
                arrays.iter().map(|array| experiment.mode.placement.place(&device, array));
            let tensors = tensors.collect::<Result<_, _>>()?;
            Ok((arrays, tensors))
        };
        let (host_inputs, inputs) = draw(&problem.inputs)?;
        let (host_state, state) = draw(&problem.state)?;
        let program = None;
        let mut run = Self {
            experiment,
            problem,
            device,
            rng,
            host_inputs,
            host_state,
            inputs,
            state,
            program,
        };
        if experiment.execution != Execution::Eager {
            run.program = Some(run.compile()?);
        }
        if experiment.execution == Execution::Compiled {
            run.renew_inputs()?;
        }
        Ok(run)
    }

    /// The inputs that a program takes as arguments; it captures the rest.
    fn arguments(&self) -> Vec<Tensor> {
        let inputs = self.inputs.iter().zip(&self.problem.inputs);
        inputs
            .filter(|(_, operand)| !operand.is_constant)
            .map(|(tensor, _)| tensor.clone())
            .collect()
    }

    fn compile(&self) -> Result<Program, Error> {
        compile(&self.arguments(), &self.state, |stand_ins, state| {
            let mut inputs = self.inputs.clone();
            let variables =
                inputs.iter_mut().zip(&self.problem.inputs).filter(|(_, o)| !o.is_constant);
            variables.zip(stand_ins).for_each(|((input, _), stand_in)| *input = stand_in.clone());
            (self.problem.formula.on_engine)(&inputs, state)
        })
    }

    fn renew_inputs(&mut self) -> Result<(), Error> {
        for (i, operand) in self.problem.inputs.iter().enumerate().filter(|(_, o)| !o.is_constant) {
            let array = operand.draw(&mut self.rng);
            if self.experiment.execution == Execution::Replayed {
                overwrite(&mut self.inputs[i], &array)?;
            } else {
                self.inputs[i] = self.experiment.mode.placement.place(&self.device, &array)?;
            }
            self.host_inputs[i] = array;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Vec<Tensor>, Error> {
        let arguments = self.arguments();
        match &mut self.program {
            Some(program) => Ok(program.run(&arguments, &mut self.state)?.to_vec()),
            None => (self.problem.formula.on_engine)(&self.inputs, &mut self.state),
        }
    }
}

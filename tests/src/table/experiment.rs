//! Runs one problem in one mode.

use std::sync::Arc;

use fastrand::Rng;
use heapwise_backend::Backend;
use heapwise_core::{Device, DeviceOptions, Error, Program, Tensor, compile};

use super::Problem;
use super::compare::compare;
use super::mode::{EAGER, Execution, Mode};
use super::transfer::{Placement, overwrite};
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

    /// The same problem on dense tensors, an op at a time.
    pub fn eager(self) -> Self {
        Self { mode: EAGER, execution: Execution::Eager, ..self }
    }

    /// Queues the first step on a backend that only has to prepare it.
    pub fn rehearse(&self, backend: Arc<dyn Backend>) -> Outcome {
        let (problem, options, rng) = self.set_up(&DeviceOptions::default());
        let device = Device::from_backend(Box::new(Shared(backend)), &options)?;
        Run::new(self, &problem, device, rng)?.step()?;
        Ok(())
    }

    pub(super) fn set_up(&self, base: &DeviceOptions) -> (Problem, DeviceOptions, Rng) {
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
    problem: &'a Problem,
    placement: Placement,
    execution: Execution,
    device: Device,
    rng: Rng,
    host_inputs: Vec<Array>,
    host_state: Vec<Array>,
    /// With their padding. A program would copy an argument that is not dense, so it takes these
    /// and makes the views itself.
    stored_inputs: Vec<Tensor>,
    state: Vec<Tensor>,
    program: Option<Program>,
}

impl<'a> Run<'a> {
    fn new(
        experiment: &Experiment,
        problem: &'a Problem,
        device: Device,
        mut rng: Rng,
    ) -> Result<Self, Error> {
        let (placement, execution) = (experiment.mode.placement, experiment.execution);
        let device = experiment.mode.home(&device, problem);
        let [host_inputs, host_state] = [&problem.inputs, &problem.state]
            .map(|operands| Vec::from_iter(operands.iter().map(|operand| operand.draw(&mut rng))));
        let store = |array: &Array| placement.store(&device, array);
        let place = |array: &Array| placement.view(&store(array)?, array.shape());
        let mut run = Self {
            stored_inputs: host_inputs.iter().map(store).collect::<Result<_, _>>()?,
            state: host_state.iter().map(place).collect::<Result<_, _>>()?,
            program: None,
            problem,
            placement,
            execution,
            device,
            rng,
            host_inputs,
            host_state,
        };
        if execution != Execution::Eager {
            run.program = Some(run.compile()?);
        }
        if execution == Execution::Compiled {
            run.renew_inputs()?;
        }
        Ok(run)
    }

    /// Which inputs change from step to step. A program takes them, and captures the rest.
    fn variables(&self) -> impl Iterator<Item = usize> + use<'a> {
        let inputs = &self.problem.inputs;
        (0..inputs.len()).filter(|&i| !inputs[i].is_constant)
    }

    fn arguments(&self) -> Vec<Tensor> {
        self.variables().map(|i| self.stored_inputs[i].clone()).collect()
    }

    fn compile(&self) -> Result<Program, Error> {
        compile(&self.arguments(), &self.state, |stand_ins, state| {
            let mut stored = self.stored_inputs.clone();
            self.variables().zip(stand_ins).for_each(|(i, stand_in)| stored[i] = stand_in.clone());
            (self.problem.formula.on_engine)(&self.views(&stored)?, state)
        })
    }

    fn views(&self, stored: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let inputs = stored.iter().zip(&self.problem.inputs);
        inputs.map(|(tensor, operand)| self.placement.view(tensor, &operand.shape)).collect()
    }

    fn renew_inputs(&mut self) -> Result<(), Error> {
        for i in self.variables() {
            let array = self.problem.inputs[i].draw(&mut self.rng);
            if self.execution == Execution::Replayed {
                overwrite(&mut self.stored_inputs[i], &array)?;
            } else {
                self.stored_inputs[i] = self.placement.store(&self.device, &array)?;
            }
            self.host_inputs[i] = array;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Vec<Tensor>, Error> {
        let arguments = self.arguments();
        let outputs = match &mut self.program {
            Some(program) => program.run(&arguments, &mut self.state)?.to_vec(),
            None => (self.problem.formula.on_engine)(
                &self.views(&self.stored_inputs)?,
                &mut self.state,
            )?,
        };
        // Rows pass bad indices on purpose, to see that they touch nothing.
        self.state = self.state.drain(..).map(Tensor::ignoring_bad_indices).collect();
        Ok(outputs.into_iter().map(Tensor::ignoring_bad_indices).collect())
    }
}

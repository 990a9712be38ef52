//! One compiled step: the forward pass, the backward pass and AdamW's update, in place.

use heapwise::prelude::*;
use heapwise::{Dynamic, Program, Result, compile_dynamic, value_and_grad};

use crate::adapter::{Adapter, matrices};
use crate::model::Model;

const BETAS: [f32; 2] = [0.9, 0.999];
const EPS: f32 = 1e-8;
const WEIGHT_DECAY: f32 = 0.01;

pub struct Trainer<'a> {
    model: &'a Model,
    rate: f32,
    /// The most tokens in a row of a batch.
    longest: usize,
    program: Option<Program>,
}

impl<'a> Trainer<'a> {
    pub fn new(model: &'a Model, rate: f32, longest: usize) -> Self {
        Self { model, rate, longest, program: None }
    }

    /// Trains on a batch of ids and targets, and gives the mean loss that they had.
    pub fn step(&mut self, adapter: &mut Adapter, [ids, targets]: &[Tensor; 2]) -> Result<f32> {
        // A number that changes from step to step is an input, so that one program serves them all.
        let corrections = BETAS.map(|beta| 1.0 - beta.powi(adapter.losses.len() as i32 + 1));
        let inputs =
            [ids.clone(), targets.clone(), Tensor::from_slice(ids.device(), &corrections, &[2])?];
        let program = match self.program.take() {
            Some(program) => program,
            None => self.compile(adapter, &inputs)?,
        };
        let loss = self.program.insert(program).call(&inputs, &mut adapter.state)?[0].to_vec()?[0];
        adapter.losses.push(loss);
        Ok(loss)
    }

    /// The lines of its plan that come before the steps.
    pub fn summary(&self) -> String {
        let plan = self.program.as_ref().map(Program::to_string).unwrap_or_default();
        Vec::from_iter(plan.lines().take_while(|line| !line.starts_with('%'))).join("\n")
    }

    fn compile(&self, adapter: &Adapter, inputs: &[Tensor]) -> Result<Program> {
        let dynamic = [0, 1].map(|input| Dynamic::new(input, 1, self.longest));
        compile_dynamic(inputs, &adapter.state, &dynamic, |inputs, state| {
            let (ids, targets, corrections) = (&inputs[0], &inputs[1], inputs[2].unstack(0)?);
            // The gradient of the sum is divided in f32, where that of the mean could vanish in f16.
            let (total, gradients) = value_and_grad(&matrices(state), |own| {
                self.model.loss(&adapter.with_matrices(own), ids, targets)
            })?;
            let count = targets.greater_equal(0)?.astype(DType::F32)?.sum(.., false)?;
            for ([weight, mean, square], gradient) in
                state.as_chunks_mut().0.iter_mut().zip(gradients)
            {
                let gradient = gradient.divide(&count)?;
                *mean = mean.multiply(BETAS[0])?.add(gradient.multiply(1.0 - BETAS[0])?)?;
                *square =
                    square.multiply(BETAS[1])?.add(gradient.square()?.multiply(1.0 - BETAS[1])?)?;
                let size = square.divide(&corrections[1])?.sqrt()?.add(EPS)?;
                let change = mean.divide(&corrections[0])?.divide(size)?.multiply(self.rate)?;
                *weight = weight.multiply(1.0 - self.rate * WEIGHT_DECAY)?.subtract(change)?;
            }
            Ok(vec![total.divide(count)?])
        })
    }
}

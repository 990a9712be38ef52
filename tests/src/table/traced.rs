//! Runs a problem that has no state in the ways that only a [`Tracer`] offers.

use fastrand::Rng;
use heapwise_core::{Device, Program, Tensor, Tracer};

use super::Problem;
use super::compare::compare;
use super::transfer::Placement;
use crate::case::Outcome;
use crate::oracle::Array;

/// A program of a problem's formula, and the constants that it has captured.
pub struct Traced {
    program: Program,
    device: Device,
    host_inputs: Vec<Array>,
    rng: Rng,
}

impl Traced {
    /// `bounds` are the symbolic axes of every input that is not a constant.
    pub fn new(
        mut tracer: Tracer,
        problem: &Problem,
        bounds: &[(usize, usize)],
        seed: u64,
    ) -> Outcome<Self> {
        let (device, mut rng) = (tracer.device().clone(), Rng::with_seed(seed));
        let host_inputs = Vec::from_iter(problem.inputs.iter().map(|input| input.draw(&mut rng)));
        let (mut inputs, mut written) = (Vec::new(), Vec::new());
        for (operand, array) in problem.inputs.iter().zip(&host_inputs) {
            let stored = Placement::Dense.store(&device, array)?;
            written.extend((!operand.is_constant).then_some(None));
            inputs.push(if operand.is_constant {
                stored
            } else {
                tracer.dynamic(&stored, bounds)?
            });
        }
        let outputs = (problem.formula.on_engine)(&inputs, &mut [])?;
        Ok(Self { program: tracer.finish(&outputs, &written)?, device, host_inputs, rng })
    }

    /// Compares a run on fresh inputs with the oracle, and gives the graph that ran. The problem may
    /// have other lengths than the one that was traced.
    pub fn verify(&mut self, problem: &Problem) -> Outcome<String> {
        let mut arguments = Vec::new();
        let inputs = problem.inputs.iter().zip(&mut self.host_inputs);
        for (operand, array) in inputs.filter(|(operand, _)| !operand.is_constant) {
            *array = operand.draw(&mut self.rng);
            arguments.push(Placement::Dense.store(&self.device, array)?);
        }
        let outputs = self.program.call(&arguments, &mut [])?;
        let (expected, graph) = (problem.solve(&self.host_inputs, &mut []), self.program.graph());
        assert_eq!(outputs.len(), expected.len(), "the number of outputs");
        for (i, (tensor, array)) in
            outputs.into_iter().map(Tensor::ignoring_bad_indices).zip(&expected).enumerate()
        {
            compare(&format!("output {i}"), &tensor, array)
                .map_err(|error| format!("{error}\n{graph}"))?;
        }
        Ok(graph)
    }
}

//! The gradient mode: holds a row's vector-Jacobian product to finite differences of the oracle.
//!
//! The outputs are weighed by random cotangents and summed. For each float operand, the slope of that
//! sum along a random direction must be the dot product of the direction with the engine's gradient.
//! One wrong element of a million still shows in f32. The second order is checked likewise, by the
//! curvature along a direction of all the operands together.

use std::sync::Arc;

use fastrand::Rng;
use heapwise_backend::Backend;
use heapwise_core::{DType, Device, DeviceOptions, Error, Tensor, compile, grad, vjp};

use super::mode::{Execution, SECOND_ORDER};
use super::transfer::download;
use super::{Experiment, Operand, Problem, Slope};
use crate::case::{Outcome, Skipped};
use crate::lab::Lab;
use crate::oracle::{Array, Estimate, Number};
use crate::wrappers::Shared;

/// The step of a difference, as a share of an operand's deviation.
const STEP: f64 = 1e-6;
const STEPS_OF_A_CURVATURE: [f64; 2] = [4e-5, 1e-4];

/// How far off a slope may be, as a share of the size of its terms: some roundings of the coarsest dtype.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 4e-2,
        DType::F16 => 5e-3,
        _ => 2e-5,
    }
}

fn values(array: &Array) -> impl Iterator<Item = f64> + Clone {
    array.elements.iter().map(|number| number.real().value)
}

fn length(terms: impl Iterator<Item = f64>) -> f64 {
    terms.map(|term| term * term).sum::<f64>().sqrt()
}

/// Random numbers like an array, which are 0 where that is not finite.
fn noise(like: &Array, deviation: f64, rng: &mut Rng) -> Array {
    let draw = |own: f64| if own.is_finite() { deviation * Operand::bell(rng) } else { 0.0 };
    let reals = values(like).map(draw).map(|own| Estimate::nearest(own, like.dtype()));
    Array::from_reals(like.dtype(), like.shape(), reals)
}

fn deviation(array: &Array) -> f64 {
    let finite = values(array).filter(|own| own.is_finite());
    let count = finite.clone().count() as f64;
    let mean = finite.clone().sum::<f64>() / count;
    Some(length(finite.map(|own| own - mean)) / count.sqrt())
        .filter(|&own| own > 0.0)
        .unwrap_or(1.0)
}

impl Problem {
    /// Whether it has floats to vary, and none that sit on kinks or edges.
    pub fn is_differentiable(&self) -> bool {
        let floats = || self.inputs.iter().chain(&self.state).filter(|own| own.dtype.is_float());
        floats().next().is_some() && floats().all(|own| own.slope != Slope::Kinked)
    }

    /// The float outputs of one step, and then the floats of the new state.
    fn floats_of(&self, operands: &[Array]) -> Vec<Array> {
        let (inputs, state) = operands.split_at(self.inputs.len());
        let mut state = state.to_vec();
        let outputs = self.solve(inputs, &mut state);
        outputs.into_iter().chain(state).filter(|own| own.dtype().is_float()).collect()
    }

    /// The gradient of each float operand.
    fn pull_back(&self, operands: &[Tensor], cotangents: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let (_, pullback) = vjp(&floats(operands), |new| {
            let mut inputs = with_floats(operands, new);
            let mut state = inputs.split_off(self.inputs.len());
            let outputs = (self.formula.on_engine)(&inputs, &mut state)?;
            Ok(floats(&[outputs, state].concat()))
        })?;
        pullback.apply(&cotangents.to_vec())
    }

    /// The product of the Hessian with a direction of each float operand.
    fn bend(
        &self,
        [operands, cotangents, directions]: [&[Tensor]; 3],
    ) -> Result<Vec<Tensor>, Error> {
        grad(&floats(operands), |new| {
            let gradients = self.pull_back(&with_floats(operands, new), cotangents)?;
            let slope = |(own, by): (&Tensor, &Tensor)| {
                own.multiply(by)?.astype(DType::F32)?.sum(.., false)
            };
            let slopes =
                gradients.iter().zip(directions).map(slope).collect::<Result<Vec<_>, _>>()?;
            Tensor::stack(&slopes, 0)?.sum(0, false)
        })
    }
}

fn floats(tensors: &[Tensor]) -> Vec<Tensor> {
    tensors.iter().filter(|own| own.dtype().is_float()).cloned().collect()
}

fn with_floats(tensors: &[Tensor], floats: &[Tensor]) -> Vec<Tensor> {
    let mut floats = floats.iter();
    let choose = |own: &Tensor| {
        own.dtype().is_float().then(|| floats.next()).flatten().unwrap_or(own).clone()
    };
    tensors.iter().map(choose).collect()
}

impl Experiment {
    /// Has `backend` prepare the backward pass, and checks nothing.
    pub fn rehearse_gradient(&self, backend: Arc<dyn Backend>) -> Outcome {
        let (problem, options, mut rng) = self.set_up(&DeviceOptions::default());
        let device = Device::from_backend(Box::new(Shared(backend)), &options)?;
        let operands = problem.inputs.iter().chain(&problem.state);
        let arrays = Vec::from_iter(operands.map(|operand| operand.draw(&mut rng)));
        let placement = self.mode.placement;
        let place = |own: &Array| placement.view(&placement.store(&device, own)?, own.shape());
        let store = |all: &[Array]| all.iter().map(place).collect::<Result<Vec<_>, _>>();
        problem.pull_back(&store(&arrays)?, &store(&problem.floats_of(&arrays))?)?;
        Ok(())
    }

    pub fn verify_gradient(&self, lab: &Lab) -> Outcome {
        let (problem, options, mut rng) = self.set_up(&lab.table_options);
        let (device, is_second) =
            (lab.guarded_device(&options)?, self.mode.name == SECOND_ORDER.name);
        let operands = || problem.inputs.iter().chain(&problem.state);
        let arrays = Vec::from_iter(operands().map(|operand| operand.draw(&mut rng)));
        let outputs = problem.floats_of(&arrays);
        let cotangents = Vec::from_iter(outputs.iter().map(|own| noise(own, 1.0, &mut rng)));
        let floats =
            operands().zip(&arrays).enumerate().filter(|(_, (own, _))| own.dtype.is_float());
        let directions = Vec::from_iter(floats.map(|(place, (own, array))| {
            (
                place,
                noise(
                    array,
                    if own.slope == Slope::Smooth { deviation(array) } else { 0.0 },
                    &mut rng,
                ),
            )
        }));

        let all = || arrays.iter().chain(&cotangents).chain(directions.iter().map(|(_, own)| own));
        let placement = self.mode.placement;
        let stored =
            all().map(|own| placement.store(&device, own)).collect::<Result<Vec<_>, _>>()?;
        let differentiate = |stored: &[Tensor], _: &mut [Tensor]| {
            let view = |(own, array): (_, &Array)| placement.view(own, array.shape());
            let views = stored.iter().zip(all()).map(view).collect::<Result<Vec<_>, _>>()?;
            let (operands, rest) = views.split_at(arrays.len());
            let (cotangents, directions) = rest.split_at(cotangents.len());
            if is_second {
                problem.bend([operands, cotangents, directions])
            } else {
                problem.pull_back(operands, cotangents)
            }
        };
        let gradients = match self.execution {
            Execution::Eager => differentiate(&stored, &mut [])?,
            Execution::Compiled | Execution::Replayed => {
                compile(&stored, &[], differentiate)?.call(&stored, &mut [])?
            }
        };
        let mut terms = Vec::new();
        for (gradient, (_, direction)) in gradients.into_iter().zip(&directions) {
            assert_eq!(
                (gradient.dtype(), gradient.shape()),
                (direction.dtype(), direction.shape())
            );
            let found =
                download(&gradient.ignoring_bad_indices())?.into_iter().map(|own| own.real().value);
            terms.push(Vec::from_iter(found.zip(values(direction)).map(|(own, by)| own * by)));
        }

        let tolerance =
            arrays.iter().chain(&outputs).map(|own| tolerance(own.dtype())).fold(0.0, f64::max);
        let loss = Loss {
            problem: &problem,
            arrays: &arrays,
            outputs,
            cotangents: &cotangents,
            tolerance,
        };
        if is_second {
            let curvature = |step: f64| {
                (loss.change(&directions, step) + loss.change(&directions, -step)) / step.powi(2)
            };
            return loss.judge(
                "the curvature",
                &terms.concat(),
                STEPS_OF_A_CURVATURE.map(curvature),
            );
        }
        directions.chunks(1).zip(terms).try_for_each(|(direction, terms)| {
            let slopes = [STEP, -STEP].map(|step| loss.change(direction, step) / step);
            loss.judge(&format!("the slope along operand {}", direction[0].0), &terms, slopes)
        })
    }
}

/// The sum of the outputs times their cotangents.
struct Loss<'a> {
    problem: &'a Problem,
    arrays: &'a [Array],
    outputs: Vec<Array>,
    cotangents: &'a [Array],
    tolerance: f64,
}

impl Loss<'_> {
    /// Each output that counts, with its cotangent.
    fn terms<'t>(&'t self, outputs: &'t [Array]) -> impl Iterator<Item = (Estimate, f64)> + 't {
        let reals = outputs.iter().flat_map(|own| &own.elements).map(|own| own.real());
        reals.zip(self.cotangents.iter().flat_map(values)).filter(|&(_, weight)| weight != 0.0)
    }

    /// What a step does to it, along a direction of the operands at some places.
    fn change(&self, directions: &[(usize, Array)], step: f64) -> f64 {
        let mut moved = self.arrays.to_vec();
        for (place, direction) in directions {
            for (own, by) in moved[*place].elements.iter_mut().zip(values(direction)) {
                *own = Number::Real(Estimate::exact(own.real().value + step * by));
            }
        }
        let outputs = self.problem.floats_of(&moved);
        let pairs = self.terms(&outputs).zip(self.terms(&self.outputs));
        pairs.map(|((new, weight), (old, _))| (new.value - old.value) * weight).sum()
    }

    /// Compares the sum of the engine's terms with two finite differences, which must agree.
    fn judge(&self, what: &str, terms: &[f64], [first, second]: [f64; 2]) -> Outcome {
        // A gradient that cancels to nothing still has the rounding of the terms that it came from.
        let of_outputs = length(self.terms(&self.outputs).map(|(own, weight)| own.value * weight));
        let forward =
            length(self.terms(&self.outputs).map(|(own, weight)| own.tolerance() * weight));
        let size = length(terms.iter().copied()).max(of_outputs);
        let allowed = (self.tolerance + forward / of_outputs.max(f64::MIN_POSITIVE)) * size;
        let (actual, expected) = (terms.iter().sum::<f64>(), (first + second) / 2.0);
        if actual.is_finite() && (actual - expected).abs() <= allowed {
            return Ok(());
        }
        if actual.is_finite() && (first - second).abs() > allowed {
            return Err(Skipped(format!(
                "a kink or a rounding keeps finite differences from {what}"
            ))
            .into());
        }
        Err(format!("{what} is {actual:e}, not {expected:e} within {allowed:.1e}").into())
    }
}

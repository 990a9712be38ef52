//! A training step whose activations are more than the device holds.

use fastrand::Rng;
use heapwise_core::DType::F32;
use heapwise_core::{
    Device, DeviceKind, DeviceOptions, Error, Program, Residency, Tensor, compile, cond, grad, nn,
    scan,
};

use super::assert_close;
use crate::case::Outcome;
use crate::lab::Lab;
use crate::wrappers::{Fault, Faults};

promises![
    a_step_recomputes_or_offloads_to_fit,
    a_step_fits_what_other_tensors_leave,
    small_gradients_hold_no_large_buffers,
    tensors_that_are_each_larger_than_the_device_are_streamed,
    a_step_that_never_fits_says_what_it_needs,
    a_refusal_leaves_the_parameters_as_they_were,
    random_steps_give_the_same_under_a_budget,
];

const ROWS: usize = 128;
const WIDTH: usize = 32;
const ACTIVATION: u64 = (4 * ROWS * WIDTH) as u64;
const LAYERS: usize = 24;

type Model<'a> = &'a dyn Fn(&Tensor, &[Tensor]) -> Result<Tensor, Error>;

fn deep(x: &Tensor, weights: &[Tensor]) -> Result<Tensor, Error> {
    (0..LAYERS).try_fold(x.clone(), |x, layer| nn::linear(&x, &weights[layer % 2])?.sin()?.add(x))
}

/// The program of a step of gradient descent, with its input and its weights.
struct Step {
    program: Program,
    x: [Tensor; 1],
    weights: [Tensor; 2],
}

impl Step {
    fn new(device: &Device, model: Model<'_>) -> Result<Self, Error> {
        let draw =
            |rows, seed| Tensor::random_normal(device, F32, &[rows, WIDTH], seed)?.multiply(0.05);
        let (x, weights) = ([draw(ROWS, 0)?], [draw(WIDTH, 1)?, draw(WIDTH, 2)?]);
        let program = compile(&x, &weights, |x, weights| {
            let gradients =
                grad(&weights.to_vec(), |own| model(&x[0], own)?.square()?.mean(.., false))?;
            for (weight, gradient) in weights.iter_mut().zip(gradients) {
                *weight = weight.subtract(gradient.multiply(0.01)?)?;
            }
            Ok(vec![])
        })?;
        Ok(Self { program, x, weights })
    }

    fn run(&mut self) -> Result<(), Error> {
        self.program.run(&self.x, &mut self.weights).map(drop)
    }

    fn weights(&self) -> Result<Tensor, Error> {
        Tensor::concat(&self.weights, 0)
    }

    /// The weights after two steps, and the plan of the last.
    fn train(device: &Device, model: Model<'_>) -> Result<(Tensor, String), Error> {
        let mut step = Self::new(device, model)?;
        (0..2).try_for_each(|_| step.run())?;
        Ok((step.weights()?, step.program.to_string()))
    }
}

fn with_budget(bytes: u64) -> DeviceOptions {
    let mut options = DeviceOptions::default();
    options.budget = Some(bytes);
    options
}

fn a_step_recomputes_or_offloads_to_fit(lab: &Lab) -> Outcome {
    let unbounded = lab.device()?;
    let expected = Step::train(&unbounded, &deep)?.0.to_vec()?;
    let peak = unbounded.memory().device.peak;
    // A loop's results cannot be recomputed, so they must go to the host.
    let looped = |x: &Tensor, weights: &[Tensor]| {
        let negate = |state: &mut [Tensor], _: &[Tensor]| {
            state[0] = state[0].negative()?;
            Ok(vec![])
        };
        let copy = |x: Tensor| Ok::<_, Error>(scan(&[x], &[], Some(2), negate)?.0.remove(0));
        (0..LAYERS).try_fold(x.clone(), |x, layer| {
            copy(nn::linear(&x, &weights[layer % 2])?.sin()?.add(x)?)
        })
    };
    let cases: [(Model<'_>, _, _, _); 3] = [
        (&deep, true, true, "recomputed"),
        (&looped, false, true, "offloaded"),
        (&looped, false, false, "offloaded"),
    ];
    for (model, no_host_overflow, reads_host_memory, word) in cases {
        let mut options = with_budget(peak * 2 / 5);
        options.no_host_overflow = no_host_overflow;
        let device = lab.discrete_device(&options, reads_host_memory)?;
        let (weights, plan) = Step::train(&device, model)?;
        assert_close(word, &weights, &expected)?;
        assert!(plan.contains(word), "{plan:.200}");
        assert_eq!(device.memory().host.peak == 0, no_host_overflow);
    }
    Ok(())
}

fn a_step_fits_what_other_tensors_leave(lab: &Lab) -> Outcome {
    let device = lab.discrete_device(&with_budget(1024 * ACTIVATION), true)?;
    let (expected, plan) = Step::train(&device, &deep)?;
    assert!(!plan.contains("recomputed"), "{plan:.200}");
    let _pinned =
        Tensor::zeros(&device.with_residency(Residency::Device), F32, &[1000 * ROWS, WIDTH])?;
    let (weights, plan) = Step::train(&device, &deep)?;
    assert!(plan.contains("recomputed"), "{plan:.200}");
    assert_close("the weights", &weights, &expected.to_vec()?)
}

fn small_gradients_hold_no_large_buffers(lab: &Lab) -> Outcome {
    let device = lab.discrete_device(&with_budget(20 * ACTIVATION), true)?;
    let x = [Tensor::random_normal(&device, F32, &[ROWS, WIDTH], 0)?];
    let gains = (0..LAYERS).map(|_| Tensor::ones(&device, F32, &[WIDTH]));
    let mut gains = gains.collect::<Result<Vec<_>, _>>()?;
    let mut step = compile(&x, &gains, |x, gains| {
        let gradients = grad(&gains.to_vec(), |own| {
            let layer = |x: Tensor, gain| nn::softmax(&x.multiply(gain)?, 1)?.add(x);
            own.iter().try_fold(x[0].clone(), layer)?.square()?.mean(.., false)
        })?;
        // Clipping by their norm makes all of them wait.
        let norm = Tensor::concat(&gradients, 0)?.vector_norm(.., 2.0, false)?;
        for (gain, gradient) in gains.iter_mut().zip(gradients) {
            *gain = gain.subtract(gradient.divide(&norm)?)?;
        }
        Ok(vec![])
    })?;
    step.run(&x, &mut gains)?;
    let moved = Tensor::concat(&gains, 0)?.subtract(1)?.vector_norm(.., 2.0, false)?;
    assert_close("the length of the update", &moved, &[1.0])
}

fn tensors_that_are_each_larger_than_the_device_are_streamed(lab: &Lab) -> Outcome {
    let run = |device: &Device| {
        let draw = |seed| Tensor::random_normal(device, F32, &[64 * ROWS, WIDTH], seed);
        let (gradient, mut state) = ([draw(0)?], [draw(1)?, draw(2)?]);
        let mut step = compile(&gradient, &state, |gradient, state| {
            // No fusion can remove this temporary.
            let clipped = gradient[0].cumulative_sum(1)?.tanh()?;
            state[1] = state[1].abs()?.multiply(0.9)?.add(clipped.square()?)?;
            state[0] = state[0].subtract(clipped.divide(state[1].sqrt()?.add(0.1)?)?)?;
            Ok(vec![])
        })?;
        step.run(&gradient, &mut state)?;
        Ok::<_, Error>((state[0].clone(), step.to_string()))
    };
    let expected = run(&lab.device()?)?.0.to_vec()?;
    for reads_host_memory in [true, false] {
        let (weights, plan) =
            run(&lab.discrete_device(&with_budget(48 * ACTIVATION), reads_host_memory)?)?;
        assert_close("the weights", &weights, &expected)?;
        assert!(plan.contains("offloaded"), "{plan:.200}");
    }
    Ok(())
}

fn a_step_that_never_fits_says_what_it_needs(lab: &Lab) -> Outcome {
    let run = |budget| {
        let mut options = with_budget(budget);
        options.no_host_overflow = true;
        lab.discrete_device(&options, true).map(|device| Step::train(&device, &deep))
    };
    let Err(Error::NeverFits { needed, .. }) = run(3 * ACTIVATION)? else {
        return Err("it fits".into());
    };
    assert!(needed.0 < 16 * ACTIVATION, "{needed} is not the least that it needs");
    // Its input and its weights take the rest.
    run(needed.0 + 4 * ACTIVATION)??;
    Ok(())
}

fn a_refusal_leaves_the_parameters_as_they_were(lab: &Lab) -> Outcome {
    let shallow = |x: &Tensor, weights: &[Tensor]| {
        nn::linear(&nn::linear(x, &weights[0])?.sin()?, &weights[1])
    };
    for call in 1.. {
        let faults = Faults::default();
        let mut step =
            Step::new(&lab.faulty_device(&faults, &DeviceOptions::default())?, &shallow)?;
        // The clones make the step find new memory for the weights, and record itself again.
        let (before, _clones) = (step.weights()?.to_vec::<f32>()?, step.weights.clone());
        faults.plant(Fault::Refusals(call));
        let (outcome, has_struck) = (step.run(), faults.clear());
        assert_eq!(
            step.weights()?.to_vec::<f32>()? == before,
            outcome.is_err(),
            "{outcome:?} at call {call}"
        );
        if !has_struck {
            assert!(call > 2, "the step made only {call} calls");
            break;
        }
    }
    Ok(())
}

/// Each op takes any two earlier values, so that lives overlap in every way.
fn random_model(seed: u64, x: &Tensor, weights: &[Tensor]) -> Result<Tensor, Error> {
    let (mut rng, mut values) = (Rng::with_seed(seed), vec![nn::linear(x, &weights[0])?]);
    for _ in 0..40 {
        let (a, b) = (values[values.len() - 1].clone(), values[rng.usize(..values.len())].clone());
        let new = match rng.u8(..10) {
            0 => a.multiply(b.cos()?)?,
            1 => nn::layer_norm(&a, None, None, 1.0)?.add(b)?,
            2 => Tensor::concat(&[a.narrow(0, 1, ROWS - 1)?, b.narrow(0, 0, 1)?], 0)?.tanh()?,
            3 => a.narrow(1, 1, WIDTH - 1)?.pad(&[[0, 1]], 1)?.add(b.sin()?)?,
            4 => nn::gated(
                &nn::linear(&a, &weights[0])?,
                &nn::linear(&a, &weights[1])?,
                nn::Activation::Silu,
            )?
            .add(b)?,
            5 => {
                let mut written = b.sin()?;
                written.assign((..ROWS / 2,), a.narrow(0, 0, ROWS / 2)?)?;
                written
            }
            6 => {
                let turn = |state: &mut [Tensor], _: &[Tensor]| {
                    state[0] = state[0].sin()?;
                    Ok(vec![])
                };
                scan(&[a], &[], Some(2), turn)?.0.remove(0)
            }
            7 => {
                let is_positive = b.sum(.., false)?.greater(-1e9)?;
                cond(
                    &is_positive,
                    &[a, b],
                    |own| Ok(vec![own[0].sin()?]),
                    |own| Ok(vec![own[1].clone()]),
                )?
                .remove(0)
            }
            _ => nn::linear(&a, &weights[rng.usize(..2)])?.add(b)?.sin()?,
        };
        values.push(new);
    }
    Ok(values.swap_remove(40))
}

fn random_steps_give_the_same_under_a_budget(lab: &Lab) -> Outcome {
    // Other devices spend their time on compiling kernels.
    let seeds = if lab.device()?.info().kind == DeviceKind::Cpu { 40 } else { 1 };
    for seed in 0..seeds {
        let (model, unbounded) =
            (|x: &Tensor, weights: &[Tensor]| random_model(seed, x, weights), lab.device()?);
        let expected = Step::train(&unbounded, &model)?.0.to_vec()?;
        let options = with_budget(unbounded.memory().device.peak / 2);
        let (weights, plan) = Step::train(&lab.discrete_device(&options, seed % 2 == 0)?, &model)?;
        assert_close(&format!("seed {seed}"), &weights, &expected)?;
        assert!(
            plan.contains("recomputed") || plan.contains("offloaded"),
            "seed {seed}: {plan:.200}"
        );
    }
    Ok(())
}

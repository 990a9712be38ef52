//! One compiled training step: the forward pass, the backward pass, and SGD with momentum.

mod lora;
mod models;

use heapwise::prelude::*;
use heapwise::{compile, value_and_grad};

use crate::meter::{Meter, Reading, seconds_of};
use crate::{Error, Result, open_reference};
use models::{Model, Parameters};

const RATE: f32 = 1e-3;
const MOMENTUM: f32 = 0.9;

pub fn run(meter: &mut Meter) {
    let shrink = meter.settings.sizes.shrink;
    for model in [Model::Gpt2 { shrink }, Model::ResNet50 { shrink }] {
        let [batch, size] = model.batch_and_size();
        let work = format!("train {} {batch}x{size} {}", model.name(), meter.dtype());
        meter.row(&work, |meter| measure(meter, model).map(Reading::in_microseconds));
    }
    let tokens = meter.settings.sizes.side / 2;
    meter.model_row(&format!("train LoRA 1x{tokens} {}", meter.dtype()), |meter| {
        lora::measure(meter, tokens).map(Reading::in_microseconds)
    });
}

/// The optimiser's state: the parameters, and then a velocity for each.
fn with_velocities(parameters: Vec<Tensor>) -> heapwise::Result<Vec<Tensor>> {
    let zeros = |own: &Tensor| Tensor::zeros(own.device(), own.dtype(), own.shape());
    let velocities = parameters.iter().map(zeros).collect::<heapwise::Result<_>>()?;
    Ok([parameters, velocities].concat())
}

fn descend(state: &mut [Tensor], gradients: Vec<Tensor>) -> heapwise::Result<()> {
    let (parameters, velocities) = state.split_at_mut(gradients.len());
    for ((parameter, velocity), gradient) in parameters.iter_mut().zip(velocities).zip(gradients) {
        *velocity = velocity.multiply(MOMENTUM)?.add(gradient)?;
        *parameter = parameter.subtract(velocity.multiply(RATE)?)?;
    }
    Ok(())
}

fn loss_and_gradients(
    model: Model,
    parameters: &Vec<Tensor>,
    batch: &[Tensor],
) -> heapwise::Result<(Tensor, Vec<Tensor>)> {
    value_and_grad(parameters, |own| model.loss(&mut Parameters::Given(own.iter()), batch))
}

/// Holds the gradients of a small batch to those of the CPU in f32, from the same parameters.
fn check(model: Model, parameters: &Vec<Tensor>, batch: &[Tensor]) -> Result<()> {
    // The share of the whole gradient that rounding may change, through all the layers.
    let tolerance = match parameters[0].dtype() {
        DType::F32 => 0.02,
        DType::F16 => 0.15,
        _ => 0.4,
    };
    let cpu = open_reference(parameters[0].device())?;
    let widen = |own: &Tensor| {
        own.to_device(&cpu)?.astype(if own.dtype().is_float() { DType::F32 } else { own.dtype() })
    };
    let wide = |all: &[Tensor]| all.iter().map(widen).collect::<heapwise::Result<Vec<_>>>();
    let actual = wide(&loss_and_gradients(model, parameters, batch)?.1)?;
    let expected = loss_and_gradients(model, &wide(parameters)?, &wide(batch)?)?.1;
    let squares = |own: &Tensor| Result::Ok(own.square()?.sum(.., false)?.to_vec::<f32>()?[0]);
    let (mut error, mut size) = (0.0, 0.0);
    for (actual, expected) in actual.iter().zip(&expected) {
        (error, size) = (error + squares(&actual.subtract(expected)?)?, size + squares(expected)?);
    }
    match (error / size).sqrt() {
        share if share <= tolerance => Ok(()),
        share => Err(Error::Wrong(format!("the gradient is off by {share} of its length"))),
    }
}

fn measure(meter: &Meter, model: Model) -> Result<Reading> {
    let (device, dtype) = (&meter.device, meter.dtype());
    let (small, mut parameters) = (model.data(device, dtype, [4, 64])?, Vec::new());
    model.loss(&mut Parameters::New(&mut parameters, dtype), &small)?;
    check(model, &parameters, &small)?;

    let batch = model.data(device, dtype, model.batch_and_size())?;
    let mut state = with_velocities(parameters)?;
    let mut step = compile(&batch, &state, |batch, state| {
        let (loss, gradients) =
            loss_and_gradients(model, &state[..state.len() / 2].to_vec(), batch)?;
        descend(state, gradients)?;
        Ok(vec![loss])
    })?;
    meter.time(device, || {
        seconds_of(device, || match step.run(&batch, &mut state)?[0].to_vec::<f32>()?[0] {
            loss if loss.is_finite() => Ok(()),
            loss => Err(Error::Wrong(format!("the loss is {loss}"))),
        })
    })
}

//! Times one step as a compiled chain of repeats.
//!
//! Each repeat takes its input from the one before it, so that they cannot overlap more than in a
//! model, and has weights of its own, so that they come from memory and not from a cache.

use heapwise::prelude::*;
use heapwise::{Program, Tracer};

use super::data::{self, Operand};
use crate::meter::{Meter, Reading, seconds_of};
use crate::{Error, Result, open_reference};

/// About how long a chain, and a sample, should take.
const SAMPLE_SECONDS: f64 = 0.01;

const MAX_REPEATS: u64 = 128;

type Apply = dyn Fn(&[Tensor], &mut [Tensor]) -> heapwise::Result<Vec<Tensor>>;

/// One step, at one size.
pub struct Step {
    pub name: String,
    /// The floating-point operations of its products.
    flops: usize,
    /// The activations. The first comes from the first output of the repeat before.
    inputs: Vec<Operand>,
    /// What each layer has for itself: weights and caches.
    layer: Vec<Operand>,
    /// Whether it writes a few rows to each of `layer`, rather than reading them whole.
    pub writes_layer: bool,
    apply: Box<Apply>,
}

/// A compiled chain, with its tensors.
struct Chain {
    program: Program,
    inputs: Vec<Tensor>,
    layers: Vec<Tensor>,
}

impl Step {
    pub fn new(
        name: impl Into<String>,
        flops: usize,
        (inputs, layer): (Vec<Operand>, Vec<Operand>),
        apply: impl Fn(&[Tensor], &mut [Tensor]) -> heapwise::Result<Vec<Tensor>> + 'static,
    ) -> Self {
        let (name, apply) = (name.into(), Box::new(apply));
        Self { name, flops, inputs, layer, writes_layer: false, apply }
    }

    /// Checks the step, and times one repeat.
    pub fn measure(&self, meter: &Meter) -> Result<Reading> {
        let (device, room) = (&meter.device, meter.settings.sizes.bytes as u64);
        let mut chain = self.chain(device, 1, 1)?;
        let outputs = chain.program.run(&chain.inputs, &mut chain.layers)?;
        let written: u64 = outputs.iter().map(Tensor::bytes).sum();
        device.wait()?;
        let repeats = ((SAMPLE_SECONDS / chain.time(1)?) as u64).min(room / written.max(1));
        let mut repeats = repeats.clamp(1, MAX_REPEATS);
        if repeats > 1 {
            // Weights are reused after more bytes than any cache holds.
            let layer_bytes: u64 = self.layer.iter().map(Operand::bytes).sum();
            let copies = (room / 4).div_ceil(layer_bytes.max(1)).min(repeats);
            let steps = chain.program.kernels().count() * repeats as usize;
            drop(chain);
            chain = self.chain(device, repeats as usize, copies as usize)?;
            // Repeats that have fused would skip the trip through memory that is to be timed.
            if chain.program.kernels().count() < steps {
                (chain, repeats) = (self.chain(device, 1, 1)?, 1);
            }
        }
        self.check(&mut chain)?;
        let runs = (SAMPLE_SECONDS / chain.time(1)?).round().max(1.0) as usize;
        let reading = meter.time(device, || Ok(chain.time(runs)? / repeats as f64))?;

        // The rows that go to a cache are as large as the inputs that they come from.
        let others = if self.writes_layer { &self.inputs[1..] } else { &self.layer };
        let bytes = written + self.inputs.iter().chain(others).map(Operand::bytes).sum::<u64>();
        Ok(reading.in_microseconds().doing(bytes, self.flops as u64))
    }

    fn chain(&self, device: &Device, repeats: usize, copies: usize) -> Result<Chain> {
        let inputs = data::upload(device, &self.inputs, 0, 1)?;
        let layers = data::upload(device, &self.layer, self.inputs.len(), copies)?;
        // Rewrites would compute the repeats that have the same operands only once.
        let mut tracer = Tracer::new(device).without_rewrites();
        let stand_ins = inputs.iter().chain(&layers).map(|example| tracer.stand_in(example));
        let mut stand_ins = stand_ins.collect::<heapwise::Result<Vec<_>>>()?;
        let ((next, state), mut kept) = (stand_ins.split_at_mut(inputs.len()), Vec::new());
        for repeat in 0..repeats {
            let layer = &mut state[repeat % copies * self.layer.len()..][..self.layer.len()];
            let outputs = (self.apply)(next, layer)?;
            let flat = outputs[0].reshape(&[outputs[0].len()])?;
            // An output that cannot be the next input leaves the repeats independent.
            if flat.len() >= next[0].len() && flat.dtype() == next[0].dtype() {
                next[0] = flat.narrow(0, 0, next[0].len())?.reshape(next[0].shape())?;
            }
            kept.extend(outputs);
        }
        let written = next.iter().map(|_| None).chain(state.iter().cloned().map(Some));
        let program = tracer.finish(&kept, &Vec::from_iter(written))?;
        Ok(Chain { program, inputs, layers })
    }

    /// Compares the first repeat of a chain with the reference.
    fn check(&self, chain: &mut Chain) -> Result<()> {
        let mut reference = self.chain(&open_reference(chain.inputs[0].device())?, 1, 1)?;
        let actual = chain.program.run(&chain.inputs, &mut chain.layers)?;
        let expected = reference.program.run(&reference.inputs, &mut reference.layers)?;
        let dtype = chain.inputs[0].dtype();
        let written = chain.layers.iter().zip(&reference.layers).filter(|_| self.writes_layer);
        actual.iter().zip(expected).chain(written).try_for_each(|(a, e)| compare(a, e, dtype))
    }
}

impl Chain {
    /// The seconds for one run, out of `runs` that are queued together.
    fn time(&mut self, runs: usize) -> Result<f64> {
        let Self { program, inputs, layers } = self;
        let all = || (0..runs).try_for_each(|_| Ok(program.run(inputs, layers).map(drop)?));
        Ok(seconds_of(inputs[0].device(), all)? / runs as f64)
    }
}

/// A result in f32 is only as exact as the `activations` that it was made from.
pub fn compare(actual: &Tensor, expected: &Tensor, activations: DType) -> Result<()> {
    let dtype = if expected.dtype() == DType::F32 && activations.is_float() {
        activations
    } else {
        expected.dtype()
    };
    // As a share of the largest element: a few roundings in the dtype.
    let tolerance = match dtype {
        DType::F32 => 1e-4,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 0.0,
    };
    let shape = expected.shape();
    let actual = actual.astype(DType::F32)?.to_vec::<f32>()?;
    let expected = expected.astype(DType::F32)?.to_vec::<f32>()?;
    let limit = tolerance * expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let mut errors =
        actual.iter().zip(&expected).map(|(actual, expected)| (actual - expected).abs());
    match errors.position(|error| error.is_nan() || error > limit) {
        Some(at) => Err(Error::Wrong(format!(
            "element {at} of {shape:?} is {}, not {}",
            actual[at], expected[at]
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_or_a_nan_is_refused() {
        let device = Device::cpu().unwrap();
        let tensor = |last: f32| Tensor::from_slice(&device, &[-2.0, last], &[2]).unwrap();
        assert!(compare(&tensor(1.0001), &tensor(1.0), DType::F32).is_ok());
        for wrong in [1.001, f32::NAN] {
            assert!(matches!(
                compare(&tensor(wrong), &tensor(1.0), DType::F32),
                Err(Error::Wrong(_))
            ));
        }
    }
}

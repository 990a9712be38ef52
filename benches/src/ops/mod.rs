//! Each step of a decoder, timed alone.
//!
//! A step is compiled as a chain of repeats. Each repeat takes its input from the one before it, so
//! that they cannot overlap more than in a model, and has weights of its own, so that they come
//! from memory and not from a cache.

mod data;
mod steps;

use std::time::Instant;

use heapwise::prelude::*;
use heapwise::{Program, compile};

use crate::{Effort, Error, Result, Samples, open_cpu, reference_kernels};
use data::Operand;
pub use steps::steps;

/// About how long a chain, and a sample, should take.
const SAMPLE_SECONDS: f64 = 0.01;

const MAX_REPEATS: usize = 128;

/// Weights are reused after this many bytes, which no cache holds.
const ROTATED_BYTES: usize = 256 << 20;

type Apply = dyn Fn(&[Tensor], &mut [Tensor]) -> heapwise::Result<Vec<Tensor>>;

/// One step, at one size.
pub struct Step {
    /// What it computes.
    pub name: String,
    /// How many tokens it takes.
    pub tokens: usize,
    /// The floating-point operations of its products.
    pub flops: usize,
    /// The activations. The first comes from the first output of the repeat before.
    inputs: Vec<Operand>,
    /// What each layer has for itself: weights and caches.
    layer: Vec<Operand>,
    /// Whether it writes a few rows to each of `layer`, rather than reading them whole.
    writes_layer: bool,
    apply: Box<Apply>,
}

/// How fast a [`Step`] is.
#[non_exhaustive]
pub struct Speed {
    /// The time of one repeat.
    pub seconds: Samples,
    /// The bytes that a repeat must read and write.
    pub bytes: usize,
    /// The kernels of a repeat.
    pub kernels: Vec<&'static str>,
}

/// A compiled chain, with its tensors.
struct Chain {
    program: Program,
    inputs: Vec<Tensor>,
    layers: Vec<Tensor>,
}

impl Step {
    /// Checks the step on `device`, and times it.
    pub fn measure(&self, device: &Device, effort: Effort) -> Result<Speed> {
        let mut single = self.chain(device, 1)?;
        let outputs = single.program.run(&single.inputs, &mut single.layers)?;
        let written: usize = outputs.iter().map(|out| out.len() * out.dtype().size()).sum();
        let kernels = single.program.kernels().collect();
        device.wait()?;
        let repeats = ((SAMPLE_SECONDS / single.time(1)?) as usize).clamp(1, MAX_REPEATS);

        let mut chain = if repeats > 1 { self.chain(device, repeats)? } else { single };
        self.check(&mut chain)?;
        let runs = (SAMPLE_SECONDS / chain.time(1)?).round().max(1.0) as usize;
        chain.time(runs)?;
        let seconds = Samples::take(effort, || Ok(chain.time(runs)? / repeats as f64))?;

        // The rows that go to a cache are as large as the inputs that they come from.
        let others = if self.writes_layer { &self.inputs[1..] } else { &self.layer };
        let bytes = written + self.inputs.iter().chain(others).map(Operand::bytes).sum::<usize>();
        Ok(Speed { seconds, bytes, kernels })
    }

    fn chain(&self, device: &Device, repeats: usize) -> Result<Chain> {
        let layer_bytes: usize = self.layer.iter().map(Operand::bytes).sum();
        let copies = ROTATED_BYTES.div_ceil(layer_bytes.max(1)).min(repeats);
        let inputs = data::upload(device, &self.inputs, 0, 1)?;
        let layers = data::upload(device, &self.layer, self.inputs.len(), copies)?;
        let program = compile(&inputs, &layers, |inputs, layers| {
            let (mut inputs, mut kept) = (inputs.to_vec(), Vec::new());
            for repeat in 0..repeats {
                let layer = &mut layers[repeat % copies * self.layer.len()..][..self.layer.len()];
                let outputs = (self.apply)(&inputs, layer)?;
                let flat = outputs[0].reshape(&[outputs[0].len()])?;
                // An output too short to be the next input leaves the repeats independent.
                if flat.len() >= inputs[0].len() {
                    inputs[0] = flat.narrow(0, 0, inputs[0].len())?.reshape(inputs[0].shape())?;
                }
                kept.extend(outputs);
            }
            Ok(kept)
        })?;
        Ok(Chain { program, inputs, layers })
    }

    /// Compares the first repeat of a chain with the reference.
    fn check(&self, chain: &mut Chain) -> Result<()> {
        let mut reference =
            self.chain(&open_cpu(reference_kernels(chain.inputs[0].device()))?, 1)?;
        let actual = chain.program.run(&chain.inputs, &mut chain.layers)?;
        let expected = reference.program.run(&reference.inputs, &mut reference.layers)?;
        let written = chain.layers.iter().zip(&reference.layers).filter(|_| self.writes_layer);
        actual.iter().zip(expected).chain(written).try_for_each(|(a, e)| compare(a, e))
    }
}

impl Chain {
    /// The seconds for one run, out of `runs` that are queued together.
    fn time(&mut self, runs: usize) -> Result<f64> {
        let start = Instant::now();
        for _ in 0..runs {
            self.program.run(&self.inputs, &mut self.layers)?;
        }
        self.inputs[0].device().wait()?;
        Ok(start.elapsed().as_secs_f64() / runs as f64)
    }
}

fn compare(actual: &Tensor, expected: &Tensor) -> Result<()> {
    // As a share of the largest element: a few roundings in the dtype.
    let tolerance = match expected.dtype() {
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
        assert!(compare(&tensor(1.0001), &tensor(1.0)).is_ok());
        for wrong in [1.001, f32::NAN] {
            assert!(matches!(compare(&tensor(wrong), &tensor(1.0)), Err(Error::Wrong(_))));
        }
    }
}

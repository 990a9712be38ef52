//! One decoder that is Llama or Qwen3, as its config says.

mod forward;
mod load;
mod place;
mod plan;
mod random;
mod weights;

use std::fmt;
use std::sync::Arc;

use heapwise::{DType, Device, Residency, Tensor};

use crate::{Config, Error, Result};
pub use plan::{MemoryPlan, MemoryTarget, PlannedWeight};
use weights::Weights;

/// A model's weights on a device. Clones share them, and each [`Generator`](crate::Generator) has
/// its own cache, so one decoder can serve several threads.
#[derive(Clone)]
pub struct Decoder {
    device: Device,
    config: Config,
    weights: Arc<Weights<Tensor>>,
    weight_bytes: u64,
    host_bytes: u64,
    rope_frequencies: Tensor,
}

impl Decoder {
    /// Makes a decoder from the tensors that `weight` gives for each name and shape. The names are
    /// those of a Hugging Face checkpoint. Each tensor keeps its dtype, which may be any float.
    pub fn new(
        device: &Device,
        config: &Config,
        mut weight: impl FnMut(&str, &[usize]) -> Result<Tensor>,
    ) -> Result<Self> {
        config.validate("config")?;
        let frequencies = config.rope_frequencies();
        let rope_frequencies = Tensor::from_slice(device, &frequencies, &[frequencies.len()])?;
        let (mut weight_bytes, mut host_bytes) = (0, 0);
        let weights = Weights::collect(config, &mut |name, shape| {
            let tensor = weight(name, shape)?;
            check_weight(name, shape, tensor.dtype(), tensor.shape())?;
            let bytes = tensor.len() as u64 * tensor.dtype().size() as u64;
            weight_bytes += bytes;
            host_bytes += if tensor.residency() == Residency::Host { bytes } else { 0 };
            Ok(tensor)
        })?;
        Ok(Self {
            device: rope_frequencies.device().clone(),
            config: config.clone(),
            weights: Arc::new(weights),
            weight_bytes,
            host_bytes,
            rope_frequencies,
        })
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The model's shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size of the weights, in which tied embeddings count once.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// How much of that is in host memory.
    pub fn host_weight_bytes(&self) -> u64 {
        self.host_bytes
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Decoder({:?} on {})", self.config, self.device)
    }
}

fn check_weight(name: &str, expected: &[usize], dtype: DType, found: &[usize]) -> Result<()> {
    if found != expected {
        let (name, expected, found) = (name.into(), expected.into(), found.into());
        return Err(Error::WeightShape { name, expected, found });
    }
    if !dtype.is_float() {
        return Err(Error::NotFloat { what: name.into(), dtype });
    }
    Ok(())
}

//! One decoder that is Llama, Mistral, Qwen2 or Qwen3, as its config says.

mod checkpoint;
mod forward;
mod load;
#[cfg(not(target_family = "wasm"))]
mod offload;
mod place;
#[cfg(not(target_family = "wasm"))]
mod random;
mod weights;

use std::fmt;
use std::sync::Arc;

use heapwise::{DType, Device, DeviceKind, Residency, Tensor};

use crate::{Config, Error, Result};
pub(crate) use checkpoint::Checkpoint;
pub(crate) use forward::Block;
#[cfg(not(target_family = "wasm"))]
pub use random::random_tensor;
pub(crate) use weights::{EMBEDDING, Weights, split_name, uniform_dtype};

/// A model's weights on one device or several. Clones share them, and each
/// [`Generator`](crate::Generator) has its own cache, so one decoder can serve several threads.
#[derive(Clone)]
pub struct Decoder {
    config: Config,
    weights: Arc<Weights<Tensor>>,
    /// One for each device that runs attention.
    rope_frequencies: Vec<Tensor>,
}

/// The bytes of a model's weights, by how a decode step reaches them. Tied embeddings count once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightBytes {
    /// In the memory of the device that computes with them.
    pub resident: u64,
    /// Embedding and output tables that the device reads in place from host memory.
    pub host: u64,
    /// Layers' weights in host memory, which cross PCIe in each step.
    pub streamed: u64,
    /// Weights that the CPU computes with on a GPU's behalf.
    pub cpu: u64,
}

impl WeightBytes {
    /// All of them.
    pub fn total(&self) -> u64 {
        self.resident + self.host + self.streamed + self.cpu
    }
}

impl Decoder {
    /// Makes a decoder from the tensors that `weight` gives for each name and shape. The names are
    /// those of a Hugging Face checkpoint. Each tensor keeps its dtype, which may be any float, or for a
    /// matrix a quantised one.
    ///
    /// Each layer runs on the device that holds its weights. Those outside the layers must share one.
    pub fn new(
        config: &Config,
        mut weight: impl FnMut(&str, &[usize]) -> Result<Tensor>,
    ) -> Result<Self> {
        config.validate("config")?;
        let weights = Weights::collect(config, &mut |name, shape| {
            let tensor = weight(name, shape)?;
            check_weight(name, shape, tensor.dtype(), tensor.shape()).map(|()| tensor)
        })?;
        let frequencies = config.rope_frequencies();
        let mut rope_frequencies: Vec<Tensor> = Vec::new();
        for device in weights.layers.iter().map(|layer| layer.attention_norm.device()) {
            if rope_frequencies.iter().all(|known| known.device() != device) {
                let bytes = Vec::from_iter(frequencies.iter().flat_map(|x| x.to_le_bytes()));
                let tensor = Tensor::from_slice(device, &frequencies, &[frequencies.len()])?;
                rope_frequencies.push(tensor.with_source(move || Ok(bytes.clone()))?);
            }
        }
        Ok(Self { config: config.clone(), weights: Arc::new(weights), rope_frequencies })
    }

    /// The device that takes the prompt and draws the tokens.
    pub fn device(&self) -> &Device {
        self.weights.embedding.device()
    }

    /// The device that runs each layer, in order.
    pub fn layer_devices(&self) -> impl Iterator<Item = &Device> {
        (0..self.config.layers).map(|layer| self.device_of(Block::Attend(layer)))
    }

    /// Recovers each of its devices that was lost, with its weights.
    pub(crate) fn recover(&self) -> Result<()> {
        let mut devices = Vec::from_iter([self.device()].into_iter().chain(self.layer_devices()));
        devices.dedup();
        crate::recover::recover(devices)
    }

    /// The model's shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Where the weights are. A generator may then give the CPU some of those in host memory.
    pub fn weight_bytes(&self) -> WeightBytes {
        let Weights { embedding, layers, norm, output } = &*self.weights;
        let ends = [embedding, norm].into_iter().chain(output).map(|weight| (weight, false));
        let inner = layers.iter().flat_map(|layer| layer.all()).map(|weight| (weight, true));
        let is_cpu = |device: &Device| device.info().kind == DeviceKind::Cpu;
        let mut bytes = WeightBytes::default();
        for (weight, in_layer) in ends.chain(inner) {
            *match weight.residency() {
                _ if is_cpu(weight.device()) && !is_cpu(self.device()) => &mut bytes.cpu,
                Residency::Host if in_layer => &mut bytes.streamed,
                Residency::Host => &mut bytes.host,
                _ => &mut bytes.resident,
            } += weight.bytes();
        }
        bytes
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Decoder({:?} on {})", self.config, self.device())
    }
}

fn check_weight(name: &str, expected: &[usize], dtype: DType, found: &[usize]) -> Result<()> {
    if found != expected {
        let (name, expected, found) = (name.into(), expected.into(), found.into());
        return Err(Error::WeightShape { name, expected, found });
    }
    if !(dtype.is_float() || (dtype.is_quantized() && expected.len() == 2)) {
        return Err(Error::NotFloat { what: name.into(), dtype });
    }
    Ok(())
}

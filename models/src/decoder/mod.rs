//! A model with its weights loaded, whatever its architecture.

mod checkpoint;
mod dtypes;
mod expert_cache;
mod forward;
mod load;
#[cfg(not(target_family = "wasm"))]
mod offload;
#[cfg(not(target_family = "wasm"))]
mod outputs;
mod place;
#[cfg(not(target_family = "wasm"))]
mod random;
mod recipe;
mod scaled;

use std::fmt;
use std::sync::Arc;

use heapwise::{DType, Device, DeviceKind, Residency, Tensor};

use crate::architecture::{Blueprint, CacheSpec, WeightSpec};
use crate::{Config, Error, Result};
pub(crate) use checkpoint::Checkpoint;
pub(crate) use dtypes::uniform_dtype;
pub use expert_cache::ExpertCacheStats;
pub(crate) use expert_cache::{Entry, ExpertCache};
pub(crate) use forward::{Block, Flow, Scope};
#[cfg(not(target_family = "wasm"))]
pub use random::random_tensor;
#[cfg(not(target_family = "wasm"))]
pub(crate) use random::random_weights;

/// A model's weights on one device or several. Clones share them, and each
/// [`Generator`](crate::Generator) has its own cache, so one decoder can serve several threads.
#[derive(Clone)]
pub struct Decoder {
    config: Config,
    pub(crate) blueprint: Arc<Blueprint>,
    /// In the blueprint's order.
    weights: Arc<[Tensor]>,
    /// The place of each cache among those of its device.
    cache_places: Arc<[usize]>,
    share: Option<Share>,
    expert_caches: Vec<Arc<ExpertCache>>,
}

/// The inner units that a GPU keeps of blocks that the CPU runs.
#[derive(Clone)]
struct Share {
    /// Like the decoder's, but only those of `blocks` count.
    weights: Arc<[Tensor]>,
    blocks: Vec<usize>,
}

/// The bytes of a model's weights, by how a decode step reaches them. Tied embeddings count once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightBytes {
    /// In the memory of the device that computes with them.
    pub resident: u64,
    /// Embedding and output tables that the device reads in place from host memory.
    pub host: u64,
    /// Layers' weights in host memory, which cross PCIe in each step. Of experts, only the chosen ones
    /// that are not [cached](ExpertCacheStats) do.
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
    /// those of a Hugging Face checkpoint, but with each projection apart and its experts stacked. Each
    /// tensor keeps its dtype, which may be any float, or for a matrix a quantised one.
    ///
    /// Each layer runs on the device that holds its weights. Those outside the layers must share one.
    pub fn new(
        config: &Config,
        mut weight: impl FnMut(&str, &[usize]) -> Result<Tensor>,
    ) -> Result<Self> {
        let blueprint = Blueprint::of(config)?;
        let checked = |WeightSpec { name, shape, .. }: &WeightSpec| {
            let tensor = weight(name, shape)?;
            if tensor.shape() != shape {
                let (name, expected, found) = (name.clone(), shape.clone(), tensor.shape().into());
                return Err(Error::WeightShape { name, expected, found });
            }
            check_dtype(name, tensor.dtype(), shape).map(|()| tensor)
        };
        let weights = blueprint.weights.iter().map(checked).collect::<Result<_>>()?;
        Self::assemble(config, Arc::new(blueprint), weights)
    }

    fn assemble(
        config: &Config,
        blueprint: Arc<Blueprint>,
        weights: Arc<[Tensor]>,
    ) -> Result<Self> {
        let (config, (cache_places, share, expert_caches)) = (config.clone(), Default::default());
        let mut decoder = Self { config, blueprint, weights, cache_places, share, expert_caches };
        let devices =
            Vec::from_iter(decoder.blueprint.caches.iter().map(|own| decoder.cache_device(own)));
        for block in decoder.blocks() {
            let shared = &decoder.blueprint.blocks[block.index].shared;
            if shared.iter().any(|&cache| devices[cache] != decoder.device_of(block)) {
                return Err(decoder
                    .config
                    .family
                    .error("has layers that share a KV cache, so they must share a device"));
            }
        }
        let place =
            |cache: usize| devices[..cache].iter().filter(|&&own| own == devices[cache]).count();
        decoder.cache_places = (0..devices.len()).map(place).collect();
        Ok(decoder)
    }

    fn cache_device(&self, cache: &CacheSpec) -> &Device {
        self.device_of(Block { index: cache.block, is_share: false })
    }

    /// The device that takes the prompt and draws the tokens.
    pub fn device(&self) -> &Device {
        self.weights[0].device()
    }

    /// The device that runs each layer, in order.
    pub fn layer_devices(&self) -> impl Iterator<Item = &Device> {
        let mut firsts = self.blocks();
        firsts.retain(|block| self.blueprint.blocks[block.index].layer.is_some());
        firsts.dedup_by_key(|block| self.blueprint.blocks[block.index].layer);
        firsts.into_iter().map(|block| self.device_of(block))
    }

    /// Recovers each of its devices that was lost, with its weights.
    pub(crate) fn recover(&self) -> Result<()> {
        let mut devices = Vec::from_iter([self.device()].into_iter().chain(self.layer_devices()));
        devices.dedup();
        self.expert_caches.iter().for_each(|cache| cache.forget());
        crate::recover::recover(devices)
    }

    /// The model's shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Where the weights are. A generator may then give the CPU some of those in host memory.
    pub fn weight_bytes(&self) -> WeightBytes {
        let Blueprint { weights: specs, blocks, .. } = &*self.blueprint;
        let shared = self.share.iter().flat_map(|share| {
            let own = share.blocks.iter().flat_map(|&block| blocks[block].weights.clone());
            own.filter(|&at| specs[at].units.is_some()).map(|at| (&share.weights[at], &specs[at]))
        });
        let is_cpu = |device: &Device| device.info().kind == DeviceKind::Cpu;
        let mut bytes = WeightBytes::default();
        for (weight, spec) in self.weights.iter().zip(specs).chain(shared) {
            *match weight.residency() {
                _ if is_cpu(weight.device()) && !is_cpu(self.device()) => &mut bytes.cpu,
                Residency::Host if spec.layer.is_some() => &mut bytes.streamed,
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

fn check_dtype(name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
    if !(dtype.is_float() || (dtype.is_quantized() && shape.len() >= 2)) {
        return Err(Error::NotFloat { what: name.into(), dtype });
    }
    Ok(())
}

//! Decides which weights live on the device, and which overflow to host memory.

use heapwise::{Bytes, DType, DeviceInfo, DeviceKind, Residency};

use super::weights::{EMBEDDING, Weights};
use crate::{Config, Error, GeneratorOptions, ModelFolder, Result};

/// The most that is left of a GPU's memory for its driver, which needs some for kernels and commands.
const DRIVER_BYTES: u64 = 512 << 20;
/// The most that the engine copies from host memory at a time.
const STREAMED_BYTES: u64 = 32 << 20;
/// The most activations of a prefill that are alive at once, when nothing is fused.
const LIVE_ACTIVATIONS: u64 = 6;
/// Covers a decode step's temporaries, and the partial results of attention and sampling.
const SCRATCH_BYTES: u64 = 4 << 20;

/// Where a model's weights go on one device, and what else needs room there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// Every weight, in the order of loading.
    pub weights: Vec<PlannedWeight>,
    /// The bytes of the KV cache.
    pub cache: u64,
    /// A generous estimate of the bytes of activations and scratch, streamed weights included.
    pub working: u64,
    /// The bytes of device memory that there are for all three, if that is known.
    pub device_room: Option<u64>,
    /// The bytes of host memory that there are for weights, if that is known.
    pub host_room: Option<u64>,
    /// The bytes of device memory that are left for the driver.
    pub(super) driver: u64,
    /// What `working` grows by if any weight is streamed.
    pub(super) streaming: u64,
}

/// One weight of a [`MemoryPlan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedWeight {
    /// Its name in a Hugging Face checkpoint.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// Where it goes.
    pub residency: Residency,
    is_matrix: bool,
}

/// What a plan is made for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MemoryTarget<'a> {
    /// The device.
    pub device: &'a DeviceInfo,
    /// The generator that needs room beside the weights.
    pub generator: &'a GeneratorOptions,
    /// The most device memory to hold, if that is less than the device has.
    pub budget: Option<u64>,
    /// The device memory that other tensors hold.
    pub in_use: u64,
}

impl<'a> MemoryTarget<'a> {
    /// An empty device with no budget.
    pub fn new(device: &'a DeviceInfo, generator: &'a GeneratorOptions) -> Self {
        Self { device, generator, budget: None, in_use: 0 }
    }
}

impl MemoryPlan {
    /// Plans the weights of a folder, from the headers of its files.
    pub fn for_folder(folder: &ModelFolder, target: MemoryTarget<'_>) -> Result<Self> {
        super::load::Checkpoint::open(folder)?.plan(target)
    }

    /// Plans weights that all have one dtype.
    pub fn for_config(config: &Config, weights: DType, target: MemoryTarget<'_>) -> Result<Self> {
        Self::new(config, target, |_, _| Ok(weights))
    }

    pub(super) fn new(
        config: &Config,
        target: MemoryTarget<'_>,
        mut dtype_of: impl FnMut(&str, &[usize]) -> Result<DType>,
    ) -> Result<Self> {
        config.validate("config")?;
        let mut weights = Vec::new();
        Weights::collect(config, &mut |name, shape| {
            let bytes = product(shape) * dtype_of(name, shape)?.size() as u64;
            let (name, is_matrix) = (name.into(), shape.len() > 1);
            weights.push(PlannedWeight { name, bytes, residency: Residency::Device, is_matrix });
            Ok(())
        })?;

        let MemoryTarget { device, generator, budget, in_use } = target;
        let size = generator.dtype_on(device).size();
        let (context, chunk) = (generator.context, generator.prefill_chunk.get());
        let widest = config.intermediate_size.max(config.heads * config.head_dim);
        let largest = product(&[widest, config.hidden_size]);
        // A long prompt has one program for its whole chunks and one for its last.
        let prefills = if context > chunk { 2 } else { 1 };
        let activation = product(&[chunk.min(context), widest.max(config.hidden_size), size]);
        // A backend may convert a weight to the activations' dtype before it multiplies.
        let prefill = LIVE_ACTIVATIONS * activation + largest * size as u64;

        let capacity = device.capacity(Residency::Device);
        let is_cpu = device.kind == DeviceKind::Cpu;
        let margin = capacity.filter(|_| !is_cpu).map_or(0, |all| DRIVER_BYTES.min(all / 8));
        let usable = capacity.map(|all| all - margin);
        let room = usable.into_iter().chain(budget).min();
        let layer_matrices = weights.iter().filter(|weight| weight.name.contains(".layers."));
        let streamed = layer_matrices.map(|weight| weight.bytes).max().unwrap_or(0);
        let mut plan = Self {
            weights,
            cache: product(&[2 * config.layers, context, config.kv_heads, config.head_dim, size]),
            working: prefills * prefill + product(&[4, config.vocab_size, 4]) + SCRATCH_BYTES,
            device_room: room.map(|room| room.saturating_sub(in_use)),
            // The CPU has no other memory to overflow to.
            host_room: if is_cpu { Some(0) } else { device.capacity(Residency::Host) },
            driver: if room == usable { margin } else { 0 },
            streaming: prefills * streamed.min(STREAMED_BYTES),
        };
        if !is_cpu && plan.device_room.is_some_and(|room| plan.device_bytes() > room) {
            plan.overflow(config.tied_embeddings);
        }
        Ok(plan)
    }

    /// Makes room for streaming, and moves to host memory the matrices that then do not fit.
    ///
    /// A step reads every weight once, so any that fit are as good as any others, and evicting
    /// would only throw out what is needed next. The exception is an embedding that is not also the
    /// output projection: a step reads one row of it, so it goes first.
    pub(super) fn overflow(&mut self, tied_embeddings: bool) {
        self.working += std::mem::take(&mut self.streaming);
        let (mut matrices, vectors): (Vec<_>, Vec<_>) =
            self.weights.iter_mut().partition(|weight| weight.is_matrix);
        let fixed = self.cache + self.working + vectors.iter().map(|v| v.bytes).sum::<u64>();
        let mut room = self.device_room.unwrap_or(u64::MAX).saturating_sub(fixed);
        matrices.sort_by_key(|weight| weight.name == EMBEDDING && !tied_embeddings);
        for weight in matrices {
            match room.checked_sub(weight.bytes) {
                Some(left) => room = left,
                None => weight.residency = Residency::Host,
            }
        }
    }

    /// The bytes of the weights that go to one kind of memory.
    pub fn weight_bytes(&self, residency: Residency) -> u64 {
        let there = self.weights.iter().filter(|weight| weight.residency == residency);
        there.fold(0, |sum, weight| sum.saturating_add(weight.bytes))
    }

    fn device_bytes(&self) -> u64 {
        self.weight_bytes(Residency::Device).saturating_add(self.cache + self.working)
    }

    /// Fails, with the bytes that are needed and free, if the model fits nowhere.
    pub fn check(&self) -> Result<()> {
        let host =
            ("the weights that overflow", Residency::Host, self.weight_bytes(Residency::Host));
        let what = match self.host_room {
            Some(0) => "the weights, the cache and the activations",
            _ => "the cache and the activations",
        };
        let device = (what, Residency::Device, self.device_bytes());
        for ((what, memory, needed), room) in [(device, self.device_room), (host, self.host_room)] {
            if let Some(free) = room.filter(|&room| needed > room) {
                return Err(Error::DoesNotFit {
                    what,
                    memory,
                    needed: Bytes(needed),
                    free: Bytes(free),
                });
            }
        }
        Ok(())
    }
}

/// Far past any memory, yet small enough that a few can be added.
fn product(factors: &[usize]) -> u64 {
    factors.iter().fold(1u64, |product, &n| product.saturating_mul(n as u64)).min(1 << 56)
}

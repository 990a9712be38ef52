//! How much memory a device has for a model, and how much of it is not for weights.

use std::num::NonZeroUsize;
use std::ops::Range;

use heapwise::{Device, DeviceInfo, DeviceKind, Residency};

use crate::architecture::Blueprint;
use crate::generate::BLOCK_LEN;
use crate::{Config, Decoder, GeneratorOptions, Overflow};

/// The most that is left of a GPU's memory for its driver, which needs some for kernels and commands.
const DRIVER_BYTES: u64 = 512 << 20;
/// The most that the engine copies from host memory at a time.
const STREAMED_BYTES: u64 = 32 << 20;
/// The most activations of a prefill that are alive at once, when nothing is fused.
const LIVE_ACTIVATIONS: u64 = 6;
/// Covers a decode step's temporaries, and the partial results of attention and sampling.
const SCRATCH_BYTES: u64 = 4 << 20;
/// The most parts in which a decode step's attention divides the cache.
const ATTENTION_SPLITS: usize = 64;

/// A device that a plan is made for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryTarget<'a> {
    /// What it is like.
    pub device: &'a DeviceInfo,
    /// What errors call it.
    pub name: String,
    /// The most device memory to take, if that is less than the device has.
    pub budget: Option<u64>,
    /// The device memory that other tensors and other programs leave, if that is known.
    pub free: Option<u64>,
    /// The same of host memory.
    pub host_free: Option<u64>,
}

impl<'a> MemoryTarget<'a> {
    /// An empty device with no budget.
    pub fn new(device: &'a DeviceInfo) -> Self {
        let [free, host_free] = [Residency::Device, Residency::Host].map(|of| device.capacity(of));
        Self { device, name: device.to_string(), budget: None, free, host_free }
    }

    /// An open device as it is now.
    pub fn of(device: &'a Device) -> Self {
        let (empty, memory) = (Self::new(device.info()), device.memory());
        let left = |all: Option<u64>| all.map(|all| all.saturating_sub(memory.device.in_use));
        let granted = memory.device.driver_free.map(|free| free + memory.device.cached);
        Self {
            budget: left(memory.device.capacity),
            free: left(empty.free).into_iter().chain(granted).min(),
            host_free: memory.host.available(),
            ..empty
        }
    }
}

/// One device's part of a [`MemoryPlan`](super::MemoryPlan).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DevicePlan {
    /// The layers that it runs, which may be none.
    pub layers: Range<usize>,
    /// The bytes of their KV caches and recurrent states.
    pub cache: u64,
    /// The bytes of its cache of the experts that are in host memory.
    pub expert_cache: u64,
    /// A generous estimate of the bytes of activations and scratch, streamed weights included.
    pub working: u64,
    /// The bytes of device memory that there are for these and the weights, if that is known.
    pub device_room: Option<u64>,
    /// The bytes of host memory that there are for weights, if that is known.
    pub host_room: Option<u64>,
    /// What `working` grows by if a layer's weight is in host memory.
    pub(super) streaming: u64,
    /// What it grows by again for the experts that a decode step fetches past their cache.
    pub(super) staging: u64,
    /// The bytes that each layer's caches would take here.
    pub(super) layer_caches: Vec<u64>,
    pub(super) is_cpu: bool,
    pub(super) reads_host_memory: bool,
    pub(super) name: String,
}

impl DevicePlan {
    /// A device with no layers yet. `largest` is the bytes of the largest weight of a layer.
    pub(super) fn new(
        config: &Config,
        blueprint: &Blueprint,
        target: &MemoryTarget<'_>,
        generator: &GeneratorOptions,
        largest: u64,
    ) -> Self {
        let device = target.device;
        let activations = generator.dtype_on(device, config);
        let size = activations.size();
        let (batch, context) = (generator.batch.get(), generator.context);
        let in_layers = blueprint.weights.iter().filter(|weight| weight.layer.is_some());
        let sides = in_layers.flat_map(|weight| weight.shape.iter().rev().take(2));
        let widest = sides.copied().fold(config.hidden_size, usize::max);
        // A long prompt has one program for its whole chunks and one for its last. Mixed batches have a third.
        let mixes = generator.can_mix(blueprint);
        let prefills = 1 + u64::from(context > generator.longest_pass()) + u64::from(mixes);
        let tokens = generator.prefill_tokens().max(batch);
        let [activation, decoding] =
            [tokens, batch].map(|rows| product(&[rows, widest.max(blueprint.widest), size]));
        let mut layer_caches = vec![0; config.layers];
        let mut unrolled = 0;
        for cache in &blueprint.caches {
            let dtype = cache.dtype_for(generator, activations);
            let blocks = product(&cache.shape_for(generator)) / dtype.block_len() as u64;
            let bytes = blocks * dtype.size() as u64;
            let layer = blueprint.blocks[cache.block].layer.unwrap_or(0);
            layer_caches[layer] = bytes.saturating_add(layer_caches[layer]);
            // A prefill copies a ring of keys and one of values, and a backend may hold all its scores.
            if let Some(window) = cache.window.filter(|&window| window < context) {
                let scores = product(&[config.heads, tokens, window + tokens, 4]);
                unrolled = unrolled.max(4 * bytes + scores);
            } else if cache.window.is_none() && generator.is_paged() {
                // A pass gathers the recurrent states of its rows.
                unrolled = unrolled.max(2 * bytes);
            }
        }
        // A backend may convert a weight to the activations' dtype before it multiplies.
        let converted = product(&[widest, config.hidden_size, size]);
        let prefill = LIVE_ACTIVATIONS * activation + converted + unrolled;

        let capacity = device.capacity(Residency::Device);
        let is_cpu = device.kind == DeviceKind::Cpu;
        let margin = capacity.filter(|_| !is_cpu).map_or(0, |all| DRIVER_BYTES.min(all / 8));
        // On a card that other programs have nearly filled, the driver must share what is left.
        let margin = margin.min(target.free.map_or(margin, |free| free / 2));
        let usable = target.free.map(|free| free.saturating_sub(margin));
        let device_room = usable.into_iter().chain(target.budget).min();
        let host_room = match device.heaps_for(Residency::Host).first() {
            _ if is_cpu => Some(0),
            // With one memory for both, only what a budget holds back can take the overflow.
            Some(heap) if device.heaps_for(Residency::Device).contains(heap) => {
                usable.zip(device_room).map(|(usable, taken)| usable - taken)
            }
            // With no host heap, the engine keeps plain bytes and uploads them for each use.
            _ => target.host_free,
        };

        let piece = largest.min(STREAMED_BYTES);
        let ring = (capacity.into_iter().chain(target.budget).min().unwrap_or(0) / 32)
            .clamp(piece, 4 * piece);
        // Between two layers that the CPU decodes, the GPU runs a program with scratch of its own.
        let stages = if generator.overflow == Overflow::Link { 0 } else { config.layers };
        // A cut by top-k or top-p sorts the logits, in the decode step and in a prefill.
        let sampling = &generator.sampling;
        let is_cut = sampling.top_k.is_some() || sampling.top_p.is_some();
        // Each of the others takes two more tables of the logits' size, or three with its history.
        let others =
            [sampling.min_p.is_some(), sampling.needs_last_seen(), sampling.needs_counts()];
        let others = 3 * others.into_iter().filter(|&is_used| is_used).count();
        let logits = others + if is_cut && sampling.temperature > 0.0 { 24 } else { 4 };
        let batch_of_logits = product(&[batch, config.vocab_size, 4]);
        let splits = ATTENTION_SPLITS.min(context);
        Self {
            layers: 0..0,
            cache: 0,
            expert_cache: 0,
            working: prefills * prefill
                + u64::from(mixes) * (LIVE_ACTIVATIONS * decoding + batch_of_logits)
                + batch_of_logits.saturating_mul(logits as u64)
                + SCRATCH_BYTES,
            device_room,
            host_room,
            streaming: prefills * ring
                + product(&[stages, batch, splits, config.heads, config.head_dim, 4]),
            staging: piece,
            layer_caches,
            is_cpu,
            reads_host_memory: device.reads_host_memory,
            name: target.name.clone(),
        }
    }

    pub(super) fn can_overflow(&self) -> bool {
        self.host_room != Some(0)
    }
}

/// The tokens of a paged cache that fit beside a loaded model, if that is fewer than its batch could use.
/// It is never less than one context.
pub(crate) fn fitting_cache(decoder: &Decoder, options: &GeneratorOptions) -> Option<NonZeroUsize> {
    let mut devices = Vec::from_iter(decoder.layer_devices().filter(|_| options.is_paged()));
    devices.dedup();
    let fitting = devices.into_iter().filter_map(|device| {
        let target = MemoryTarget::of(device);
        let [(one, room), (two, _)] = [1, 2].map(|blocks| {
            let cache_tokens = NonZeroUsize::new(blocks * BLOCK_LEN);
            let options = GeneratorOptions { cache_tokens, ..options.clone() };
            let plan = DevicePlan::new(decoder.config(), &decoder.blueprint, &target, &options, 0);
            let layers = plan.layer_caches.iter().zip(decoder.layer_devices());
            let own = layers.filter(|&(_, own)| own == device).map(|(bytes, _)| bytes);
            (own.sum::<u64>() + plan.working, plan.device_room)
        });
        Some(1 + room?.saturating_sub(one).checked_div(two - one)?)
    });
    let blocks = fitting.min().filter(|&blocks| blocks < options.blocks() as u64)?;
    NonZeroUsize::new((blocks as usize * BLOCK_LEN).max(options.context))
}

/// Far past any memory, yet small enough that a few can be added.
pub(super) fn product(factors: &[usize]) -> u64 {
    factors.iter().fold(1u64, |product, &n| product.saturating_mul(n as u64)).min(1 << 48)
}

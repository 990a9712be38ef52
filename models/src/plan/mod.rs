//! Decides where each weight lives, before any is loaded: the layers are `split` among the devices,
//! and what a device then has no `room` for will `overflow` to host memory. Experts there get an
//! `expert_cache`.

mod expert_cache;
mod overflow;
mod room;
mod split;

use heapwise::{Bytes, DType, Residency};

use crate::architecture::{Blueprint, Role, WeightSpec};
use crate::decoder::{Checkpoint, uniform_dtype};
use crate::{Config, Error, GeneratorOptions, ModelFiles, Overflow, Result};
pub(crate) use room::fitting_cache;
use room::product;
pub use room::{DevicePlan, MemoryTarget};

/// Where a model's weights go, and what else needs room beside them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// Every weight, in the order of loading.
    pub weights: Vec<PlannedWeight>,
    /// One for each target, in their order.
    pub devices: Vec<DevicePlan>,
}

/// One weight of a [`MemoryPlan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedWeight {
    /// Its name in a Hugging Face checkpoint.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// The layer that it belongs to, if any.
    pub layer: Option<usize>,
    /// The place among the targets of the device that computes with it.
    pub device: usize,
    /// Which memory of that device holds it.
    pub residency: Residency,
    /// If it is a stack of experts in host memory, how many of them the device's cache holds.
    pub cached_experts: usize,
    /// What it does.
    pub role: Role,
}

impl PlannedWeight {
    /// For `Device::with_priority`. It is negative, so the KV cache and activations come first.
    pub(crate) fn priority(&self) -> i32 {
        -1 - self.role as i32
    }
}

impl MemoryPlan {
    /// Plans the weights of a model, from the headers of its files, with room for a generator.
    pub fn for_files(
        files: &ModelFiles,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<Self> {
        Checkpoint::open(files)?.plan(targets, room_for)
    }

    /// Plans weights of one dtype, as [`Decoder::random`](crate::Decoder::random) makes them.
    pub fn for_config(
        config: &Config,
        weights: DType,
        targets: &[MemoryTarget<'_>],
        room_for: &GeneratorOptions,
    ) -> Result<Self> {
        let dtype_of = |weight: &WeightSpec| Ok(uniform_dtype(weight, config.layers, weights));
        Self::new(config, &Blueprint::of(config)?, targets, room_for, dtype_of)
    }

    pub(crate) fn new(
        config: &Config,
        blueprint: &Blueprint,
        targets: &[MemoryTarget<'_>],
        generator: &GeneratorOptions,
        mut dtype_of: impl FnMut(&WeightSpec) -> Result<DType>,
    ) -> Result<Self> {
        if targets.is_empty() {
            return Err(Error::NoDevice);
        }
        blueprint.check_caches(generator)?;
        let mut weights = Vec::new();
        for weight @ WeightSpec { layer, role, .. } in &blueprint.weights {
            let dtype = dtype_of(weight)?;
            let bytes = product(&weight.shape) / dtype.block_len() as u64 * dtype.size() as u64;
            let (name, residency, layer, role) =
                (weight.name.clone(), Residency::Device, *layer, *role);
            let (device, cached_experts) = (0, 0);
            weights.push(PlannedWeight {
                name,
                bytes,
                layer,
                device,
                residency,
                cached_experts,
                role,
            });
        }

        let in_layers = weights.iter().filter(|weight| weight.layer.is_some());
        let largest = in_layers.map(|weight| weight.bytes).max().unwrap_or(0);
        let room = |target| DevicePlan::new(config, blueprint, target, generator, largest);
        let mut plan = Self { devices: targets.iter().map(room).collect(), weights };
        plan.split(config.layers, blueprint);
        for device in 0..targets.len() {
            plan.overflow(device);
            // A cache would only leave the CPU more layers to run.
            if !matches!(generator.overflow, Overflow::Cpu | Overflow::Both) {
                plan.cache_experts(device, blueprint);
            }
        }
        Ok(plan)
    }

    /// The bytes of the weights that go to one kind of memory of one device.
    pub fn weight_bytes(&self, device: usize, residency: Residency) -> u64 {
        self.bytes_where(|weight| weight.device == device && weight.residency == residency)
    }

    fn bytes_where(&self, counts: impl Fn(&PlannedWeight) -> bool) -> u64 {
        let counted = self.weights.iter().filter(|weight| counts(weight));
        counted.fold(0, |sum, weight| sum.saturating_add(weight.bytes))
    }

    fn device_bytes(&self, device: usize) -> u64 {
        let DevicePlan { cache, expert_cache, working, .. } = self.devices[device];
        self.weight_bytes(device, Residency::Device).saturating_add(cache + expert_cache + working)
    }

    /// Fails, with the bytes that are needed and free, if the model fits nowhere.
    pub fn check(&self) -> Result<()> {
        for (index, device) in self.devices.iter().enumerate() {
            let own = match device.can_overflow() {
                true => "the cache and the activations",
                false => "the weights, the cache and the activations",
            };
            let overflow = self.weight_bytes(index, Residency::Host);
            for (what, memory, needed, room) in [
                (own, Residency::Device, self.device_bytes(index), device.device_room),
                ("the weights that overflow", Residency::Host, overflow, device.host_room),
            ] {
                if let Some(free) = room.filter(|&room| needed > room) {
                    let (device, needed, free) = (device.name.clone(), Bytes(needed), Bytes(free));
                    return Err(Error::DoesNotFit { what, device, memory, needed, free });
                }
            }
        }
        Ok(())
    }
}

//! Uploads weights as a plan says, and overflows further if the driver has less room than that.

use std::collections::HashSet;

use heapwise::{DType, Device, Error::NeverFits, Error::OutOfMemory, Residency, Tensor};

use super::{Decoder, MemoryPlan, MemoryTarget};
use crate::{Config, Error, GeneratorOptions, Result};

/// Makes the weight of a name and shape, on a device handle that says where.
pub(super) type Upload<'a> = dyn FnMut(&Device, &str, &[usize]) -> Result<Tensor> + 'a;

impl<'a> MemoryTarget<'a> {
    /// An open device as it is now.
    pub(super) fn of(device: &'a Device, generator: &'a GeneratorOptions) -> Self {
        let memory = device.memory().device;
        Self {
            budget: memory.capacity,
            in_use: memory.in_use,
            ..Self::new(device.info(), generator)
        }
    }
}

impl Decoder {
    pub(super) fn place(
        device: &Device,
        config: &Config,
        mut plan: MemoryPlan,
        upload: &mut Upload<'_>,
    ) -> Result<Self> {
        plan.check()?;
        let device = &device.with_residency(Residency::Device);
        if plan.weight_bytes(Residency::Host) == 0 {
            let resident = beside(device, plan.cache + plan.working, || {
                Self::new(device, config, |name, shape| upload(device, name, shape))
            });
            // Other programs hold some of the memory, so it starts again with room to stream.
            if !is_out_of_memory(&resident) || plan.host_room == Some(0) {
                return resident;
            }
            plan.overflow(config.tied_embeddings);
        }

        let host = &device.with_residency(Residency::Host);
        let overflow = plan.weights.iter().filter(|weight| weight.residency == Residency::Host);
        let overflow: HashSet<&str> = overflow.map(|weight| &*weight.name).collect();
        // Each refusal costs a wait for the device, so nothing as large is tried again.
        let mut refused = usize::MAX;
        let weight = |name: &str, shape: &[usize]| {
            let elements = shape.iter().product();
            if !overflow.contains(name) && elements < refused {
                let resident = upload(device, name, shape);
                if !is_out_of_memory(&resident) {
                    return resident;
                }
                refused = elements;
            }
            upload(host, name, shape)
        };
        beside(device, plan.cache + plan.working + plan.driver, || {
            Self::new(device, config, weight)
        })
    }
}

/// Loads while holding some device memory, which is then free for the generator.
fn beside(device: &Device, bytes: u64, load: impl FnOnce() -> Result<Decoder>) -> Result<Decoder> {
    let words = usize::try_from(bytes / 4).unwrap_or(usize::MAX);
    let loaded =
        Tensor::zeros(device, DType::U32, &[words]).map_err(Error::from).and_then(|_held| load());
    device.trim()?;
    loaded
}

fn is_out_of_memory<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Engine(OutOfMemory { .. } | NeverFits { .. })))
}

//! Uploads weights as a plan says. If a device has less free memory than that, the engine evicts
//! them in the order of their priorities.

use std::sync::Arc;

use heapwise::{Device, Residency, Tensor};

use super::{Decoder, ExpertCache};
use crate::architecture::{Blueprint, WeightSpec};
use crate::recover::{despite_losses, recover};
use crate::{Config, MemoryPlan, Result};

/// Makes a weight, on a device handle that says where.
pub(super) type Upload<'a> = dyn FnMut(&Device, &WeightSpec) -> Result<Tensor> + 'a;

impl Decoder {
    pub(super) fn place(
        devices: &[Device],
        (config, blueprint): (&Config, &Arc<Blueprint>),
        plan: &MemoryPlan,
        upload: &mut Upload<'_>,
    ) -> Result<Self> {
        plan.check()?;
        despite_losses(|was_lost| {
            recover(devices.iter().filter(|_| was_lost))?;
            let weights = blueprint.weights.iter().zip(&plan.weights).map(|(spec, weight)| {
                let device = devices[weight.device].with_priority(weight.priority());
                match weight.residency {
                    Residency::Device => upload(&device, spec),
                    Residency::Host => upload(&device.with_residency(Residency::Host), spec),
                }
            });
            let weights = weights.collect::<Result<_>>();
            devices.iter().try_for_each(Device::trim)?;
            let mut decoder = Self::assemble(config, blueprint.clone(), weights?)?;
            for device in devices.iter().enumerate() {
                let cache = ExpertCache::new(device, plan, blueprint, &decoder.weights)?;
                decoder.expert_caches.extend(cache.map(Arc::new));
            }
            Ok(decoder)
        })
    }
}

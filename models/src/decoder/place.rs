//! Uploads weights as a plan says. If a device has less free memory than that, the engine evicts
//! them in the order of their priorities.

use std::collections::HashMap;

use heapwise::{Device, Residency, Tensor};

use super::Decoder;
use crate::recover::{despite_losses, recover};
use crate::{Config, MemoryPlan, Result};

/// Makes the weight of a name and shape, on a device handle that says where.
pub(super) type Upload<'a> = dyn FnMut(&Device, &str, &[usize]) -> Result<Tensor> + 'a;

impl Decoder {
    pub(super) fn place(
        devices: &[Device],
        config: &Config,
        plan: &MemoryPlan,
        upload: &mut Upload<'_>,
    ) -> Result<Self> {
        plan.check()?;
        let planned: HashMap<_, _> =
            plan.weights.iter().map(|weight| (&*weight.name, weight)).collect();
        despite_losses(|was_lost| {
            recover(devices.iter().filter(|_| was_lost))?;
            let loaded = Self::new(config, |name, shape| {
                let weight = planned[name];
                let device = devices[weight.device].with_priority(weight.priority());
                match weight.residency {
                    Residency::Device => upload(&device, name, shape),
                    Residency::Host => upload(&device.with_residency(Residency::Host), name, shape),
                }
            });
            devices.iter().try_for_each(Device::trim)?;
            loaded
        })
    }
}

//! Uploads weights as a plan says, and overflows further if the driver has less room than that.

use std::collections::HashMap;

use heapwise::{DType, Device, Error::NeverFits, Error::OutOfMemory, Residency, Tensor};

use super::Decoder;
use crate::recover::{despite_losses, recover};
use crate::{Config, Error, MemoryPlan, Result};

/// Makes the weight of a name and shape, on a device handle that says where.
pub(super) type Upload<'a> = dyn FnMut(&Device, &str, &[usize]) -> Result<Tensor> + 'a;

impl Decoder {
    pub(super) fn place(
        devices: &[Device],
        config: &Config,
        plan: MemoryPlan,
        upload: &mut Upload<'_>,
    ) -> Result<Self> {
        plan.check()?;
        despite_losses(|was_lost| {
            recover(devices.iter().filter(|_| was_lost))?;
            Self::place_once(devices, config, plan.clone(), upload)
        })
    }

    fn place_once(
        devices: &[Device],
        config: &Config,
        mut plan: MemoryPlan,
        upload: &mut Upload<'_>,
    ) -> Result<Self> {
        let planned = Self::follow(devices, config, &plan, false, upload);
        if !is_out_of_memory(&planned) || !plan.devices.iter().any(|device| device.can_overflow()) {
            return planned;
        }
        // Other programs hold memory that the driver did not tell of, so it starts again with room
        // to stream whatever is refused.
        (0..devices.len()).for_each(|device| plan.make_room_to_stream(device));
        Self::follow(devices, config, &plan, true, upload)
    }

    /// If it is `yielding`, a weight that a device refuses goes to host memory.
    fn follow(
        devices: &[Device],
        config: &Config,
        plan: &MemoryPlan,
        yielding: bool,
        upload: &mut Upload<'_>,
    ) -> Result<Self> {
        let places: HashMap<_, _> =
            plan.weights.iter().map(|weight| (&*weight.name, weight)).collect();
        // Each refusal costs a wait for the device, so nothing as large is tried there again.
        let mut refused = vec![u64::MAX; devices.len()];
        let weight = |name: &str, shape: &[usize]| {
            let place = places[name];
            let device = &devices[place.device];
            if place.residency == Residency::Device && place.bytes < refused[place.device] {
                let resident = upload(&device.with_residency(Residency::Device), name, shape);
                if !(yielding
                    && is_out_of_memory(&resident)
                    && plan.devices[place.device].can_overflow())
                {
                    return resident;
                }
                refused[place.device] = place.bytes;
            }
            upload(&device.with_residency(Residency::Host), name, shape)
        };
        // Where the driver's word on free memory is missing or was wrong, the generator's room is
        // held during the load.
        let is_unsure = |device: &Device| yielding || device.memory().device.driver_free.is_none();
        let unsure = devices.iter().zip(&plan.devices).filter(|(device, _)| is_unsure(device));
        let held = unsure.map(|(device, plan)| {
            let bytes = plan.cache + plan.working + if yielding { plan.driver } else { 0 };
            let words = usize::try_from(bytes / 4).unwrap_or(usize::MAX);
            Tensor::zeros(&device.with_residency(Residency::Device), DType::U32, &[words])
        });
        let held = held.collect::<std::result::Result<Vec<_>, _>>().map_err(Error::from);
        let loaded = held.and_then(|_held| Self::new(config, weight));
        devices.iter().try_for_each(Device::trim)?;
        loaded
    }
}

fn is_out_of_memory<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Engine(OutOfMemory { .. } | NeverFits { .. })))
}

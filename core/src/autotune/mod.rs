//! Autotuning: chooses among the tilings that a backend offers for a step.

#[cfg(not(target_family = "wasm"))]
mod cache;
#[cfg(not(target_family = "wasm"))]
mod trial;

use heapwise_backend::{Backend, Plan};

use crate::error::Fault;
use crate::{Device, DeviceOptions, Tiles};

/// One device's way to choose.
pub(crate) enum Autotuner {
    #[cfg(not(target_family = "wasm"))]
    Measured(cache::TuningCache),
    Nth(usize),
}

impl Autotuner {
    pub fn new(options: &DeviceOptions) -> Self {
        match options.tiles {
            #[cfg(not(target_family = "wasm"))]
            Tiles::Measured => Self::Measured(cache::TuningCache::new(options)),
            // A browser cannot wait for a measurement.
            #[cfg(target_family = "wasm")]
            Tiles::Measured => Self::Nth(0),
            Tiles::Nth(place) => Self::Nth(place),
        }
    }

    /// Fills in [`Plan::tilings`].
    pub fn choose(&self, device: &Device, plan: &mut Plan) -> Result<(), Fault> {
        #[cfg(not(target_family = "wasm"))]
        let mut by_form = foldhash::HashMap::default();
        for (at, step) in plan.steps.iter().enumerate() {
            let chosen = match *self {
                #[cfg(not(target_family = "wasm"))]
                Self::Measured(_) if !cache::is_worth_measuring(step) => None,
                #[cfg(not(target_family = "wasm"))]
                Self::Measured(ref cache) => match by_form.entry(step.form().0) {
                    std::collections::hash_map::Entry::Occupied(known) => *known.get(),
                    std::collections::hash_map::Entry::Vacant(new) => {
                        *new.insert(cache.of(device, step)?)
                    }
                },
                Self::Nth(0) => None,
                Self::Nth(place) => {
                    let offered = device.0.backend.tilings(step);
                    offered.get(place).or(offered.last()).copied()
                }
            };
            plan.tilings.extend(chosen.map(|tiling| (at, tiling)));
        }
        Ok(())
    }
}

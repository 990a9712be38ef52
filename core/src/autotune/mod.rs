//! Autotuning: chooses among the tilings that a backend offers for a step.

#[cfg(not(target_family = "wasm"))]
mod cache;
#[cfg(not(target_family = "wasm"))]
mod trial;

use heapwise_backend::{Backend, Plan};

use crate::error::Fault;
use crate::{Device, DeviceOptions, Tiles};

/// When a shape that has no winner yet gets its trial.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trials {
    /// For a program, which is made to run many times.
    AtOnce,
    /// For an eager op, whose shape may never come again: once untuned ops have been repeated for as long as a trial takes.
    WhenEarned,
}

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

    /// Fills in [`Plan::tilings`], and gives the multiplications that wait for a trial.
    #[cfg_attr(target_family = "wasm", expect(unused_variables))]
    pub fn choose(&self, device: &Device, plan: &mut Plan, trials: Trials) -> Result<u64, Fault> {
        match *self {
            #[cfg(not(target_family = "wasm"))]
            Self::Measured(ref cache) => return cache.choose(device, plan, trials),
            Self::Nth(0) => {}
            Self::Nth(place) => {
                for (at, step) in plan.steps.iter().enumerate() {
                    let offered = device.0.backend.tilings(step);
                    let chosen = offered.get(place).or(offered.last());
                    plan.tilings.extend(chosen.map(|&tiling| (at, tiling)));
                }
            }
        }
        Ok(0)
    }

    /// Counts a repeat of multiplications that wait for a trial, and says whether to choose for them again.
    #[cfg_attr(target_family = "wasm", expect(unused_variables))]
    pub fn is_due(&self, untuned: u64) -> bool {
        match self {
            #[cfg(not(target_family = "wasm"))]
            Self::Measured(cache) => untuned > 0 && cache.earns_a_trial(untuned),
            Self::Nth(_) => false,
        }
    }
}

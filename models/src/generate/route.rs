//! Chooses what decodes with the weights that overflowed to host memory.

use std::time::{Duration, Instant};

use heapwise::{Error, Readback};

use super::GeneratorOptions;
use super::pass::Pass;
use super::state::{PAST, States};
use crate::{Decoder, WeightBytes};

/// What decodes with the weights in host memory. A prompt always streams them to the device, where
/// each serves many tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// The faster of the other two, by timing a few steps of each. The choice may differ between
    /// runs, and with it the rounding.
    #[default]
    Measured,
    /// The device reads them across its link.
    Link,
    /// The CPU runs the feed-forward blocks whose matrices it can read there.
    Cpu,
}

/// A decode step, and how it reaches the weights.
pub(super) struct Route {
    pub step: Pass,
    pub weight_bytes: WeightBytes,
}

impl Route {
    pub fn choose(
        decoder: &Decoder,
        states: &mut States,
        options: &GeneratorOptions,
    ) -> Result<Self, Error> {
        let mut route = |decoder: &Decoder| {
            states.cover(decoder, options)?;
            let step = Pass::new(decoder, states, None, Some(options))?;
            Ok(Self { step, weight_bytes: decoder.weight_bytes() })
        };
        let mut link = route(decoder)?;
        if options.overflow == Overflow::Link {
            return Ok(link);
        }
        let mut cpu = match decoder.offloaded()?.as_ref().map(route) {
            None | Some(Err(Error::OutOfMemory { .. })) => return Ok(link),
            Some(cpu) => cpu?,
        };
        let readback = &mut Readback::new(decoder.device());
        let cpu_wins = options.overflow == Overflow::Cpu
            || cpu.time(states, readback)? < link.time(states, readback)?;
        Ok(if cpu_wins { cpu } else { link })
    }

    /// The best of three steps, the first of which warms the caches and clocks.
    fn time(&mut self, states: &mut States, readback: &mut Readback) -> Result<Duration, Error> {
        let mut best = Duration::MAX;
        for _ in 0..3 {
            states.seek(&vec![0; states.0[0].tensors[PAST].len()])?;
            let start = Instant::now();
            self.step.run(&[], states, readback)?;
            readback.wait()?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }
}

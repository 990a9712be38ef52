//! Chooses what decodes with the weights that overflowed to host memory.

use std::time::{Duration, Instant};

use heapwise::{Error, Readback};

use super::blocking::block_on;
use super::route::Route;
use super::state::{PAST, States};
use super::{GeneratorOptions, Overflow};
use crate::Decoder;

impl Route {
    pub fn choose(
        decoder: &Decoder,
        states: &mut States,
        options: &GeneratorOptions,
    ) -> Result<Self, Error> {
        let mut link = Self::new(decoder, states, options)?;
        let offloaded = |states: &mut States, kept| match decoder
            .offloaded(kept)?
            .map(|decoder| Self::new(&decoder, states, options))
        {
            Some(Err(Error::OutOfMemory { .. })) => Ok(None),
            route => route.transpose(),
        };
        if options.overflow == Overflow::Link {
            return Ok(link);
        }
        let Some(mut cpu) = offloaded(states, 0.0)? else { return Ok(link) };
        if options.overflow == Overflow::Cpu {
            return Ok(cpu);
        }
        let readback = &mut Readback::new(decoder.device());
        let (by_link, by_cpu) = (link.time(states, readback)?, cpu.time(states, readback)?);
        let (best, time) = if by_cpu < by_link { (cpu, by_cpu) } else { (link, by_link) };
        // With more rows, each block would need room for a copy of its weights.
        if options.batch.get() > 1 {
            return Ok(best);
        }
        let kept = by_cpu.div_duration_f64(by_cpu + by_link).clamp(0.125, 0.875);
        let Some(mut both) = offloaded(states, kept)? else { return Ok(best) };
        let wins = options.overflow == Overflow::Both || both.time(states, readback)? < time;
        Ok(if wins { both } else { best })
    }

    /// The best of three steps, the first of which warms the caches and clocks.
    fn time(&mut self, states: &mut States, readback: &mut Readback) -> Result<Duration, Error> {
        let mut best = Duration::MAX;
        for _ in 0..3 {
            states.seek(&vec![0; states.0[0].tensors[PAST].len()])?;
            let start = Instant::now();
            block_on(self.step.run(&[], states, readback))?;
            readback.wait()?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }
}

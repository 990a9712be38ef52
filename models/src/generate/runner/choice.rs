//! Chooses what decodes with the weights that overflowed to host memory.

use std::time::{Duration, Instant};

use heapwise::Error;

use super::route::{Overflow, Route};
use super::state::{Seat, Seats, States};
use crate::generate::block_on;
use crate::{Decoder, GeneratorOptions};

/// A cache of experts misses about so many times as often on unrelated tokens as on those of a text.
const LOCALITY: u32 = 2;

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
        let (by_link, by_cpu) = (link.time(states, options)?, cpu.time(states, options)?);
        let on_text = by_link / if link.step.caches_experts() { LOCALITY } else { 1 };
        let (best, time) = if by_cpu < on_text { (cpu, by_cpu) } else { (link, on_text) };
        // With more rows, each block would need room for a copy of its weights.
        if options.batch.get() > 1 {
            return Ok(best);
        }
        let kept = by_cpu.div_duration_f64(by_cpu + by_link).clamp(0.125, 0.875);
        let Some(mut both) = offloaded(states, kept)? else { return Ok(best) };
        let wins = options.overflow == Overflow::Both || both.time(states, options)? < time;
        Ok(if wins { both } else { best })
    }

    /// The best of three steps on unrelated tokens, the first of which warms the caches and clocks.
    fn time(&mut self, states: &mut States, options: &GeneratorOptions) -> Result<Duration, Error> {
        let (mut best, mut seats, batch) =
            (Duration::MAX, Seats::new(options), options.batch.get());
        let vocab_size = self.decoder.config().vocab_size;
        for step in 0..3 {
            let seat = |slot| {
                let token = ((step * batch + slot) % vocab_size) as u32;
                Some(Seat { past: 0, token, slot, first_new: 1, stops: false, blocks: &[] })
            };
            seats.fill((0..batch).map(seat), batch);
            states.write_positions(&seats)?;
            states.write_tokens(&seats)?;
            states.write_layout(&seats)?;
            let start = Instant::now();
            block_on(self.step.run(&[], states))?;
            self.decoder.device().wait()?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }
}

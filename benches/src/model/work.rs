//! One timed use of a decoder.

use std::fmt;
use std::num::NonZeroUsize;

use heapwise::prelude::*;
use heapwise_models::architecture::Role;
use heapwise_models::{
    Config, Decoder, Generator, GeneratorOptions, MemoryTarget, Overflow, Token,
};

use super::check::{self, References, generate};
use crate::Result;
use crate::meter::{Meter, Reading};

#[derive(Clone, Copy)]
pub struct Work {
    pub batch: usize,
    /// The length of each prompt. A decode at depth 0 still has the one token that starts it.
    pub prompt: usize,
    /// The timed steps, each read by the host. With none, the time runs from the prompt's upload
    /// to the first new token.
    pub steps: usize,
    /// The least context that the KV cache has room for.
    pub room: usize,
    pub overflow: Overflow,
    pub quantize_cache: bool,
}

impl Work {
    pub fn prefill(prompt: usize) -> Self {
        Self {
            batch: 1,
            prompt,
            steps: 0,
            room: 0,
            overflow: Overflow::default(),
            quantize_cache: false,
        }
    }

    pub fn decode(steps: usize, depth: usize) -> Self {
        Self { steps: steps.max(2), ..Self::prefill(depth.max(1)) }
    }

    pub fn context(self) -> usize {
        self.room.max(self.prompt + self.steps + 1)
    }

    pub fn options(self, dtype: DType) -> GeneratorOptions {
        let mut options = GeneratorOptions::new(self.context());
        (options.dtype, options.end_tokens) = (Some(dtype), Some(Vec::new()));
        options.batch = NonZeroUsize::new(self.batch).unwrap_or(options.batch);
        (options.overflow, options.warm_up) = (self.overflow, false);
        options.quantize_cache = self.quantize_cache;
        options
    }

    pub fn prompts(self, config: &Config, seed: u64) -> Vec<Vec<u32>> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut id = || random.u32(..config.vocab_size as u32);
        (0..self.batch).map(|_| (0..self.prompt).map(|_| id()).collect()).collect()
    }

    /// With the hit rate of the model's cache of experts in the samples, if they used one.
    pub fn measure(
        self,
        meter: &Meter,
        decoder: &Decoder,
        references: &mut References,
    ) -> Result<(Reading, Option<f64>)> {
        let (dtype, prompts) = (meter.dtype(), self.prompts(decoder.config(), 1));
        let generator = &mut Generator::new(decoder, &self.options(dtype))?;
        let (rows, _) = generate(generator, &prompts, self.steps + 1, false)?;
        if self.prompt <= meter.settings.sizes.prefill {
            for row in [0, self.batch - 1] {
                let expected = references.after(meter, &prompts[row])?;
                check::compare(&rows[row], expected, dtype)?;
            }
        } else {
            check::against_prefill(generator, &prompts[0], &rows[0])?;
        }
        let compare = |rows: &[Vec<Token>], expected: &[Vec<Token>]| {
            rows.iter().zip(expected).try_for_each(|(a, b)| check::compare(a, b, dtype))
        };
        let (before, mut seed, mut unchecked) = (decoder.expert_cache()?, 1, Vec::new());
        let reading = meter.time(decoder.device(), || {
            // A cache of experts would still hold those of the last sample, so there each has new prompts.
            seed += u64::from(before.bytes > 0);
            let prompts = self.prompts(decoder.config(), seed);
            // A decode keeps its prompt in the cache from one sample to the next.
            let (again, timings) = generate(generator, &prompts, self.steps + 1, self.steps > 0)?;
            if seed == 1 {
                compare(&again, &rows)?;
            } else {
                unchecked.push((prompts, again));
            }
            Ok(if self.steps == 0 { timings.prefill } else { timings.decode }.as_secs_f64())
        })?;
        let hit_rate = decoder.expert_cache()?.since(before).hit_rate();
        // These are repeated last, since a repeat would warm the cache and count in its hit rate.
        for (prompts, timed) in unchecked {
            compare(&timed, &generate(generator, &prompts, self.steps + 1, false)?.0)?;
        }
        let tokens = self.batch * if self.steps == 0 { self.prompt } else { self.steps };
        let reading = reading.in_tokens(tokens);
        let reading = match self.bytes(meter)? {
            Some(bytes) => reading.doing(bytes, 0),
            None => reading,
        };
        Ok((reading, hit_rate))
    }

    /// What a sample cannot avoid reading: the weights and the cache, once for each pass. With experts,
    /// that depends on their routing.
    fn bytes(self, meter: &Meter) -> Result<Option<u64>> {
        let (source, options) = (&meter.settings.model.1, self.options(meter.dtype()));
        let plan = source.plan(&[MemoryTarget::of(&meter.device)], &options)?;
        if plan.weights.iter().any(|weight| weight.role == Role::Experts) {
            return Ok(None);
        }
        let Config { layers, kv_heads, head_dim, tied_embeddings, .. } = *source.config();
        let read = plan.weights.iter().filter(|w| tied_embeddings || !w.name.contains("embed"));
        let rows = self.batch * (self.prompt + self.steps / 2);
        let cached = if self.quantize_cache { DType::Q8_0 } else { meter.dtype() };
        let cache = cached.bytes(2 * layers * kv_heads * head_dim * rows);
        Ok(Some((read.map(|weight| weight.bytes).sum::<u64>() + cache) * self.steps.max(1) as u64))
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { steps: 0, prompt, .. } => write!(f, "prefill {prompt}"),
            Self { steps, room: room @ 1.., .. } => {
                write!(f, "decode {steps} with room for {room}")
            }
            Self { steps, prompt: 1, batch: 1, .. } => write!(f, "decode {steps} alone"),
            Self { steps, prompt: 1, batch, .. } => write!(f, "decode {steps}, batch of {batch}"),
            Self { steps, prompt, quantize_cache: true, .. } => {
                write!(f, "decode {steps} past {prompt} tokens in q8_0")
            }
            Self { steps, prompt, .. } => write!(f, "decode {steps} at depth {prompt}"),
        }
    }
}

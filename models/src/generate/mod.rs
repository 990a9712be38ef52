//! Generation: a compiled prefill, then a compiled step that feeds itself on the device.

mod generation;
mod pass;
mod programs;
mod route;
mod state;
mod timings;

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Instant;

use heapwise::nn::Sampling;
use heapwise::{DType, DeviceInfo, DeviceKind, Program, Readback};

use crate::{Decoder, Error, Result, WeightBytes};
pub use generation::{Generation, Token};
use programs::Programs;
pub use route::Overflow;
pub use timings::Timings;

/// The steps that a GPU has queued while the host reads the oldest. Up to one fewer are wasted when
/// the caller stops early.
const STEPS_IN_FLIGHT: usize = 3;

/// How a [`Generator`] runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GeneratorOptions {
    /// The most tokens in a prompt and its continuation together, which sizes the cache.
    pub context: usize,
    /// The type of the activations and the cache. By default it is each device's fastest, and f32
    /// where 16 bits gain nothing. Logits are always f32.
    pub dtype: Option<DType>,
    /// How tokens are drawn. One seed and one prompt always give the same draws.
    pub sampling: Sampling,
    /// The most prompt tokens that go through the model at once, which bounds the activations.
    pub prefill_chunk: NonZeroUsize,
    /// What decodes with the weights that are in host memory.
    pub overflow: Overflow,
}

impl GeneratorOptions {
    /// Greedy generation within `context` tokens, with prefill in chunks of 512.
    pub fn new(context: usize) -> Self {
        let prefill_chunk = const { NonZeroUsize::new(512).unwrap() };
        let (sampling, overflow) = Default::default();
        Self { context, dtype: None, sampling, prefill_chunk, overflow }
    }

    pub(crate) fn dtype_on(&self, device: &DeviceInfo) -> DType {
        self.dtype.or(device.fast_dtypes.first().copied()).unwrap_or(DType::F32)
    }
}

/// A cache and the programs that fill it. It continues one prompt at a time.
pub struct Generator {
    programs: Programs,
    /// A ring, with one entry for each step in flight.
    readbacks: Vec<Readback>,
    /// The time in `new`, which the first generation reports.
    unreported: Timings,
}

impl Generator {
    /// Makes the cache and compiles the decode step.
    pub fn new(decoder: &Decoder, options: &GeneratorOptions) -> Result<Self> {
        let start = Instant::now();
        let device = decoder.device();
        let dtype = options.dtype_on(device.info());
        if !dtype.is_float() {
            return Err(Error::NotFloat { what: "activations".into(), dtype });
        }
        decoder.config().check_context(options.context)?;
        let programs = Programs::new(decoder, options)?;
        // Where queueing a step waits for it, a step ahead would only delay each token.
        let waits =
            device.info().kind == DeviceKind::Cpu || programs.decode.step.programs().count() > 1;
        let in_flight = if waits { 1 } else { STEPS_IN_FLIGHT };
        let mut readbacks: Vec<_> = (0..in_flight).map(|_| Readback::new(device)).collect();
        for readback in &mut readbacks {
            programs.size_readback(readback)?;
        }
        let unreported = Timings { compile: start.elapsed(), ..Timings::default() };
        Ok(Self { programs, readbacks, unreported })
    }

    /// The type of the activations and the cache, on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.programs.dtype()
    }

    /// How a decode step reaches the weights.
    pub fn weight_bytes(&self) -> WeightBytes {
        self.programs.decode.weight_bytes
    }

    /// The compiled decode step, as one program for each stretch on one device. Each lists and
    /// prints its kernels.
    pub fn decode_programs(&self) -> impl Iterator<Item = &Program> {
        self.programs.decode.step.programs()
    }

    /// Empties the cache and runs `prompt` through the model. The result yields `max_tokens` new
    /// tokens, or as many as the context has room for. It does not stop at an end token: drop it.
    pub fn generate(&mut self, prompt: &[u32], max_tokens: usize) -> Result<Generation<'_>> {
        let context = self.programs.options.context;
        self.programs.decoder.config().check_prompt(prompt, context)?;
        let mut timings = std::mem::take(&mut self.unreported);

        let start = Instant::now();
        self.programs.compile_prefill(prompt.len())?;
        timings.compile += start.elapsed();

        // Steps that an earlier generation queued and never read are no part of this prefill.
        self.programs.states.wait()?;
        let start = Instant::now();
        self.programs.prefill(prompt, &mut self.readbacks[0])?;
        self.readbacks[0].wait()?;
        (timings.prefill, timings.prompt_tokens) = (start.elapsed(), prompt.len());

        Ok(Generation::new(self, max_tokens.min(context - prompt.len()), timings))
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Programs { options, decoder, .. } = &self.programs;
        let (context, dtype) = (options.context, self.dtype());
        write!(f, "Generator({context} tokens in {dtype} on {})", decoder.device())
    }
}

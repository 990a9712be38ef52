//! Generation: one compiled prefill for every prompt length, then a compiled decode step that feeds
//! itself on the device.

#[cfg(not(target_family = "wasm"))]
mod blocking;
mod buckets;
#[cfg(not(target_family = "wasm"))]
mod choice;
mod draw;
mod generation;
mod pass;
mod programs;
mod route;
mod rows;
mod state;
mod timings;

use std::fmt;
use std::num::NonZeroUsize;

use heapwise::nn::Sampling;
use heapwise::{DType, DeviceInfo, DeviceKind, Program, Readback};
use web_time::Instant;

use crate::recover::{PATIENCE, despite_losses, is_loss};
use crate::{Decoder, Error, Result, WeightBytes};
pub use generation::{Generation, Token};
use programs::Programs;
pub use route::Overflow;
use rows::{Prefill, Row};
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
    /// The most prompts that are continued together. Each has a cache of `context` tokens.
    pub batch: NonZeroUsize,
    /// The tokens that end a row, or `None` for the model's own. With none, rows run to their count.
    pub end_tokens: Option<Vec<u32>>,
    /// The type of the activations and the cache. By default it is each device's fastest, and f32
    /// where 16 bits gain nothing. Logits are always f32.
    pub dtype: Option<DType>,
    /// How tokens are drawn. A prompt's draws follow from the seed and [its
    /// place](Generator::set_first_place).
    pub sampling: Sampling,
    /// The most prompt tokens that go through the model at once, over all rows, which bounds the
    /// activations.
    pub prefill_chunk: NonZeroUsize,
    /// What decodes with the weights that are in host memory.
    pub overflow: Overflow,
    /// Has [`Generator::new`] spend up to about a second on a GPU, so that no prompt length is slow
    /// the first time. Turn it off for a generator that gets one prompt. It changes no result.
    pub warm_up: bool,
}

impl GeneratorOptions {
    /// Greedy generation of one row within `context` tokens, with prefill in chunks of 512.
    pub fn new(context: usize) -> Self {
        let prefill_chunk = const { NonZeroUsize::new(512).unwrap() };
        let (sampling, overflow) = Default::default();
        let (batch, end_tokens, dtype) = (NonZeroUsize::MIN, None, None);
        Self { context, batch, end_tokens, dtype, sampling, prefill_chunk, overflow, warm_up: true }
    }

    /// The most tokens of each row that a pass takes.
    pub(crate) fn chunk(&self) -> usize {
        (self.prefill_chunk.get() / self.batch).max(1)
    }

    /// The most tokens of each row in a prompt's last pass.
    fn longest_pass(&self) -> usize {
        self.chunk().min(self.context)
    }

    pub(crate) fn dtype_on(&self, device: &DeviceInfo) -> DType {
        self.dtype.or(device.fast_dtypes.first().copied()).unwrap_or(DType::F32)
    }
}

/// A cache and the programs that fill it. It continues a batch of prompts, each in its own row.
///
/// If a device is lost, it recovers the device, fills the cache again from the tokens, and goes on.
pub struct Generator {
    programs: Programs,
    rows: Vec<Row>,
    /// A ring, with one entry for each step in flight.
    readbacks: Vec<Readback>,
    first_place: u32,
    /// The time in `new`, which the first generation reports.
    unreported: Timings,
}

impl Generator {
    /// Makes the KV cache, and compiles the decode step and the prefill.
    pub fn new(decoder: &Decoder, options: &GeneratorOptions) -> Result<Self> {
        let start = Instant::now();
        let device = decoder.device();
        let dtype = options.dtype_on(device.info());
        if !dtype.is_float() {
            return Err(Error::NotFloat { what: "activations".into(), dtype });
        }
        decoder.config().check_context(options.context)?;
        let mut options = options.clone();
        options.end_tokens.get_or_insert_with(|| decoder.config().eos_tokens.clone());
        let mut generator = despite_losses(|was_lost| {
            if was_lost {
                decoder.recover()?;
            }
            Self::build(decoder, options.clone())
        })?;
        #[cfg(not(target_family = "wasm"))]
        if options.warm_up && !matches!(device.info().kind, DeviceKind::Cpu | DeviceKind::Software)
        {
            generator.warm_up()?;
        }
        generator.unreported.compile = start.elapsed();
        Ok(generator)
    }

    fn build(decoder: &Decoder, options: GeneratorOptions) -> Result<Self> {
        let (device, programs) = (decoder.device(), Programs::new(decoder, options)?);
        let rows = vec![Row::default(); programs.options.batch.get()];
        // Where queueing a step waits for it, a step ahead would only delay each token.
        let waits =
            device.info().kind == DeviceKind::Cpu || programs.decode.step.programs().count() > 1;
        let in_flight = if waits { 1 } else { STEPS_IN_FLIGHT };
        let mut readbacks: Vec<_> = (0..in_flight).map(|_| Readback::new(device)).collect();
        for readback in &mut readbacks {
            programs.size_readback(readback)?;
        }
        Ok(Self { programs, rows, readbacks, first_place: 0, unreported: Timings::default() })
    }

    /// Makes everything anew, with an empty cache, after a loss.
    fn rebuild(&mut self) -> Result<()> {
        self.programs.release();
        self.programs.decoder.recover()?;
        let rebuilt = Self::build(&self.programs.decoder, self.programs.options.clone())?;
        *self = Self { first_place: self.first_place, ..rebuilt };
        Ok(())
    }

    /// Gives the first prompt of later calls this place, which is 0 at first, and the others those
    /// after it. Each place has draws of its own, so prompts that are numbered through several
    /// batches get independent answers, and the same ones as in a single batch.
    pub fn set_first_place(&mut self, place: u32) {
        self.first_place = place;
    }

    /// Gives later calls this seed in place of that of the options. Nothing is compiled again.
    pub fn set_seed(&mut self, seed: u64) {
        self.programs.options.sampling.seed = seed;
    }

    /// The type of the activations and the cache, on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.programs.dtype()
    }

    /// How a decode step reaches the weights.
    pub fn weight_bytes(&self) -> WeightBytes {
        self.programs.decode.decoder.weight_bytes()
    }

    /// The compiled decode step, as one program for each stretch on one device. Each lists and
    /// prints its kernels.
    pub fn decode_programs(&self) -> impl Iterator<Item = &Program> {
        self.programs.decode.step.programs()
    }

    /// As `generate_batch`. It yields only on the web, and blocks elsewhere.
    pub async fn generate_async(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        self.start(&Vec::from_iter(prompts.iter().map(AsRef::as_ref)), max_tokens, false).await
    }

    /// As `resume`. It yields only on the web, and blocks elsewhere.
    pub async fn resume_async(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        self.start(&Vec::from_iter(prompts.iter().map(AsRef::as_ref)), max_tokens, true).await
    }

    /// Gives row `i` the cache of row `sources[i]`, on the device, for [`resume`](Self::resume) to
    /// go on from. A row may be named twice, as a beam search does.
    pub fn reorder(&mut self, sources: &[usize]) -> Result<()> {
        let batch = self.rows.len();
        if sources.len() != batch || sources.iter().any(|&source| source >= batch) {
            let problem = format!("{sources:?} does not name a source for each row");
            return Err(Error::Batch { problem, batch });
        }
        let rows = sources.iter().map(|&source| self.rows[source].clone()).collect();
        // A failure leaves some layers in each order.
        self.rows.fill(Row::default());
        match self.programs.states.reorder(sources).map_err(Error::from) {
            // With no rows known, `resume` runs each prompt whole.
            Err(error) if is_loss(&error) => self.programs.release(),
            Err(error) => return Err(error),
            Ok(()) => self.rows = rows,
        }
        Ok(())
    }

    async fn start(
        &mut self,
        prompts: &[&[u32]],
        max_tokens: usize,
        keeps: bool,
    ) -> Result<Generation<'_>> {
        let (batch, context) = (self.rows.len(), self.programs.options.context);
        if !(1..=batch).contains(&prompts.len()) {
            return Err(Error::Batch {
                problem: format!("there are {} prompts", prompts.len()),
                batch,
            });
        }
        let config = self.programs.decoder.config();
        prompts.iter().try_for_each(|prompt| config.check_prompt(prompt, context))?;
        let mut timings = std::mem::take(&mut self.unreported);
        let (limits, first) = ((max_tokens, context), self.first_place);
        let rows = |known: &[Row]| Prefill::new(known, prompts, keeps, limits, first);
        timings += self.fill_cache(rows).await?;
        Ok(Generation::new(self, timings))
    }

    /// Runs the prefill that `plan` makes of the rows in the cache, and waits for its tokens.
    async fn fill_cache(&mut self, plan: impl Fn(&[Row]) -> Prefill) -> Result<Timings> {
        let mut losses = 0;
        loop {
            match self.try_to_fill_cache(&plan, losses > 0).await {
                Err(error) if is_loss(&error) && losses < PATIENCE => losses += 1,
                outcome => return outcome,
            }
        }
    }

    async fn try_to_fill_cache(
        &mut self,
        plan: impl Fn(&[Row]) -> Prefill,
        was_lost: bool,
    ) -> Result<Timings> {
        let (mut timings, start) = (Timings::default(), Instant::now());
        if was_lost || self.programs.is_released() {
            self.rebuild()?;
        }
        let mut prefill = plan(&self.rows);
        prefill.length = self.programs.padded(prefill.length);
        self.programs.plan_prefill(prefill.length)?;
        timings.compile = start.elapsed();

        // Steps that an earlier generation queued and never read are no part of this prefill.
        #[cfg(not(target_family = "wasm"))]
        self.programs.states.wait()?;
        self.rows.fill(Row::default());
        let start = Instant::now();
        self.programs.prefill(&prefill, &mut self.readbacks[0]).await?;
        self.readbacks[0].wait_async().await?;
        (timings.prefill, timings.prompt_tokens) = (start.elapsed(), prefill.new_tokens);
        self.rows = prefill.rows;
        Ok(timings)
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Programs { options, decoder, .. } = &self.programs;
        let (context, dtype) = (options.context, self.dtype());
        write!(f, "Generator({context} tokens in {dtype} on {})", decoder.device())
    }
}

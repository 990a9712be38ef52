//! Continues a batch of prompts in step, for one caller.

use std::fmt;

use heapwise::{DType, Program};

use super::runner::Runner;
use super::scheduler::{Event, Scheduler, Sequence};
use crate::{
    Decoder, Error, FinishReason, GeneratorOptions, RequestOptions, Result, Timings, WeightBytes,
};

/// A cache and the programs that fill it. It continues a batch of prompts, each in its own row. For
/// requests that come and go, or that have their own settings, there is `Session`.
///
/// If a device is lost, it recovers the device, fills the cache again from the tokens, and goes on.
pub struct Generator {
    scheduler: Scheduler,
    first_place: u32,
    /// Whether each row has tokens to come.
    is_open: Vec<bool>,
}

impl Generator {
    /// Makes the KV cache, and compiles the decode step and the prefill.
    pub fn new(decoder: &Decoder, options: &GeneratorOptions) -> Result<Self> {
        let scheduler = Scheduler::new(decoder, options, true)?;
        Ok(Self { scheduler, first_place: 0, is_open: Vec::new() })
    }

    /// Gives the first prompt of later calls this place, which is 0 at first, and the others those
    /// after it. Each place has draws of its own, so prompts that are numbered through several
    /// batches get independent answers, and the same ones as in a single batch.
    pub fn set_first_place(&mut self, place: u32) {
        self.first_place = place;
    }

    /// Gives later calls this seed in place of that of the options. Nothing is compiled again.
    pub fn set_seed(&mut self, seed: u64) {
        self.scheduler.options.sampling.seed = seed;
    }

    /// The type of the activations and the cache, on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.scheduler.dtype()
    }

    /// How a decode step reaches the weights.
    pub fn weight_bytes(&self) -> WeightBytes {
        self.scheduler.weight_bytes()
    }

    /// The compiled decode step: one program for each stretch on one device, and then that of the latest
    /// draw, unless it was greedy. Each lists and prints its kernels.
    pub fn decode_programs(&self) -> impl Iterator<Item = &Program> {
        self.scheduler.runner.iter().flat_map(Runner::decode_programs)
    }

    /// As `generate_batch`. It yields only on the web, and blocks elsewhere.
    pub async fn generate_async(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        self.start(prompts, max_tokens, false).await
    }

    /// As `resume`. It yields only on the web, and blocks elsewhere.
    pub async fn resume_async(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        self.start(prompts, max_tokens, true).await
    }

    async fn start(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
        reuses_cache: bool,
    ) -> Result<Generation<'_>> {
        let scheduler = &mut self.scheduler;
        let batch = scheduler.options.batch.get();
        if !(1..=batch).contains(&prompts.len()) {
            let problem = format!("there are {} prompts", prompts.len());
            return Err(Error::Batch { problem, batch });
        }
        let sequences = (0..).zip(prompts).map(|(row, prompt)| {
            let mut request = RequestOptions::new(max_tokens);
            (request.sampling, request.reuses_cache) = (scheduler.options.sampling, reuses_cache);
            request.place = self.first_place.wrapping_add(row);
            let limits = (scheduler.decoder.config(), &scheduler.options);
            Sequence::new(row.into(), prompt.as_ref(), request, limits)
        });
        let sequences = sequences.collect::<Result<Vec<_>>>()?;
        scheduler.clear();
        // Only the first generation counts the generator's making.
        if !self.is_open.is_empty() {
            scheduler.timings = Timings::default();
        }
        self.is_open = vec![max_tokens > 0; prompts.len()];
        sequences.into_iter().for_each(|sequence| scheduler.submit(sequence));
        while scheduler.wants_prefill() {
            scheduler.step().await?;
        }
        Ok(Generation { generator: self })
    }
}

#[cfg(not(target_family = "wasm"))]
impl Generator {
    /// Runs all of `prompt` through the model, whatever the cache holds. The result yields new tokens up
    /// to an end token, `max_tokens` or the end of the context.
    pub fn generate(&mut self, prompt: &[u32], max_tokens: usize) -> Result<Generation<'_>> {
        self.generate_batch(&[prompt], max_tokens)
    }

    /// As [`generate`](Self::generate), for prompts of any lengths in the first rows of the batch.
    /// Each row ends by itself.
    pub fn generate_batch(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        super::block_on(self.generate_async(prompts, max_tokens))
    }

    /// As [`generate_batch`](Self::generate_batch), but it keeps the start of each prompt that is in the
    /// cache already. Give it the whole conversation, and it runs only the new turn. In a batch, rows
    /// share whole blocks of 32 tokens, whichever row computed them, as a beam search needs.
    ///
    /// A recurrent state cannot go back, nor can a window that is shorter than the context. A model with
    /// either keeps its cache only in a batch of one, whose last answer ended and starts the prompt.
    pub fn resume(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        super::block_on(self.resume_async(prompts, max_tokens))
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (context, device) = (self.scheduler.options.context, self.scheduler.decoder.device());
        write!(f, "Generator({context} tokens in {} on {device})", self.dtype())
    }
}

/// One new token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// The place of its prompt in the batch.
    pub row: usize,
    /// Its id.
    pub id: u32,
    /// Its log-softmax under the model, whatever the temperature.
    pub logprob: f32,
    /// Whether it is an end token, and so the last of its row.
    pub is_end: bool,
}

/// The continuation of a batch: step by step, a token for each row that has not ended. It keeps the
/// device a few steps ahead of the caller, and allocates nothing. An error is its last item.
#[derive(Debug)]
pub struct Generation<'a> {
    generator: &'a mut Generator,
}

impl Generation<'_> {
    /// The time that the tokens so far have taken.
    pub fn timings(&self) -> Timings {
        self.generator.scheduler.timings
    }

    /// Whether a row has yielded its last token.
    pub fn has_ended(&self, row: usize) -> bool {
        self.generator.is_open.get(row) != Some(&true)
    }

    /// The next token, as the iterator gives it. It yields only on the web, and blocks elsewhere.
    pub async fn next_async(&mut self) -> Option<Result<Token>> {
        let next = self.advance().await;
        if next.is_err() {
            self.generator.scheduler.clear();
            self.generator.is_open.fill(false);
        }
        next.transpose()
    }

    async fn advance(&mut self) -> Result<Option<Token>> {
        let Generator { scheduler, is_open, .. } = &mut *self.generator;
        while scheduler.events.is_empty() && !scheduler.is_idle() {
            scheduler.step().await?;
        }
        match scheduler.events.pop_front() {
            Some((row, Event::Token { token, finish, .. })) => {
                let (row, is_end) = (row as usize, finish == Some(FinishReason::Eos));
                is_open[row] = finish.is_none();
                Ok(Some(Token { row, id: token.id, logprob: token.logprob, is_end }))
            }
            Some((_, Event::Failed(error))) => Err(error),
            None => Ok(None),
        }
    }
}

#[cfg(not(target_family = "wasm"))]
impl Iterator for Generation<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Self::Item> {
        super::block_on(self.next_async())
    }
}

#[cfg(not(target_family = "wasm"))]
impl std::iter::FusedIterator for Generation<'_> {}

//! Continuous batching. Each step is one pass of the model: a chunk of prefill, a token for every
//! running sequence, or a mixed batch of both. Where a model cannot mix them, they take turns.
//!
//! While the running sequences stay the same, their steps feed themselves on the device, and a few are
//! queued ahead. Those drain before any sequence joins.

mod blocks;
mod cache;
mod decode;
mod prefill;
mod sequence;

use std::collections::{BTreeMap, VecDeque};

use heapwise::{DType, DeviceKind};
use web_time::Instant;

use super::runner::{Logits, Runner, Seats};
use crate::plan::fitting_cache;
use crate::recover::{PATIENCE, despite_losses, is_loss};
use crate::{
    Decoder, Error, FinishReason, GeneratorOptions, NewToken, Result, Timings, WeightBytes,
};
use cache::Cache;
pub use sequence::Sequence;

/// What has come for a sequence.
pub enum Event {
    /// With the prompt's tokens that its first prefill found in the cache, if this is its first token.
    Token {
        token: NewToken,
        finish: Option<FinishReason>,
        #[cfg_attr(target_family = "wasm", allow(dead_code))]
        cached: Option<usize>,
    },
    Failed(Error),
}

/// How busy a session is, and what it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The requests that have no place in the cache.
    pub waiting: usize,
    /// Those that have one.
    pub running: usize,
    /// The blocks of the paged KV cache, of 32 tokens each. A batch of 1 has none.
    pub blocks: usize,
    /// Those that no request holds. They may hold a prefix for a later one.
    pub free_blocks: usize,
    /// How often a running request was set aside for want of blocks.
    pub preemptions: usize,
    /// The time and the tokens of all steps so far.
    pub timings: Timings,
}

pub struct Scheduler {
    pub decoder: Decoder,
    pub options: GeneratorOptions,
    /// Absent from the loss of a device until the next step.
    pub runner: Option<Runner>,
    cache: Cache,
    seats: Seats,
    /// Whether all prompts are prefilled before any decodes, each with all the blocks that it may need.
    is_lockstep: bool,
    /// Whether lengths are padded to buckets, which pays on a GPU alone.
    pads: bool,

    waiting: BTreeMap<u64, Sequence>,
    /// The rows of the next prefill, or of the one that is running.
    prefilling: Vec<Sequence>,
    /// The rows of the decode steps in flight. One that has ended leaves a gap until they drain.
    decoding: Vec<Option<Sequence>>,
    /// The decode steps that are queued, and the readback of the oldest.
    in_flight: usize,
    oldest: usize,
    /// Whether the device has the rows that are decoding.
    is_seated: bool,
    /// Whether they have blocks that it has not been told of.
    has_new_blocks: bool,
    is_prefills_turn: bool,
    /// Whether the decoding rows are part of the prefill that is running.
    is_mixed: bool,
    /// Whether the first waiting sequence found too few blocks, and none has come back since.
    is_short_of_blocks: bool,
    /// The most sequences that may run: the batch, unless a pass of several has failed.
    most_running: usize,
    /// The devices' losses since the last token.
    losses: usize,

    pub events: VecDeque<(u64, Event)>,
    pub timings: Timings,
    /// When the last decode step arrived, unless something else has happened since.
    decoded_at: Option<Instant>,
    preemptions: usize,
}

impl Scheduler {
    pub fn new(decoder: &Decoder, options: &GeneratorOptions, is_lockstep: bool) -> Result<Self> {
        let (start, config) = (Instant::now(), decoder.config());
        options.checked_dtype_on(decoder.device().info(), config)?;
        config.check_context(options.context)?;
        decoder.blueprint.check_caches(options)?;
        options.sampling.check().map_err(|problem| Error::Request { problem })?;
        let mut options = options.clone();
        options.end_tokens.get_or_insert_with(|| config.eos_tokens.clone());
        options.cache_tokens = options.cache_tokens.or_else(|| fitting_cache(decoder, &options));
        let runner = despite_losses(|was_lost| {
            if was_lost {
                decoder.recover()?;
            }
            Ok(Runner::new(decoder, &options)?)
        })?;
        let mut scheduler = Self {
            decoder: decoder.clone(),
            runner: Some(runner),
            cache: Cache::new(decoder, &options),
            seats: Seats::new(&options),
            is_lockstep,
            pads: decoder.layer_devices().all(|device| device.info().kind != DeviceKind::Cpu),
            waiting: BTreeMap::new(),
            prefilling: Vec::new(),
            decoding: Vec::new(),
            in_flight: 0,
            oldest: 0,
            is_seated: false,
            has_new_blocks: false,
            is_prefills_turn: true,
            is_mixed: false,
            is_short_of_blocks: false,
            most_running: options.batch.get(),
            losses: 0,
            events: VecDeque::new(),
            timings: Timings::default(),
            decoded_at: None,
            preemptions: 0,
            options,
        };
        scheduler.warm_up()?;
        scheduler.timings = Timings { compile: start.elapsed(), ..Timings::default() };
        Ok(scheduler)
    }

    /// Adds a sequence, unless it asks for no token.
    pub fn submit(&mut self, sequence: Sequence) {
        if sequence.left > 0 {
            self.waiting.insert(sequence.id, sequence);
        }
    }

    pub fn cancel(&mut self, id: u64) -> Option<Sequence> {
        self.is_short_of_blocks = false;
        let is_sound = self.cache.can_rewind || self.in_flight == 0;
        self.waiting.remove(&id).or_else(|| self.retire(id, is_sound))
    }

    /// Cancels every sequence, and drops what has come for them.
    pub fn clear(&mut self) {
        self.waiting.clear();
        self.events.clear();
        for id in Vec::from_iter(self.running().map(|own| own.id)) {
            self.cancel(id);
        }
    }

    fn running(&self) -> impl Iterator<Item = &Sequence> {
        self.prefilling.iter().chain(self.decoding.iter().flatten())
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running().next().is_none()
    }

    /// The type of the activations on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.options.dtype_on(self.decoder.device().info(), self.decoder.config())
    }

    pub fn weight_bytes(&self) -> WeightBytes {
        self.runner.as_ref().map_or_else(|| self.decoder.weight_bytes(), Runner::weight_bytes)
    }

    #[cfg_attr(target_family = "wasm", allow(dead_code))]
    pub fn stats(&self) -> Stats {
        Stats {
            waiting: self.waiting.len(),
            running: self.running().count(),
            blocks: self.options.blocks(),
            free_blocks: self.cache.free_blocks(),
            preemptions: self.preemptions,
            timings: self.timings,
        }
    }

    /// Runs one pass, if any sequence is left. An error here is no sequence's own, and none is lost by it.
    pub async fn step(&mut self) -> Result<()> {
        if self.is_idle() {
            self.most_running = self.options.batch.get();
            return Ok(());
        }
        let mut is_prefill = false;
        let outcome = async {
            if self.runner.is_none() {
                self.decoder.recover()?;
                self.runner = Some(Runner::new(&self.decoder, &self.options)?);
            }
            if self.in_flight == 0 {
                self.close_gaps();
                let may = self.is_prefills_turn || self.is_lockstep || self.decoding.is_empty();
                is_prefill = may && self.admit();
            }
            self.is_prefills_turn = !is_prefill;
            if is_prefill { self.prefill().await } else { self.decode().await }
        };
        outcome.await.or_else(|error| self.recover(error, is_prefill))
    }

    /// After a pass has failed, nothing in the cache is trusted.
    fn recover(&mut self, error: Error, is_prefill: bool) -> Result<()> {
        let prefilling = self.prefilling.iter().filter(|_| is_prefill);
        let decoding = self.decoding.iter().flatten().filter(|_| !is_prefill || self.is_mixed);
        let rows = Vec::from_iter(prefilling.chain(decoding).map(|own| own.id));
        self.start_again();
        match (&error, &rows[..]) {
            _ if is_loss(&error) => {
                (self.runner, self.losses) = (None, self.losses + 1);
                return if self.losses > PATIENCE { Err(error) } else { Ok(()) };
            }
            (Error::Engine(heapwise::Error::Interrupted { .. }), _) | (_, []) => return Err(error),
            (_, &[id]) => {
                self.waiting.remove(&id);
                self.events.push_back((id, Event::Failed(error)));
            }
            // Fewer rows may fit, and a lone one has only itself to blame.
            (_, rows) => self.most_running = rows.len() / 2,
        }
        Ok(())
    }

    /// Empties the cache. The sequences that were in it wait to be computed again.
    pub fn start_again(&mut self) {
        let running = self.prefilling.drain(..).chain(self.decoding.drain(..).flatten());
        self.waiting.extend(running.map(|sequence| (sequence.id, sequence)));
        self.cache = Cache::new(&self.decoder, &self.options);
        (self.in_flight, self.is_seated, self.is_short_of_blocks) = (0, false, false);
    }

    /// Takes a running sequence out of its row and the cache.
    fn retire(&mut self, id: u64, is_sound: bool) -> Option<Sequence> {
        let mut sequence = match self.prefilling.iter().position(|own| own.id == id) {
            Some(at) => self.prefilling.remove(at),
            None => self.decoding.iter_mut().find_map(|row| row.take_if(|own| own.id == id))?,
        };
        self.cache.release(&mut sequence, is_sound);
        self.is_short_of_blocks = false;
        if self.decoding.iter().all(Option::is_none) {
            (self.in_flight, self.decoded_at) = (0, None);
        }
        Some(sequence)
    }

    fn fail(&mut self, id: u64, error: Error) {
        self.retire(id, false);
        self.events.push_back((id, Event::Failed(error)));
    }

    fn close_gaps(&mut self) {
        self.is_seated &= self.decoding.iter().all(Option::is_some);
        self.decoding.retain(Option::is_some);
    }
}

/// A step has one from its start.
fn present(runner: &mut Option<Runner>) -> &mut Runner {
    runner.as_mut().expect("a step makes the runner first")
}

/// Queues a draw, after the biases that it lacks. The hooks run while the device computes the logits.
/// It gives the rows for which one failed.
fn draw<'a>(
    runner: &mut Runner,
    (logits, readback): (Logits, usize),
    rows: impl Iterator<Item = &'a mut Sequence>,
    vocab_size: usize,
) -> Result<Vec<(u64, Error)>> {
    let mut failures = Vec::new();
    for sequence in rows {
        match sequence.bias(vocab_size) {
            Ok(bias) => runner.write_bias(sequence.slot, &bias)?,
            Err(error) => {
                runner.write_bias(sequence.slot, &vec![0.0; vocab_size])?;
                failures.push((sequence.id, error));
            }
        }
    }
    runner.draw(logits, readback)?;
    Ok(failures)
}

//! The compiled passes of a generator, and the states that they share.

use heapwise::{DType, DeviceKind, Error, Readback};

use super::GeneratorOptions;
use super::pass::{Pass, Tokens};
use super::route::Route;
use super::rows::Prefill;
use super::state::{END, PAST, States, TOKEN};
use crate::Decoder;

pub(super) struct Programs {
    pub decoder: Decoder,
    pub options: GeneratorOptions,
    pub decode: Route,
    pub states: States,
    /// Takes a whole chunk of a long prompt, and draws no token. The first long prompt makes it.
    early_prefill: Option<Pass>,
    /// Takes the last chunk of a prompt, of any length.
    last_prefill: Pass,
}

impl Programs {
    pub fn new(decoder: &Decoder, options: GeneratorOptions) -> Result<Self, Error> {
        let mut states = States(Vec::new());
        #[cfg(not(target_family = "wasm"))]
        let decode = Route::choose(decoder, &mut states, &options)?;
        #[cfg(target_family = "wasm")]
        let decode = Route::new(decoder, &mut states, &options)?;
        let tokens = Tokens::UpTo(options.longest_pass());
        let last_prefill = Pass::new(decoder, &states, tokens, Some(&options))?;
        let decoder = decoder.clone();
        Ok(Self { decoder, options, decode, states, early_prefill: None, last_prefill })
    }

    /// The type of the activations on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.options.dtype_on(self.decoder.device().info())
    }

    /// Gives up the cache and the programs, to make room for new ones.
    pub fn release(&mut self) {
        (self.early_prefill, self.last_prefill, self.decode.step) = Default::default();
        self.decode.decoder = self.decoder.clone();
        self.states.0.clear();
    }

    pub fn is_released(&self) -> bool {
        self.states.0.is_empty()
    }

    /// Has `readback` make its buffers now, by a copy as large as a step's.
    pub fn size_readback(&self, readback: &mut Readback) -> Result<(), Error> {
        let state = &self.states.0[0].tensors;
        readback.start(&[&state[TOKEN], &state[PAST]])
    }

    /// How many of a prompt's tokens are in its last chunk.
    fn last_chunk(&self, length: usize) -> usize {
        (length - 1) % self.options.chunk() + 1
    }

    /// How many tokens of each row go through the model for a prompt of this length.
    pub fn padded(&self, length: usize) -> usize {
        if self.decoder.layer_devices().any(|device| device.info().kind == DeviceKind::Cpu) {
            return length;
        }
        let last = self.last_chunk(length);
        length - last + super::buckets::holding(last, self.options.longest_pass())
    }

    /// Plans what a prompt of this length needs and is not there yet.
    pub fn plan_prefill(&mut self, length: usize) -> Result<(), Error> {
        let chunk = self.options.chunk();
        if length > chunk && self.early_prefill.is_none() {
            let early = Pass::new(&self.decoder, &self.states, Tokens::Exactly(chunk), None)?;
            self.early_prefill = Some(early);
        }
        self.last_prefill.plan(self.last_chunk(length), &self.states)
    }

    /// Queues the prompts, after [`plan_prefill`](Self::plan_prefill) of their length, and starts to
    /// read the first new tokens and their logprobs.
    pub async fn prefill(
        &mut self,
        prompts: &Prefill,
        readback: &mut Readback,
    ) -> Result<(), Error> {
        self.states.seek(&prompts.starts())?;
        let state = &mut self.states.0[0].tensors;
        super::draw::write_history(state, &prompts.rows, &self.options.sampling)?;
        if prompts.rows.len() > 1 {
            state[END].write(&prompts.ends())?;
        }
        let (chunk, last_chunk) = (self.options.chunk(), self.last_chunk(prompts.length));
        let early_tokens = prompts.length - last_chunk;
        if let Some(early) = &mut self.early_prefill {
            for first in (0..early_tokens).step_by(chunk) {
                early.run(&prompts.ids(first, chunk), &mut self.states, readback).await?;
            }
        }
        let ids = prompts.ids(early_tokens, last_chunk);
        self.last_prefill.run(&ids, &mut self.states, readback).await
    }

    /// Queues one decode step, and starts to read its tokens and logprobs.
    pub async fn decode(&mut self, readback: &mut Readback) -> Result<(), Error> {
        self.decode.step.run(&[], &mut self.states, readback).await
    }
}

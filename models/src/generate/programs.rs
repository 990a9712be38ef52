//! The compiled passes of a generator, and the states that they share.

use heapwise::{DType, Error, Readback};

use super::GeneratorOptions;
use super::pass::Pass;
use super::route::Route;
use super::rows::Prefill;
use super::state::{END, PAST, States, TOKEN};
use crate::Decoder;

pub(super) struct Programs {
    pub decoder: Decoder,
    pub options: GeneratorOptions,
    pub decode: Route,
    pub states: States,
    /// Takes a whole chunk of a long prompt, and draws no token.
    early_prefill: Option<Pass>,
    /// Takes the last chunk of a prompt. Only that of the latest length is kept.
    last_prefill: Option<Pass>,
}

impl Programs {
    pub fn new(decoder: &Decoder, options: GeneratorOptions) -> Result<Self, Error> {
        let mut states = States(Vec::new());
        #[cfg(not(target_family = "wasm"))]
        let decode = Route::choose(decoder, &mut states, &options)?;
        #[cfg(target_family = "wasm")]
        let decode = Route::new(decoder, &mut states, &options)?;
        let decoder = decoder.clone();
        Ok(Self { decoder, options, decode, states, early_prefill: None, last_prefill: None })
    }

    /// The type of the activations on the decoder's own device.
    pub fn dtype(&self) -> DType {
        self.options.dtype_on(self.decoder.device().info())
    }

    /// Gives up the cache and the programs, to make room for new ones.
    pub fn release(&mut self) {
        (self.early_prefill, self.last_prefill, self.decode.step) = Default::default();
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

    /// Compiles what a prompt of this length needs and is not there yet.
    pub fn compile_prefill(&mut self, length: usize) -> Result<(), Error> {
        let Self { decoder, states, options, .. } = self;
        let chunk = options.chunk();
        if length > chunk && self.early_prefill.is_none() {
            self.early_prefill = Some(Pass::new(decoder, states, Some(chunk), None)?);
        }
        let last = (length - 1) % chunk + 1;
        self.last_prefill.take_if(|prefill| prefill.tokens != last);
        if self.last_prefill.is_none() {
            self.last_prefill = Some(Pass::new(decoder, states, Some(last), Some(options))?);
        }
        Ok(())
    }

    /// Queues the prompts, after [`compile_prefill`](Self::compile_prefill) of their length, and
    /// starts to read the first new tokens and their logprobs.
    pub async fn prefill(
        &mut self,
        prompts: &Prefill,
        readback: &mut Readback,
    ) -> Result<(), Error> {
        self.states.seek(&prompts.starts())?;
        super::draw::write_history(&mut self.states.0[0].tensors, &prompts.rows)?;
        if prompts.rows.len() > 1 {
            self.states.0[0].tensors[END].write(&prompts.ends())?;
        }
        let last = self.last_prefill.as_mut().expect("the prefill is compiled first");
        let early_tokens = prompts.length - last.tokens;
        if let Some(early) = &mut self.early_prefill {
            for first in (0..early_tokens).step_by(early.tokens) {
                early.run(&prompts.ids(first, early.tokens), &mut self.states, readback).await?;
            }
        }
        last.run(&prompts.ids(early_tokens, last.tokens), &mut self.states, readback).await
    }

    /// Queues one decode step, and starts to read its tokens and logprobs.
    pub async fn decode(&mut self, readback: &mut Readback) -> Result<(), Error> {
        self.decode.step.run(&[], &mut self.states, readback).await
    }
}

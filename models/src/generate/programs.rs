//! The compiled programs, and the device state that they share.

use heapwise::nn::{self, Sampling};
use heapwise::{DType, Error, Program, Readback, Tensor, compile};

use super::GeneratorOptions;
use crate::Decoder;

/// The place in the state of the number of tokens in the cache, i32 `[1]`.
const PAST: usize = 0;
/// The place of the newest token, i32 `[1]`, which is not in the cache yet.
const TOKEN: usize = 1;
/// The cache is the rest of the state.
const CACHE: usize = 2;

pub(super) struct Programs {
    pub decoder: Decoder,
    pub dtype: DType,
    pub context: usize,
    pub decode: Program,
    sampling: Sampling,
    chunk: usize,
    state: Vec<Tensor>,
    /// Takes a whole chunk of a long prompt, and draws no token.
    early_prefill: Option<Prefill>,
    /// Takes the last chunk of a prompt. Only that of the latest length is kept.
    last_prefill: Option<Prefill>,
}

struct Prefill {
    ids: [Tensor; 1],
    program: Program,
}

impl Programs {
    pub(super) fn new(
        decoder: &Decoder,
        dtype: DType,
        options: &GeneratorOptions,
    ) -> Result<Self, Error> {
        let counter = || Tensor::zeros(decoder.device(), DType::I32, &[1]);
        let mut state = vec![counter()?, counter()?];
        state.extend(decoder.new_cache(dtype, options.context)?);
        let decode = compile(&[], &state, |_, state| {
            let ids = state[TOKEN].reshape(&[1, 1])?;
            step(decoder, &ids, state, Some(&options.sampling))
        })?;
        Ok(Self {
            decoder: decoder.clone(),
            dtype,
            context: options.context,
            decode,
            sampling: options.sampling,
            chunk: options.prefill_chunk.get(),
            state,
            early_prefill: None,
            last_prefill: None,
        })
    }

    /// Has `readback` make its buffers now, by a copy as large as a step's.
    pub(super) fn size_readback(&self, readback: &mut Readback) -> Result<(), Error> {
        readback.start(&[&self.state[TOKEN], &self.state[PAST]])?;
        readback.wait()
    }

    /// Compiles what a prompt of this length needs and is not there yet.
    pub(super) fn compile_prefill(&mut self, length: usize) -> Result<(), Error> {
        if length > self.chunk && self.early_prefill.is_none() {
            self.early_prefill = Some(self.new_prefill(self.chunk, None)?);
        }
        let last = (length - 1) % self.chunk + 1;
        self.last_prefill.take_if(|prefill| prefill.ids[0].len() != last);
        if self.last_prefill.is_none() {
            self.last_prefill = Some(self.new_prefill(last, Some(&self.sampling))?);
        }
        Ok(())
    }

    fn new_prefill(&self, length: usize, sampling: Option<&Sampling>) -> Result<Prefill, Error> {
        let ids = [Tensor::zeros(self.decoder.device(), DType::U32, &[1, length])?];
        let program =
            compile(&ids, &self.state, |ids, state| step(&self.decoder, &ids[0], state, sampling))?;
        Ok(Prefill { ids, program })
    }

    /// Queues `prompt` from position 0, after [`compile_prefill`](Self::compile_prefill) of its
    /// length, and starts to read the first new token and its logprob.
    pub(super) fn prefill(&mut self, prompt: &[u32], readback: &mut Readback) -> Result<(), Error> {
        // The mask hides what is left in the cache.
        self.state[PAST].write(&[0i32])?;
        let (early, last) = prompt.split_at((prompt.len() - 1) / self.chunk * self.chunk);
        if let Some(prefill) = &mut self.early_prefill {
            for chunk in early.chunks(self.chunk) {
                prefill.run(chunk, &mut self.state)?;
            }
        }
        let prefill = self.last_prefill.as_mut().expect("the prefill is compiled first");
        let outputs = prefill.run(last, &mut self.state)?;
        readback.start(&[&self.state[TOKEN], &outputs[0]])
    }

    /// Queues one decode step, and starts to read its token and logprob.
    pub(super) fn decode(&mut self, readback: &mut Readback) -> Result<(), Error> {
        let outputs = self.decode.run(&[], &mut self.state)?;
        readback.start(&[&self.state[TOKEN], &outputs[0]])
    }
}

impl Prefill {
    fn run(&mut self, ids: &[u32], state: &mut [Tensor]) -> Result<&[Tensor], Error> {
        self.ids[0].write(ids)?;
        self.program.run(&self.ids, state)
    }
}

/// Adds `ids` to the cache. With `sampling`, it also draws the next token and gives its logprob.
fn step(
    decoder: &Decoder,
    ids: &Tensor,
    state: &mut [Tensor],
    sampling: Option<&Sampling>,
) -> Result<Vec<Tensor>, Error> {
    let (counters, cache) = state.split_at_mut(CACHE);
    let hidden = decoder.forward(ids, &counters[PAST], cache)?;
    counters[PAST] = counters[PAST].add(ids.len() as i32)?;
    let Some(sampling) = sampling else { return Ok(Vec::new()) };
    // The draw depends on the new token's position, and so not on how the prompt was chunked.
    let (token, logprob) = nn::sample(&decoder.logits(&hidden)?, &counters[PAST], sampling)?;
    counters[TOKEN] = token;
    Ok(vec![logprob])
}

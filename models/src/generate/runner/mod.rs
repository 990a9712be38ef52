//! Runs passes of the model on whichever rows it is given, and holds the caches that they share.

pub mod buckets;
#[cfg(not(target_family = "wasm"))]
mod choice;
mod mixed;
mod pass;
mod route;
mod sampler;
mod state;

use heapwise::{DeviceKind, Error, Program, Readback};

use crate::{Decoder, GeneratorOptions, RequestOptions, WeightBytes};
use mixed::MixedPass;
use pass::Pass;
pub use pass::{Logits, Tokens};
pub use route::Overflow;
use route::Route;
use sampler::Sampler;
use state::States;
pub use state::{Seat, Seats};

/// The steps that a GPU has queued while the host reads the oldest. Up to one fewer are wasted when
/// a row ends early.
const STEPS_IN_FLIGHT: usize = 3;

pub struct Runner {
    decoder: Decoder,
    options: GeneratorOptions,
    states: States,
    decode: Route,
    /// The first long prompt makes it.
    early_prefill: Option<Pass>,
    last_prefill: Pass,
    /// The first mixed batch makes it.
    mixed: Option<MixedPass>,
    sampler: Sampler,
    /// A ring, with one entry for each step in flight.
    pub readbacks: Vec<Readback>,
}

impl Runner {
    pub fn new(decoder: &Decoder, options: &GeneratorOptions) -> Result<Self, Error> {
        let (mut states, device) = (States(Vec::new()), decoder.device());
        #[cfg(not(target_family = "wasm"))]
        let decode = Route::choose(decoder, &mut states, options)?;
        #[cfg(target_family = "wasm")]
        let decode = Route::new(decoder, &mut states, options)?;
        let last_prefill = Pass::new(decoder, &mut states, Tokens::Last, options)?;
        let sampler = Sampler::new(&states.0[0], options.batch.get(), decoder.config().vocab_size)?;
        // Where queueing a step waits for it, a step ahead would only delay each token.
        let waits = device.info().kind == DeviceKind::Cpu || decode.step.programs().count() > 1;
        let in_flight = if waits { 1 } else { STEPS_IN_FLIGHT };
        let readbacks = (0..in_flight).map(|_| Readback::new(device)).collect();
        let (decoder, options, early_prefill) = (decoder.clone(), options.clone(), None);
        Ok(Self {
            decoder,
            options,
            states,
            decode,
            early_prefill,
            last_prefill,
            mixed: None,
            sampler,
            readbacks,
        })
    }

    pub fn weight_bytes(&self) -> WeightBytes {
        self.decode.decoder.weight_bytes()
    }

    pub fn decode_programs(&self) -> impl Iterator<Item = &Program> {
        self.decode.step.programs().chain(self.sampler.program())
    }

    /// Readies a pass on so many tokens of each of so many rows.
    pub fn plan(&mut self, kind: Tokens, rows: usize, tokens: usize) -> Result<(), Error> {
        if kind == Tokens::Early && self.early_prefill.is_none() {
            let early = Pass::new(&self.decoder, &mut self.states, kind, &self.options)?;
            self.early_prefill = Some(early);
        }
        self.states.resize(rows)?;
        let (pass, states) = self.pass(kind);
        pass.plan(tokens, states)
    }

    /// Whether decoding rows can share a pass with chunks of prompts.
    pub fn can_mix(&self) -> bool {
        self.options.can_mix(&self.decoder.blueprint) && self.decode.step.programs().count() == 1
    }

    /// Readies such a pass of so many rows, the last `prompts` of which have so many tokens each.
    pub fn plan_mixed(&mut self, rows: usize, prompts: usize, tokens: usize) -> Result<(), Error> {
        let mixed = match &mut self.mixed {
            Some(mixed) => mixed,
            empty => {
                self.states.resize(2)?;
                empty.insert(MixedPass::new(&self.decoder, &mut self.states.0[0], &self.options)?)
            }
        };
        self.states.resize(rows)?;
        mixed.plan(prompts, tokens, &mut self.states.0[0])
    }

    /// Queues it, on the ids of the prompts. Its rows are seated as those of a decode step are.
    pub fn forward_mixed(&mut self, ids: &[u32]) -> Result<Logits, Error> {
        self.mixed.as_mut().expect("it has been planned").run(ids, &mut self.states.0[0])
    }

    fn pass(&mut self, kind: Tokens) -> (&mut Pass, &mut States) {
        let pass = match kind {
            Tokens::Newest => &mut self.decode.step,
            Tokens::Early => self.early_prefill.get_or_insert_default(),
            Tokens::Last => &mut self.last_prefill,
        };
        (pass, &mut self.states)
    }

    /// Gives the device the rows of the passes that follow, which have been planned. An idle row has no request.
    pub fn seat<'a>(
        &mut self,
        kind: Tokens,
        seats: &Seats,
        requests: impl Iterator<Item = Option<&'a RequestOptions>> + Clone,
    ) -> Result<(), Error> {
        self.states.write_positions(seats)?;
        if kind == Tokens::Newest {
            self.states.write_tokens(seats)?;
        }
        if self.options.is_paged() || pass::parks_rows(&self.decoder, &self.options) {
            self.states.write_layout(seats)?;
        }
        self.sampler.seat(requests, seats.rows())
    }

    /// Takes only the blocks of the same rows, whose steps may be in flight.
    pub fn update_blocks(&mut self, seats: &Seats) -> Result<(), Error> {
        self.states.write_layout(seats)
    }

    /// Makes a slot's history that of a prompt and the tokens that were drawn after it.
    pub fn start_history(
        &mut self,
        slot: usize,
        options: &RequestOptions,
        tokens: &[u32],
        prompt_length: usize,
    ) -> Result<(), Error> {
        self.sampler.start(&mut self.states.0[0], slot, options, (tokens, prompt_length))
    }

    pub fn write_bias(&mut self, slot: usize, bias: &[f32]) -> Result<(), Error> {
        self.sampler.write_bias(&mut self.states.0[0], slot, bias)
    }

    /// Queues a pass, which gives logits unless it is an early one.
    pub async fn forward(&mut self, kind: Tokens, ids: &[u32]) -> Result<Option<Logits>, Error> {
        let (pass, states) = self.pass(kind);
        pass.run(ids, states).await
    }

    /// Queues the draw, and its copy to one of the readbacks.
    pub fn draw(&mut self, logits: Logits, readback: usize) -> Result<(), Error> {
        self.sampler.draw(logits, &mut self.states.0[0], &mut self.readbacks[readback])
    }
}

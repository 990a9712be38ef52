//! One trip through the model, as a program for each run of blocks on one device.

use std::sync::Arc;

use heapwise::nn::{self, Sampling};
use heapwise::{
    DType, Device, Dynamic, Error, Length, Program, Readback, Tensor, compile, compile_dynamic,
};

use super::state::{
    BLOCKS, CACHE, FIRST_NEW, PARKED, PAST, SLOT, STOPS, Spares, State, States, TOKEN, blank,
};
use crate::architecture::{Constants, Paging};
use crate::decoder::{Block, ExpertCache, Flow, Scope};
use crate::generate::BLOCK_LEN;
use crate::{Decoder, GeneratorOptions};

/// Adds some tokens to the cache, and may choose the likeliest next one.
#[derive(Default)]
pub(super) struct Pass {
    stages: Vec<Stage>,
}

/// The tokens of each row that a pass takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Tokens {
    /// The one that was drawn last, which is on the device.
    Newest,
    /// A whole chunk of one prompt that has more, so that none is drawn.
    Early,
    /// The last of each prompt: any number, up to a chunk in all.
    Last,
}

/// What a pass ends in. The likeliest token of each row is in the state.
pub struct Logits {
    /// f32 `[rows, vocabulary]`.
    pub(super) all: Tensor,
    /// That token's.
    pub(super) logprob: Tensor,
}

impl Logits {
    pub(super) fn of(outputs: &[Tensor]) -> Self {
        Self { all: outputs[0].clone(), logprob: outputs[1].clone() }
    }
}

/// What a stage takes from the host: ids or hidden states, with the rows and their tokens in one axis.
#[derive(Clone, Copy)]
struct InputType {
    /// Those of each row, unless their number varies.
    tokens: Option<usize>,
    /// That of a hidden state.
    width: Option<usize>,
}

struct Stage {
    /// Which of the states it runs on.
    state: usize,
    /// None if it takes the newest token from its state.
    input: Option<(InputType, Tensor)>,
    spares: Spares,
    /// Whether it is its device's first, and gets only the last token of each row.
    skips_to_last: bool,
    /// Its tensors follow those of the state.
    expert_cache: Option<Arc<ExpertCache>>,
    program: Program,
    /// Brings its hidden state to the host, for the next stage.
    handover: Readback,
    share: Option<Share>,
}

/// The part of a stage's block that another device computes meanwhile. It is for a lone token.
struct Share {
    /// Which of the states has its position.
    state: usize,
    input: Tensor,
    program: Program,
    result: Readback,
    /// Its result plus the stage's own.
    sum: Vec<f32>,
}

impl InputType {
    /// From the flat input to `[rows, tokens, ..]`.
    fn unflatten(self, flat: &Tensor, rows: Length) -> Result<Tensor, Error> {
        let tokens = self.tokens.unwrap_or(flat.length(0)?.div_exact(rows).get());
        flat.reshape(&[&[rows.get(), tokens], &flat.shape()[1..]].concat())
    }
}

impl Share {
    /// Its device's past `has_advanced` if that already counts the token.
    fn new(
        decoder: &Decoder,
        states: &States,
        (block, has_advanced): (Block, bool),
        width: usize,
        context: usize,
    ) -> Result<Self, Error> {
        let device = decoder.device_of(block);
        let state = states.place_of(device);
        let (dtype, past) = (states.0[state].dtype, &states.0[state].tensors[PAST]);
        let input = Tensor::zeros(device, DType::F32, &[1, 1, width])?;
        let program = compile(&[input.clone(), past.clone()], &[], |x, _| {
            let (past, constants) =
                (x[1].subtract(i32::from(has_advanced))?, &mut Constants::new());
            let mut scope = Scope::new(dtype, context, &past, &mut [], constants);
            let flow = Flow::unpacked(&x[0], decoder.config().hidden_size, dtype)?;
            Ok(vec![decoder.apply(block, flow, &mut scope)?.packed()?])
        })?;
        Ok(Self { sum: vec![0.0; width], state, input, program, result: Readback::new(device) })
    }

    fn start(&mut self, hidden: &[f32], states: &States) -> Result<(), Error> {
        self.input.write(hidden)?;
        let inputs = [self.input.clone(), states.0[self.state].tensors[PAST].clone()];
        self.result.start(&[&self.program.run(&inputs, &mut [])?[0]])
    }

    async fn add_to(&mut self, own: &[f32]) -> Result<&[f32], Error> {
        self.result.wait_async().await?;
        for ((sum, own), share) in self.sum.iter_mut().zip(own).zip(self.result.get::<f32>(0)?) {
            *sum = own + share;
        }
        Ok(&self.sum)
    }
}

/// Calls `with` on a stage's inputs, which are the layout and any of its own, and on its state.
pub(super) fn with_arguments<T>(
    State { tensors, layout, .. }: &mut State,
    own: &[Tensor],
    expert_cache: Option<&ExpertCache>,
    with: impl FnOnce(&[Tensor], &mut [Tensor]) -> Result<T, Error>,
) -> Result<T, Error> {
    // An array, since a decode step allocates nothing.
    let inputs = [Some(&*layout), own.first(), own.get(1)].map(|one| one.unwrap_or(layout).clone());
    let on_state = |state: &mut [Tensor]| with(&inputs[..=own.len()], &mut state[TOKEN..]);
    match expert_cache {
        Some(cache) => cache.lend(tensors, on_state),
        None => on_state(tensors),
    }
}

/// A program's state as its token and its past, its caches, and what a cache of experts has lent.
pub(super) fn split_state<'a>(
    state: &'a mut [Tensor],
    expert_cache: Option<&ExpertCache>,
) -> (&'a mut [Tensor; CACHE - TOKEN], &'a mut [Tensor], &'a mut [Tensor]) {
    let (rows, rest) = state.split_first_chunk_mut().expect("the token and the past come first");
    let (caches, lent) = rest.split_at_mut(rest.len() - expert_cache.map_or(0, ExpertCache::len));
    (rows, caches, lent)
}

impl Stage {
    fn inputs(input: &Option<(InputType, Tensor)>) -> &[Tensor] {
        input.as_ref().map_or(&[], |(_, own)| std::slice::from_ref(own))
    }
}

impl Pass {
    /// Traces a pass, once for every number of rows and tokens.
    pub fn new(
        decoder: &Decoder,
        states: &mut States,
        tokens: Tokens,
        options: &GeneratorOptions,
    ) -> Result<Self, Error> {
        let mut blocks = decoder.blocks();
        if tokens == Tokens::Early {
            blocks.truncate(decoder.blueprint.last_writer() + 1);
        }
        let runs = Vec::from_iter(blocks.chunk_by(|&a, &b| {
            decoder.device_of(a) == decoder.device_of(b)
                && decoder.share_of(a).or(decoder.share_of(b)).is_none()
        }));
        let (batch, longest) = (options.batch.get(), options.longest_pass());
        let (example_rows, most_rows, most_tokens) = match tokens {
            Tokens::Newest => (batch, batch, batch),
            Tokens::Early => (1, 1, longest),
            Tokens::Last => (1, batch.min(options.prefill_tokens()), options.prefill_tokens()),
        };
        states.resize(example_rows)?;
        // The host stops a row by queueing no more steps, unless those that it has queued already would
        // spoil a cache that cannot go back and that the next prompt may want.
        let parks = tokens == Tokens::Newest && runs.len() == 1 && parks_rows(decoder, options);
        let ends = parks.then(|| end_tokens(decoder, options)).transpose()?;
        let count = (tokens == Tokens::Early || most_tokens == 1).then_some(longest);
        let mut next_input =
            (tokens != Tokens::Newest).then_some(InputType { tokens: count, width: None });
        let (mut stages, mut constants) = (Vec::new(), Constants::new());
        for (at, run) in runs.iter().enumerate() {
            let device = decoder.device_of(run[0]);
            let state = states.place_of(device);
            let (dtype, expert_cache) =
                (states.0[state].dtype, decoder.expert_cache_of(run).cloned());
            let (input_type, mut dynamic) = (next_input.take(), Vec::new());
            if most_rows > 1 {
                dynamic.push(Dynamic::new(0, 0, most_rows));
                dynamic.extend([0, PAST - TOKEN].map(|own| Dynamic::of_state(own, 0, most_rows)));
            }
            if input_type.is_some_and(|own| most_rows > 1 || own.tokens.is_none()) {
                dynamic.push(Dynamic::new(1, 0, most_tokens));
            }
            let input = input_type.map(|InputType { tokens, width }| {
                let length = example_rows * tokens.unwrap_or(longest);
                match width {
                    Some(width) => blank(device, DType::F32, &[length, width]),
                    None => blank(device, DType::U32, &[length]),
                }
            });
            let input = input.transpose()?;
            let trace = |inputs: &[Tensor], state: &mut [Tensor]| {
                let ([token, past], caches, lent) = split_state(state, expert_cache.as_deref());
                let (layout, rows) = (&inputs[0], past.length(0)?);
                let x = match input_type {
                    Some(own) => own.unflatten(&inputs[1], rows)?,
                    None => token.expand_dims(1)?,
                };
                if let Some(ends) = &ends {
                    let is_end = token.expand_dims(1)?.equal(ends)?.any(1, false)?;
                    let has_ended = is_end.logical_and(&column(layout, STOPS)?.greater(0)?)?;
                    *past = has_ended.r#where(PARKED, &*past)?;
                }
                let (count, advances) = (x.length(1)?, advancing_run(decoder, &runs, device) == at);
                let mut scope = Scope::new(dtype, options.context, past, caches, &mut constants);
                scope.expert_cache = expert_cache.as_deref().map(|cache| (cache, lent));
                // If this run does not advance the past, an earlier one has, or it has no use for `last`.
                scope.last = if advances { past.add(count - 1)? } else { past.subtract(1)? };
                scope.paging =
                    options.is_paged().then(|| paging(layout, past, count)).transpose()?;
                let flow = Flow::unpacked(&x, decoder.config().hidden_size, dtype)?;
                let flow = run
                    .iter()
                    .try_fold(flow, |flow, &block| decoder.apply(block, flow, &mut scope))?;
                if advances {
                    *past = past.add(count)?;
                }
                if at + 1 < runs.len() {
                    let packed = flow.packed()?;
                    let (count, width) = (packed.length(1)?, Some(packed.shape()[2]));
                    let tokens = (!count.is_symbolic()).then(|| count.get());
                    next_input = Some(InputType { tokens, width });
                    return Ok(vec![packed]);
                }
                if tokens == Tokens::Early {
                    return Ok(Vec::new());
                }
                let (likeliest, logprob) = nn::sample(&flow.x, past, &Sampling::default())?;
                *token = likeliest;
                Ok(vec![flow.x, logprob])
            };
            let compile =
                |inputs: &_, state: &mut _| compile_dynamic(inputs, state, &dynamic, trace);
            let program = with_arguments(
                &mut states.0[state],
                input.as_slice(),
                expert_cache.as_deref(),
                compile,
            )?;
            let share = decoder.share_of(run[0]).zip(input_type.and_then(|own| own.width));
            let share = share.map(|(block, width)| {
                let has_advanced = advancing_run(decoder, &runs, decoder.device_of(block)) < at;
                Share::new(decoder, states, (block, has_advanced), width, options.context)
            });
            let (handover, share) = (Readback::new(device), share.transpose()?);
            let (input, spares) = (input_type.zip(input), Spares::default());
            let skips_to_last = advancing_run(decoder, &runs, device) == at
                && run[0].index > decoder.blueprint.last_writer();
            stages.push(Stage {
                state,
                input,
                spares,
                skips_to_last,
                expert_cache,
                program,
                handover,
                share,
            });
        }
        Ok(Self { stages })
    }

    /// Readies it to run on so many tokens of each row that the states have.
    pub fn plan(&mut self, tokens: usize, states: &mut States) -> Result<(), Error> {
        for Stage { state, input, spares, expert_cache, program, .. } in &mut self.stages {
            let state = &mut states.0[*state];
            if let Some((own, input)) = input {
                spares.resize(input, state.layout.shape()[0] * own.tokens.unwrap_or(tokens))?;
            }
            with_arguments(
                state,
                Stage::inputs(input),
                expert_cache.as_deref(),
                |inputs, state| program.plan(inputs, state),
            )?;
        }
        Ok(())
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn caches_experts(&self) -> bool {
        self.stages.iter().any(|stage| stage.expert_cache.is_some())
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.stages.iter().map(|stage| &stage.program)
    }

    /// Runs the pass, on `ids` if it takes any. It waits for every stage but the last.
    pub async fn run(&mut self, ids: &[u32], states: &mut States) -> Result<Option<Logits>, Error> {
        self.stages[0].input.iter_mut().try_for_each(|(_, input)| input.write(ids))?;
        let mut stages = self.stages.iter_mut().peekable();
        while let Some(Stage { state, input, expert_cache, program, handover, share, .. }) =
            stages.next()
        {
            let (state, input) = (&mut states.0[*state], Stage::inputs(input));
            let outputs =
                with_arguments(state, input, expert_cache.as_deref(), |inputs, state| {
                    program.run(inputs, state)
                })?;
            let next = match (outputs, stages.peek_mut()) {
                ([_, _], _) => return Ok(Some(Logits::of(outputs))),
                (_, Some(next)) => next,
                (_, None) => break,
            };
            handover.start(&[&outputs[0]])?;
            handover.wait_async().await?;
            let own = handover.get::<f32>(0)?;
            let hidden = match share {
                Some(share) => share.add_to(own).await?,
                None => own,
            };
            if next.skips_to_last && !ids.is_empty() {
                let past = &mut states.0[next.state].tensors[PAST];
                *past = past.add((ids.len() / past.len()) as i32 - 1)?;
            }
            next.share.iter_mut().try_for_each(|share| share.start(hidden, states))?;
            next.input.iter_mut().try_for_each(|(_, input)| input.write(hidden))?;
        }
        Ok(None)
    }
}

pub(super) fn column(layout: &Tensor, column: usize) -> Result<Tensor, Error> {
    layout.narrow(1, column, 1)?.squeeze(1)
}

/// Finds where in the paged cache each of a pass's tokens goes.
pub(super) fn paging(layout: &Tensor, past: &Tensor, tokens: Length) -> Result<Paging, Error> {
    let block_table = layout.narrow(1, BLOCKS, layout.shape()[1] - BLOCKS)?;
    let offsets = Tensor::arange(past.device(), DType::I32, 0.into(), tokens, 1.into())?;
    let positions = past.expand_dims(1)?.add(offsets)?;
    let columns = positions.bitwise_right_shift(BLOCK_LEN.ilog2())?;
    let blocks = block_table.take_along_axis(&columns, 1)?.ignoring_bad_indices();
    let last = BLOCK_LEN as i32 - 1;
    let slots = blocks.multiply(last + 1)?.add(positions.bitwise_and(last)?)?;
    let token_slots = positions.less(layout.narrow(1, FIRST_NEW, 1)?)?.r#where(-1, slots)?;
    Ok(Paging { block_table, token_slots, row_slots: layout.narrow(1, SLOT, 1)? })
}

/// The run that advances a device's past: its last to see every token, or else its first. Only the last
/// token goes past the last cache, so a later run could not count them.
fn advancing_run(decoder: &Decoder, runs: &[&[Block]], device: &Device) -> usize {
    let is_here = |run: &&[Block]| decoder.device_of(run[0]) == device;
    let sees_every_token =
        |run: &&[Block]| is_here(run) && run[0].index <= decoder.blueprint.last_writer();
    runs.iter().rposition(sees_every_token).or(runs.iter().position(is_here)).unwrap_or(runs.len())
}

/// Whether the device stops a row at an end token.
pub(super) fn parks_rows(decoder: &Decoder, options: &GeneratorOptions) -> bool {
    !options.is_paged() && !decoder.blueprint.can_rewind(options.context)
}

/// i32 `[count]`, with one more that is no token.
fn end_tokens(decoder: &Decoder, options: &GeneratorOptions) -> Result<Tensor, Error> {
    let ends = options.end_tokens.iter().flatten().map(|id| id.cast_signed());
    let ends = Vec::from_iter(ends.chain([-1]));
    Tensor::from_slice(decoder.device(), &ends, &[ends.len()])
}

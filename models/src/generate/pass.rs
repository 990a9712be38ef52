//! One trip through the model, as a program for each run of blocks on one device.

use heapwise::{
    DType, Device, Dynamic, Error, Length, Program, Readback, Tensor, compile, compile_dynamic,
};

use super::GeneratorOptions;
use super::state::{CACHE, END, PAST, State, States, TOKEN};
use crate::Decoder;
use crate::decoder::Block;

/// The axis of the ids and of the hidden state that counts tokens.
const TOKEN_AXIS: usize = 1;
const MAX_SPARE_INPUTS: usize = 32;

/// Adds some tokens to the cache, and may draw the next.
#[derive(Default)]
pub(super) struct Pass {
    stages: Vec<Stage>,
}

/// The tokens of each row that a pass takes.
#[derive(Clone, Copy)]
pub(super) enum Tokens {
    /// The one that was drawn last, which is on the device.
    Newest,
    Exactly(usize),
    UpTo(usize),
}

/// What a stage takes from the host.
struct InputType {
    dtype: DType,
    /// A dynamic length is at its bound.
    shape: Vec<usize>,
    is_dynamic: bool,
}

struct Stage {
    /// Which of the states it runs on.
    state: usize,
    /// The ids or the hidden state, unless it takes the newest token from its state.
    input: Vec<Tensor>,
    /// Whether the input's length follows the prompt's.
    is_dynamic: bool,
    /// Its inputs of other lengths, on which the program has recordings.
    spare_inputs: Vec<Tensor>,
    program: Program,
    /// Brings its hidden state to the host, for the next stage.
    handover: Readback,
    share: Option<Share>,
}

/// The part of a stage's block that another device computes meanwhile.
struct Share {
    input: [Tensor; 1],
    program: Program,
    result: Readback,
    /// Its result plus the stage's own.
    sum: Vec<f32>,
}

impl InputType {
    fn of_ids(batch: usize, tokens: Tokens) -> Option<Self> {
        let (count, is_dynamic) = match tokens {
            Tokens::Newest => return None,
            Tokens::Exactly(count) => (count, false),
            Tokens::UpTo(bound) => (bound, bound > 1),
        };
        Some(Self { dtype: DType::U32, shape: vec![batch, count], is_dynamic })
    }

    fn of_hidden(x: &Tensor) -> Self {
        let shape = x.shape().iter().map(|&length| Length::from(length).example()).collect();
        let is_dynamic = Length::is_placeholder(x.shape()[TOKEN_AXIS]);
        Self { dtype: DType::F32, shape, is_dynamic }
    }

    fn dynamic(&self) -> Option<Dynamic> {
        self.is_dynamic.then(|| Dynamic::new(0, TOKEN_AXIS, self.shape[TOKEN_AXIS]))
    }
}

/// An input to be written. It is uploaded, because `Tensor::zeros` would plan a kernel for its shape.
fn blank(device: &Device, dtype: DType, shape: &[usize]) -> Result<Tensor, Error> {
    let bytes = vec![0; dtype.size() * shape.iter().product::<usize>()];
    Tensor::from_bytes(device, dtype, shape, &bytes)
}

impl Share {
    fn new(
        decoder: &Decoder,
        states: &States,
        block: Block,
        shape: &[usize],
    ) -> Result<Self, Error> {
        let device = decoder.device_of(block);
        let (dtype, input) =
            (states.0[states.place_of(device)].dtype, [Tensor::zeros(device, DType::F32, shape)?]);
        let program = compile(&input, &[], |x, _| {
            Ok(vec![decoder.apply(block, &x[0], dtype, (&x[0], &mut []))?.astype(DType::F32)?])
        })?;
        Ok(Self { sum: vec![0.0; input[0].len()], input, program, result: Readback::new(device) })
    }

    fn start(&mut self, hidden: &[f32]) -> Result<(), Error> {
        self.input[0].write(hidden)?;
        self.result.start(&[&self.program.run(&self.input, &mut [])?[0]])
    }

    async fn add_to(&mut self, own: &[f32]) -> Result<&[f32], Error> {
        self.result.wait_async().await?;
        for ((sum, own), share) in self.sum.iter_mut().zip(own).zip(self.result.get::<f32>(0)?) {
            *sum = own + share;
        }
        Ok(&self.sum)
    }
}

impl Pass {
    /// Traces a pass. It draws the next token if it is given the options for that.
    pub fn new(
        decoder: &Decoder,
        states: &States,
        tokens: Tokens,
        draw: Option<&GeneratorOptions>,
    ) -> Result<Self, Error> {
        let mut blocks = decoder.blocks();
        if draw.is_none() {
            // Only the cache is wanted, and the last attention completes it.
            blocks.truncate(blocks.len() - 2);
        }
        let runs = Vec::from_iter(blocks.chunk_by(|&a, &b| {
            decoder.device_of(a) == decoder.device_of(b)
                && decoder.share_of(a).or(decoder.share_of(b)).is_none()
        }));
        let batch = states.0[0].tensors[PAST].len();
        let ends =
            draw.filter(|_| batch > 1).map(|options| end_tokens(decoder, options)).transpose()?;
        let mut next_input = InputType::of_ids(batch, tokens);
        let mut stages = Vec::new();
        for (at, run) in runs.iter().enumerate() {
            let device = decoder.device_of(run[0]);
            let state = states.place_of(device);
            let State { dtype, tensors, .. } = &states.0[state];
            let input_type = next_input.take();
            let dynamic = input_type.as_ref().and_then(InputType::dynamic);
            let input = input_type.map(|own| blank(device, own.dtype, &own.shape));
            let input = Vec::from_iter(input.transpose()?);
            let later = &runs[at + 1..];
            let program = compile_dynamic(&input, tensors, dynamic.as_slice(), |input, state| {
                let (counters, cache) = state.split_at_mut(CACHE);
                let mut x = input
                    .first()
                    .cloned()
                    .map_or_else(|| counters[TOKEN].reshape(&[batch, 1]), Ok)?;
                let count = x.length(TOKEN_AXIS as isize)?;
                for &block in *run {
                    x = decoder.apply(block, &x, *dtype, (&counters[PAST], cache))?;
                }
                if advances_past(decoder, &runs, at) {
                    counters[PAST] = counters[PAST].add(count)?;
                }
                if !later.is_empty() {
                    next_input = Some(InputType::of_hidden(&x));
                    return Ok(vec![x.astype(DType::F32)?]);
                }
                let Some(options) = draw else { return Ok(Vec::new()) };
                let (token, logprob) = super::draw::draw(&x, counters, &options.sampling)?;
                // The host stops a lone row by queueing no more steps.
                if let Some(ends) = &ends {
                    counters[PAST] = park_ended(counters, &token, ends)?;
                }
                counters[TOKEN] = token;
                Ok(vec![logprob])
            })?;
            let share = decoder.share_of(run[0]);
            let share = share.map(|block| Share::new(decoder, states, block, input[0].shape()));
            let (handover, share) = (Readback::new(device), share.transpose()?);
            let is_dynamic = dynamic.is_some();
            stages.push(Stage {
                state,
                input,
                is_dynamic,
                spare_inputs: Vec::new(),
                program,
                handover,
                share,
            });
        }
        Ok(Self { stages })
    }

    /// Readies a pass of [`Tokens::UpTo`] to run on so many tokens of each row.
    pub fn plan(&mut self, tokens: usize, states: &States) -> Result<(), Error> {
        for stage in &mut self.stages {
            let input = &mut stage.input[0];
            if stage.is_dynamic && input.shape()[TOKEN_AXIS] != tokens {
                let mut shape = input.shape().to_vec();
                shape[TOKEN_AXIS] = tokens;
                let spare = stage.spare_inputs.extract_if(.., |own| own.shape() == shape).next();
                let new = spare.map_or_else(|| blank(input.device(), input.dtype(), &shape), Ok)?;
                let old = std::mem::replace(input, new);
                // Hidden states are too large to keep, and the CPU has too many lengths.
                if old.dtype() == DType::U32 && stage.spare_inputs.len() < MAX_SPARE_INPUTS {
                    stage.spare_inputs.push(old);
                }
            }
            stage.program.plan(&stage.input, &states.0[stage.state].tensors)?;
        }
        Ok(())
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.stages.iter().map(|stage| &stage.program)
    }

    /// Runs the pass, on `ids` if it takes any, and starts to read the token and logprob if it
    /// draws one. It waits for every stage but the last.
    pub async fn run(
        &mut self,
        ids: &[u32],
        states: &mut States,
        readback: &mut Readback,
    ) -> Result<(), Error> {
        self.stages[0].input.iter_mut().try_for_each(|input| input.write(ids))?;
        let mut stages = self.stages.iter_mut().peekable();
        while let Some(stage) = stages.next() {
            let state = &mut states.0[stage.state].tensors;
            let Some(output) = stage.program.run(&stage.input, state)?.first() else { break };
            let Some(next) = stages.peek_mut() else {
                return readback.start(&[&state[TOKEN], output]);
            };
            stage.handover.start(&[output])?;
            stage.handover.wait_async().await?;
            let own = stage.handover.get::<f32>(0)?;
            let hidden = match &mut stage.share {
                Some(share) => share.add_to(own).await?,
                None => own,
            };
            next.share.iter_mut().try_for_each(|share| share.start(hidden))?;
            next.input[0].write(hidden)?;
        }
        Ok(())
    }
}

/// Whether a run is the last on its device to see every token. Only the last token goes past the
/// last attention, so a later run could not count them.
fn advances_past(decoder: &Decoder, runs: &[&[Block]], at: usize) -> bool {
    let device = decoder.device_of(runs[at][0]);
    let sees_every_token = |run: &&[Block]| {
        decoder.device_of(run[0]) == device
            && run.iter().any(|block| matches!(block, Block::Embed | Block::Attend(_)))
    };
    runs.iter().rposition(sees_every_token) == Some(at)
}

/// i32 `[count]`, with one more that is no token.
fn end_tokens(decoder: &Decoder, options: &GeneratorOptions) -> Result<Tensor, Error> {
    let ends = options.end_tokens.iter().flatten().map(|id| id.cast_signed());
    let ends = Vec::from_iter(ends.chain([-1]));
    Tensor::from_slice(decoder.device(), &ends, &[ends.len()])
}

/// The new `PAST`, which is -1 for each row that has drawn its last token, now or before.
fn park_ended(counters: &[Tensor], token: &Tensor, ends: &Tensor) -> Result<Tensor, Error> {
    let past = &counters[PAST];
    let is_end = token.expand_dims(1)?.equal(ends)?.any(1, false)?;
    let is_over = past.less_equal(0)?.logical_or(&past.greater_equal(&counters[END])?)?;
    is_end.logical_or(&is_over)?.r#where(-1, past)
}

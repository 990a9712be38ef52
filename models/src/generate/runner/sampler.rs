//! Draws each row's token by its own settings, where the likeliest will not do. It is a program apart
//! from the model's, so new settings never trace the model again.

use heapwise::nn::{self, History, Sampling};
use heapwise::{DType, Dynamic, Error, Program, Readback, Tensor, compile_dynamic};

use super::pass::{Logits, column};
use super::state::{BIAS, CACHE, COUNTS, LAST_SEEN, PAST, SLOT, Spares, State, TOKEN, blank};
use crate::RequestOptions;

/// Each has a workspace of a few times the logits.
const MAX_PROGRAMS: usize = 4;

/// What some rows need between them.
#[derive(Clone, Copy, Default, PartialEq)]
struct Stages {
    cover: Sampling,
    has_bias: bool,
    top_logprobs: usize,
}

pub(super) struct Sampler {
    /// Those of the rows that are seated.
    stages: Stages,
    /// The most recently used comes first.
    programs: Vec<(Stages, Program)>,
    /// Each row's words, and its stream.
    rows: [Tensor; 2],
    spares: [Spares; 2],
    /// Whether each slot's row of the bias may be other than zeros.
    is_biased: Vec<bool>,
    vocab_size: usize,
}

impl Sampler {
    pub fn new(state: &State, batch: usize, vocab_size: usize) -> Result<Self, Error> {
        let words = blank(&state.device, DType::U32, &[1, Sampling::WORDS])?;
        let rows = [words, blank(&state.device, DType::I32, &[1])?];
        let (stages, programs, spares) = Default::default();
        Ok(Self { stages, programs, rows, spares, is_biased: vec![false; batch], vocab_size })
    }

    /// Makes a slot's history that of these tokens, of which the first `prompt_length` were not drawn.
    pub fn start(
        &mut self,
        state: &mut State,
        slot: usize,
        options: &RequestOptions,
        (tokens, prompt_length): (&[u32], usize),
    ) -> Result<(), Error> {
        if options.sampling.needs_last_seen() {
            let mut positions = vec![-1; self.vocab_size];
            (0..).zip(tokens).for_each(|(position, &id)| positions[id as usize] = position);
            self.write_row::<i32>(state, LAST_SEEN, slot, &positions)?;
        }
        if options.sampling.needs_counts() {
            let mut counts = vec![0; self.vocab_size];
            tokens[prompt_length..].iter().for_each(|&id| counts[id as usize] += 1);
            self.write_row::<i32>(state, COUNTS, slot, &counts)?;
        }
        if self.is_biased[slot] && !options.has_bias() {
            self.write_bias(state, slot, &vec![0.0; self.vocab_size])?;
            self.is_biased[slot] = false;
        }
        Ok(())
    }

    pub fn write_bias(
        &mut self,
        state: &mut State,
        slot: usize,
        bias: &[f32],
    ) -> Result<(), Error> {
        self.is_biased[slot] = true;
        self.write_row(state, BIAS, slot, bias)
    }

    fn write_row<T: heapwise::Element>(
        &mut self,
        State { device, tensors, .. }: &mut State,
        table: usize,
        slot: usize,
        row: &[T],
    ) -> Result<(), Error> {
        let (table, batch) = (&mut tensors[table], self.is_biased.len());
        if table.is_empty() {
            *table = Tensor::zeros(device, T::DTYPE, &[1, batch, 1, row.len()])?;
            self.programs.clear();
        }
        if batch == 1 {
            return table.write(row);
        }
        let row = Tensor::from_slice(device, row, &[1, 1, 1, row.len()])?;
        nn::write_cache(table, &row, &Tensor::from_slice(device, &[slot as i32], &[1])?)
    }

    /// Takes the settings of the next draws. Rows past these, up to `rows`, are idle.
    pub fn seat<'a>(
        &mut self,
        seated: impl Iterator<Item = Option<&'a RequestOptions>> + Clone,
        rows: usize,
    ) -> Result<(), Error> {
        let mut requests = seated.clone().flatten();
        let most = requests.clone().map(|own| own.top_logprobs).max().unwrap_or(0);
        self.stages = Stages {
            cover: Sampling::covering(requests.clone().map(|own| &own.sampling)),
            has_bias: requests.any(RequestOptions::has_bias),
            top_logprobs: if most > 0 { most.next_power_of_two().min(self.vocab_size) } else { 0 },
        };
        if self.stages == Stages::default() {
            return Ok(());
        }
        let all = seated.chain(std::iter::repeat(None)).take(rows);
        let all = all.map(|row| row.map_or_else(Default::default, |own| (own.sampling, own.place)));
        let (words, streams): (Vec<_>, Vec<_>) =
            all.map(|(sampling, stream)| (sampling.words(), stream.cast_signed())).unzip();
        for (tensor, spares) in self.rows.iter_mut().zip(&mut self.spares) {
            spares.resize(tensor, rows)?;
        }
        self.rows[0].write(words.as_flattened())?;
        self.rows[1].write(&streams)
    }

    /// That of the rows that are seated, if they need one and it has been compiled.
    pub fn program(&self) -> Option<&Program> {
        self.programs.first().filter(|(own, _)| *own == self.stages).map(|(_, program)| program)
    }

    /// Starts to read the tokens and their logprobs, and then the top ids and theirs if any row asks.
    pub fn draw(
        &mut self,
        Logits { all, logprob }: Logits,
        State { tensors, layout, .. }: &mut State,
        readback: &mut Readback,
    ) -> Result<(), Error> {
        if self.stages == Stages::default() {
            return readback.start(&[&tensors[TOKEN], &logprob]);
        }
        let inputs = [all, layout.clone(), self.rows[0].clone(), self.rows[1].clone()];
        let state = &mut tensors[..CACHE];
        match self.programs.iter().position(|(own, _)| *own == self.stages) {
            Some(at) => self.programs[..=at].rotate_right(1),
            None => {
                self.programs.truncate(MAX_PROGRAMS - 1);
                let program = self.stages.compile(&inputs, state, self.is_biased.len())?;
                self.programs.insert(0, (self.stages, program));
            }
        }
        match self.programs[0].1.run(&inputs, state)? {
            [logprob, ids, top] => readback.start(&[&state[TOKEN], logprob, ids, top]),
            outputs => readback.start(&[&state[TOKEN], &outputs[0]]),
        }
    }
}

impl Stages {
    fn compile(self, inputs: &[Tensor], state: &[Tensor], batch: usize) -> Result<Program, Error> {
        let of_inputs = (0..inputs.len()).map(|place| Dynamic::new(place, 0, batch));
        let dynamic =
            of_inputs.chain([TOKEN, PAST].map(|place| Dynamic::of_state(place, 0, batch)));
        let dynamic = Vec::from_iter(dynamic.filter(|_| batch > 1));
        compile_dynamic(inputs, state, &dynamic, |inputs, state| self.trace(inputs, state, batch))
    }

    /// `PAST` is the position of the new token. A draw depends on that, and so not on how the prompt was
    /// chunked or whether it was computed again.
    fn trace(
        self,
        inputs: &[Tensor],
        state: &mut [Tensor],
        batch: usize,
    ) -> Result<Vec<Tensor>, Error> {
        let (logits, vocab_size) = (&inputs[0], inputs[0].shape()[1]);
        let slots = column(&inputs[1], SLOT)?;
        let own_rows = |table: usize, is_needed: bool| {
            let rows = || match state[table].reshape(&[batch, vocab_size])? {
                all if batch == 1 => Ok(all),
                all => Ok::<_, Error>(all.take(&slots, 0)?.ignoring_bad_indices()),
            };
            is_needed.then(rows).transpose()
        };
        let last_seen = own_rows(LAST_SEEN, self.cover.needs_last_seen())?;
        let counts = own_rows(COUNTS, self.cover.needs_counts())?;
        let bias = own_rows(BIAS, self.has_bias)?;
        let biased = bias.map_or(Ok(logits.clone()), |bias| logits.add(bias))?;

        let mut history = History::default();
        (history.settings, history.streams) = (Some(&inputs[2]), Some(&inputs[3]));
        (history.last_seen, history.counts) = (last_seen.as_ref(), counts.as_ref());
        let (token, logprob) =
            nn::sample_with_history(&biased, &state[PAST], &self.cover, history)?;
        let ids = token.expand_dims(1)?;
        let of_token =
            |all: &Tensor| Ok::<_, Error>(all.take_along_axis(&ids, 1)?.ignoring_bad_indices());

        let places = slots.expand_dims(1)?.multiply(vocab_size as i32)?.add(&ids)?;
        let positions = last_seen.map(|_| state[PAST].expand_dims(1));
        let counts = counts.map(|counts| of_token(&counts)?.add(1));
        for (table, new) in [(LAST_SEEN, positions), (COUNTS, counts)] {
            let Some(new) = new.transpose()? else { continue };
            let mut elements = state[table].reshape(&[batch, vocab_size, 1, 1])?;
            nn::write_paged_cache(&mut elements, &new.expand_dims(2)?.expand_dims(3)?, &places)?;
            state[table] = elements.reshape(state[table].shape())?;
        }
        state[TOKEN] = token;

        let logprobs = nn::log_softmax(logits, 1)?;
        let mut outputs =
            vec![if self.has_bias { of_token(&logprobs)?.squeeze(1)? } else { logprob }];
        if self.top_logprobs > 0 {
            let (top, ids) = logprobs.top_k(self.top_logprobs, 1)?;
            outputs.extend([ids.astype(DType::U32)?, top]);
        }
        Ok(outputs)
    }
}

//! The stream of new tokens.

use web_time::Instant;

use super::{Generator, Prefill, Row, Timings};
use crate::recover::is_loss;
use crate::{Error, Result};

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
    /// The step that the caller has come to, and the next row in it. Step 0 is the prefill, and step
    /// `n` arrives in readback `n` modulo their number.
    step: usize,
    row: usize,
    /// The steps that the device was asked for.
    queued: usize,
    timings: Timings,
    decode_start: Option<Instant>,
}

impl<'a> Generation<'a> {
    /// Follows a prefill, whose tokens are in the first readback.
    pub(super) fn new(generator: &'a mut Generator, timings: Timings) -> Self {
        Self { generator, step: 0, row: 0, queued: 1, timings, decode_start: None }
    }

    /// The time that the tokens so far have taken.
    pub fn timings(&self) -> Timings {
        self.timings
    }

    /// Whether a row has yielded its last token.
    pub fn has_ended(&self, row: usize) -> bool {
        self.generator.rows.get(row).is_none_or(|row| row.left == 0)
    }

    /// The next token, as the iterator gives it. It yields only on the web, and blocks elsewhere.
    pub async fn next_async(&mut self) -> Option<Result<Token>> {
        // Nothing in the cache is trusted after an error.
        self.advance().await.inspect_err(|_| self.generator.rows.fill(Row::default())).transpose()
    }

    /// Waits for the next step, with up to `steps` of them queued.
    async fn take_step(&mut self, steps: usize) -> Result<()> {
        let Generator { programs, readbacks, .. } = &mut *self.generator;
        let (start, in_flight) =
            (*self.decode_start.get_or_insert_with(Instant::now), readbacks.len());
        (self.step, self.row) = (self.step + 1, 0);
        while self.queued < self.step + steps.min(in_flight) {
            programs.decode(&mut readbacks[self.queued % in_flight]).await?;
            self.queued += 1;
        }
        readbacks[self.step % in_flight].wait_async().await?;
        self.timings.decode = start.elapsed();
        Ok(())
    }

    /// Takes the next step as a prefill of every token so far, since the cache is gone.
    async fn start_again(&mut self) -> Result<()> {
        let rows = self.generator.rows.clone();
        self.generator.programs.release();
        self.generator.fill_cache(|_| Prefill::again(&rows)).await?;
        (self.step, self.row, self.queued) = (0, 0, 1);
        Ok(())
    }

    async fn advance(&mut self) -> Result<Option<Token>> {
        let at = loop {
            let rows = &self.generator.rows;
            if let Some(at) = (self.row..rows.len()).find(|&at| rows[at].left > 0) {
                break at;
            }
            match rows.iter().map(|row| row.left).max() {
                Some(steps @ 1..) => match self.take_step(steps).await {
                    Err(error) if is_loss(&error) => self.start_again().await?,
                    outcome => outcome?,
                },
                _ => return Ok(None),
            }
        };
        let Generator { programs, readbacks, rows, .. } = &mut *self.generator;
        let (readback, row) = (&readbacks[self.step % readbacks.len()], &mut rows[at]);
        let (id, logprob) =
            (readback.get::<i32>(0)?[at].cast_unsigned(), readback.get::<f32>(1)?[at]);
        if !logprob.is_finite() {
            return Err(Error::NotFinite { position: row.tokens.len(), dtype: programs.dtype() });
        }
        let is_end = programs.options.end_tokens.iter().flatten().any(|&end| end == id);
        row.tokens.push(id);
        row.left = if is_end { 0 } else { row.left - 1 };
        self.row = at + 1;
        self.timings.decoded_tokens += usize::from(self.step > 0);
        Ok(Some(Token { row: at, id, logprob, is_end }))
    }
}

#[cfg(not(target_family = "wasm"))]
impl Iterator for Generation<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Self::Item> {
        super::blocking::block_on(self.next_async())
    }
}

#[cfg(not(target_family = "wasm"))]
impl std::iter::FusedIterator for Generation<'_> {}

//! The stream of new tokens.

use std::iter::FusedIterator;
use std::time::Instant;

use super::{Generator, Timings};
use crate::{Error, Result};

/// One new token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id.
    pub id: u32,
    /// Its log-softmax under the model, whatever the temperature.
    pub logprob: f32,
}

/// The continuation of one prompt. It keeps the device a few steps ahead of the caller, and
/// allocates nothing. An error is its last item.
#[derive(Debug)]
pub struct Generation<'a> {
    generator: &'a mut Generator,
    /// The tokens in all, those that the device was asked for, and those that the caller has.
    /// Token `n` arrives in readback `n` modulo their number.
    total: usize,
    queued: usize,
    delivered: usize,
    timings: Timings,
    decode_start: Option<Instant>,
}

impl<'a> Generation<'a> {
    /// Follows a prefill, whose token is in the first readback.
    pub(super) fn new(generator: &'a mut Generator, total: usize, timings: Timings) -> Self {
        Self { generator, total, queued: 1, delivered: 0, timings, decode_start: None }
    }

    /// The time that the tokens so far have taken.
    pub fn timings(&self) -> Timings {
        self.timings
    }

    fn advance(&mut self) -> Result<Token> {
        let Generator { programs, readbacks, .. } = &mut *self.generator;
        let in_flight = readbacks.len();
        if self.delivered > 0 {
            self.decode_start.get_or_insert_with(Instant::now);
            while self.queued < self.total.min(self.delivered + in_flight) {
                programs.decode(&mut readbacks[self.queued % in_flight])?;
                self.queued += 1;
            }
        }
        let readback = &mut readbacks[self.delivered % in_flight];
        if let Some(start) = self.decode_start {
            readback.wait()?;
            (self.timings.decode, self.timings.decode_steps) = (start.elapsed(), self.delivered);
        }
        let (id, logprob) = (readback.get::<i32>(0)?[0], readback.get::<f32>(1)?[0]);
        if !logprob.is_finite() {
            let position = self.timings.prompt_tokens + self.delivered;
            return Err(Error::NotFinite { position, dtype: programs.dtype() });
        }
        Ok(Token { id: id.cast_unsigned(), logprob })
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.delivered == self.total {
            return None;
        }
        let token = self.advance();
        self.delivered = if token.is_ok() { self.delivered + 1 } else { self.total };
        Some(token)
    }
}

impl FusedIterator for Generation<'_> {}

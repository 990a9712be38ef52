//! Where the time of a generation went.

use std::ops::AddAssign;
use std::time::Duration;

/// Wall-clock times, each of which ends when the device's result has reached the host. That of a mixed
/// batch is shared between prefill and decode by their tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Timings {
    /// Planning the prefill for a new length, and compiling any kernel that it needs. A generator's
    /// first generation includes its making, as does a session's total.
    pub compile: Duration,
    /// From the prompt's upload to the first new token.
    pub prefill: Duration,
    /// From the request for the second token to the latest, with the caller's time between them.
    pub decode: Duration,
    /// The tokens that `prefill` covers: those of the prompts that were not in the cache.
    pub prompt_tokens: usize,
    /// The tokens that `decode` covers: the new ones but the first of each row.
    pub decoded_tokens: usize,
}

impl Timings {
    /// The speed of prefill.
    pub fn prefill_tokens_per_second(&self) -> f64 {
        rate(self.prompt_tokens, self.prefill)
    }

    /// The speed of decoding, or 0 if there was no step.
    pub fn decode_tokens_per_second(&self) -> f64 {
        rate(self.decoded_tokens, self.decode)
    }
}

fn rate(tokens: usize, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() }
}

impl AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        self.compile += other.compile;
        self.prefill += other.prefill;
        self.decode += other.decode;
        self.prompt_tokens += other.prompt_tokens;
        self.decoded_tokens += other.decoded_tokens;
    }
}

//! What one request asks for, and the tokens that it gets.

use std::fmt;

use heapwise::nn::Sampling;

use crate::{Error, Result};

const MAX_TOP_LOGPROBS: usize = 128;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

/// Masks the logits of a request's next token, as a grammar does. It gets the new tokens so far, and a
/// flag for each id, all true, of which it clears those that may not come.
///
/// It runs on whichever thread steps the session. After a fault it may be asked about the same tokens
/// again. An error ends its request alone.
pub type MaskHook = Box<
    dyn FnMut(
            &[u32],
            &mut [bool],
        ) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>
        + Send,
>;

/// The settings of one request.
#[non_exhaustive]
pub struct RequestOptions {
    /// The most new tokens.
    pub max_tokens: usize,
    /// How they are drawn, with the seed.
    pub sampling: Sampling,
    /// Requests with one seed get independent draws if this differs.
    pub place: u32,
    /// Goes on past an end token.
    pub ignore_eos: bool,
    /// Ends the answer where its text first holds one of these, which is left out. Up to 64, of up to
    /// 1,024 bytes each.
    pub stop: Vec<String>,
    /// Whether the answer's text runs on from the prompt's, where it is otherwise a new turn. That can
    /// change its first space.
    pub continues_text: bool,
    /// Ids, and what is added to their logits before the penalties. -∞ forbids one.
    pub logit_bias: Vec<(u32, f32)>,
    /// With one, no step is queued ahead while this request runs.
    pub mask: Option<MaskHook>,
    /// How many of the likeliest tokens to give at each position, up to 128.
    pub top_logprobs: usize,
    /// Whether the start of the prompt may come from the cache, as it may by default.
    pub reuses_cache: bool,
}

impl RequestOptions {
    /// Greedy generation of up to so many tokens.
    pub fn new(max_tokens: usize) -> Self {
        Self {
            max_tokens,
            sampling: Sampling::default(),
            place: 0,
            ignore_eos: false,
            stop: Vec::new(),
            continues_text: false,
            logit_bias: Vec::new(),
            mask: None,
            top_logprobs: 0,
            reuses_cache: true,
        }
    }

    pub(super) fn has_bias(&self) -> bool {
        self.mask.is_some() || !self.logit_bias.is_empty()
    }

    pub(super) fn check(&self, vocab_size: usize) -> Result<()> {
        let is_bad_bias = |&&(id, bias): &&(u32, f32)| {
            id as usize >= vocab_size || bias.is_nan() || bias == f32::INFINITY
        };
        let is_bad_stop = |stop: &String| !(1..=MAX_STOP_BYTES).contains(&stop.len());
        let problem = if let Err(problem) = self.sampling.check() {
            problem
        } else if let Some((id, bias)) = self.logit_bias.iter().find(is_bad_bias) {
            format!(
                "`logit_bias` gives {bias} to token {id}; an id must be below {vocab_size}, and a bias \
                 finite or -inf"
            )
        } else if self.top_logprobs > MAX_TOP_LOGPROBS {
            format!("`top_logprobs` must be at most {MAX_TOP_LOGPROBS}, not {}", self.top_logprobs)
        } else if self.stop.len() > MAX_STOPS || self.stop.iter().any(is_bad_stop) {
            format!("`stop` takes up to {MAX_STOPS} strings, each of 1 to {MAX_STOP_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(Error::Request { problem })
    }
}

impl fmt::Debug for RequestOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RequestOptions({} tokens by {:?})", self.max_tokens, self.sampling)
    }
}

/// One token of a request's answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NewToken {
    /// Its id.
    pub id: u32,
    /// Its log-softmax under the model, with no bias, penalty or temperature.
    pub logprob: f32,
    /// The ids with the highest such values, the highest first.
    pub top_logprobs: Vec<(u32, f32)>,
    /// The text that it settles. Part of a character, or what may be the start of a stop string, waits
    /// for a later token. It is empty with no tokenizer.
    pub text: String,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// Its last token is an end token.
    Eos,
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// It has filled the context, or the whole cache.
    Context,
    /// Its text came to a stop string.
    Stop,
    /// The caller ended it.
    Cancelled,
}

impl FinishReason {
    /// Its name in JSON and in Python.
    pub fn name(self) -> &'static str {
        match self {
            Self::Eos => "eos",
            Self::MaxTokens => "max_tokens",
            Self::Context => "context",
            Self::Stop => "stop",
            Self::Cancelled => "cancelled",
        }
    }
}

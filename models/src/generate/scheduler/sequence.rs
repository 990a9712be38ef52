//! A request, as the scheduler holds it.

use super::blocks::Lease;
use crate::generate::BLOCK_LEN;
use crate::generate::runner::Seat;
use crate::{Config, Error, FinishReason, GeneratorOptions, RequestOptions, Result};

pub struct Sequence {
    /// Earlier requests have lower ones, and come first.
    pub(super) id: u64,
    pub(super) options: RequestOptions,
    /// The prompt and the new tokens so far.
    pub(super) tokens: Vec<u32>,
    pub(super) prompt_length: usize,
    /// The most new tokens that are still to come.
    pub(super) left: usize,
    /// Its row in the caches that are not paged.
    pub(super) slot: usize,
    pub(super) lease: Lease,
    /// The tokens that were in the cache when its prefill began.
    pub(super) cached: usize,
    /// The position at which its next pass starts. Padding puts that among the cached tokens, and then
    /// before position 0, where the engine neither writes nor attends.
    pub(super) next: isize,
}

impl Sequence {
    /// Refuses a request that is malformed, or that could never run.
    pub fn new(
        id: u64,
        prompt: &[u32],
        options: RequestOptions,
        (config, limits): (&Config, &GeneratorOptions),
    ) -> Result<Self> {
        config.check_prompt(prompt, limits.context)?;
        options.check(config.vocab_size)?;
        let capacity = limits.longest_sequence();
        if prompt.len() >= capacity {
            return Err(Error::PromptPastCache { tokens: prompt.len(), capacity });
        }
        let left = options.max_tokens.min(capacity - prompt.len());
        let (tokens, prompt_length, lease) = (prompt.into(), prompt.len(), Lease::default());
        Ok(Self { id, options, tokens, prompt_length, left, slot: 0, lease, cached: 0, next: 0 })
    }

    /// The tokens that its prefill has yet to take, with any padding.
    pub(super) fn unread(&self) -> usize {
        self.tokens.len().saturating_add_signed(-self.next)
    }

    /// Those that are in the cache.
    pub(super) fn computed(&self) -> &[u32] {
        &self.tokens[..self.cached.max(self.next.max(0).cast_unsigned())]
    }

    /// Those that may come from the cache. The last must always be run, for its logits.
    pub(super) fn reusable(&self) -> &[u32] {
        &self.tokens[..if self.options.reuses_cache { self.tokens.len() - 1 } else { 0 }]
    }

    /// Its very last token is never cached.
    pub(super) fn may_outgrow_its_blocks(&self) -> bool {
        self.tokens.len() + self.left - 1 > self.lease.blocks.len() * BLOCK_LEN
    }

    /// The ids of its next pass.
    pub(super) fn next_ids(&self, count: usize) -> impl Iterator<Item = u32> {
        (self.next..).take(count).map(|at| usize::try_from(at).map_or(0, |at| self.tokens[at]))
    }

    pub(super) fn seat(&self) -> Seat<'_> {
        Seat {
            past: self.next as i32,
            token: self.tokens[self.tokens.len() - 1],
            slot: self.slot,
            first_new: self.cached,
            stops: !self.options.ignore_eos,
            blocks: &self.lease.blocks,
        }
    }

    /// Adds a token that was drawn after all the others, and says why it is the last, if it is.
    pub(super) fn push(&mut self, id: u32, end_tokens: &[u32]) -> Option<FinishReason> {
        self.next = self.tokens.len().cast_signed();
        self.tokens.push(id);
        self.left -= 1;
        if !self.options.ignore_eos && end_tokens.contains(&id) {
            Some(FinishReason::Eos)
        } else if self.tokens.len() - self.prompt_length == self.options.max_tokens {
            Some(FinishReason::MaxTokens)
        } else {
            (self.left == 0).then_some(FinishReason::Context)
        }
    }

    /// What is added to the logits of its next token, by its bias and its mask.
    pub(super) fn bias(&mut self, vocab_size: usize) -> Result<Vec<f32>> {
        let mut bias = vec![0.0; vocab_size];
        self.options.logit_bias.iter().for_each(|&(id, own)| bias[id as usize] = own);
        if let Some(mask) = &mut self.options.mask {
            let mut allowed = vec![true; vocab_size];
            mask(&self.tokens[self.prompt_length..], &mut allowed).map_err(Error::Hook)?;
            for (bias, is_allowed) in bias.iter_mut().zip(allowed) {
                *bias = if is_allowed { *bias } else { f32::NEG_INFINITY };
            }
        }
        if bias.iter().all(|own| own.is_infinite()) {
            let position = self.tokens.len();
            let problem = format!("its mask and its bias allow no token at position {position}");
            return Err(Error::Request { problem });
        }
        Ok(bias)
    }
}

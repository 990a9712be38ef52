//! A mixed batch: decoding rows and chunks of prompts in one pass, so that they share each read of the weights.
//!
//! Blocks see every token as a row of its own, with the decoding ones first. Only attention takes the
//! two kinds apart.

use heapwise::nn::{self, AttentionOptions};
use heapwise::{DType, Error, Length, Tensor};

use super::Paging;

/// The rows of a mixed batch: `decodes` of one token, and then `prompts` of `tokens` each.
#[derive(Clone, Copy)]
pub(crate) struct Mix {
    pub decodes: Length,
    pub prompts: Length,
    pub tokens: Length,
}

/// What its blocks are given up to the last cache.
pub(crate) struct MixedBatch {
    pub mix: Mix,
    /// With a row for each token.
    pub paging: Paging,
    /// The position of each sequence's first token, and its blocks.
    pub past: Tensor,
    pub block_table: Tensor,
}

impl Mix {
    /// Cuts what has a row for each sequence into the two kinds.
    pub fn split(self, sequences: &Tensor) -> Result<[Tensor; 2], Error> {
        let (decodes, prompts) = (self.decodes.get(), self.prompts.get());
        Ok([sequences.narrow(0, 0, decodes)?, sequences.narrow(0, decodes, prompts)?])
    }

    /// Cuts `[every token, 1, ..]` into `[decodes, 1, ..]` and `[prompts, tokens, ..]`.
    fn unflatten(self, flat: &Tensor) -> Result<[Tensor; 2], Error> {
        let shape = [&[self.prompts.get(), self.tokens.get()], &flat.shape()[2..]].concat();
        let chunks = flat.narrow(0, self.decodes.get(), (self.prompts * self.tokens).get())?;
        Ok([flat.narrow(0, 0, self.decodes.get())?, chunks.reshape(&shape)?])
    }

    /// The inverse of that.
    pub fn flatten(self, [decodes, chunks]: [Tensor; 2]) -> Result<Tensor, Error> {
        let shape = [&[(self.prompts * self.tokens).get(), 1], &chunks.shape()[2..]].concat();
        Tensor::concat(&[decodes, chunks.reshape(&shape)?], 0)
    }

    /// For each token, its sequence's entry of an i32 vector, plus `step` for each token before it.
    pub fn spread(self, sequences: &Tensor, step: i32) -> Result<Tensor, Error> {
        let [decodes, prompts] = self.split(&sequences.expand_dims(1)?)?;
        let places = Tensor::arange(prompts.device(), DType::I32, 0.into(), self.tokens, 1.into())?;
        self.flatten([decodes, prompts.add(places.multiply(step)?)?])?.squeeze(1)
    }

    /// Whether `x` still has every token. A mixed batch is traced with prompts of several.
    fn is_flat(self, x: &Tensor) -> Result<bool, Error> {
        Ok(x.length(0)?.example() > (self.decodes + self.prompts).example())
    }

    /// The last token of each sequence.
    pub fn last_tokens(self, x: &Tensor) -> Result<Tensor, Error> {
        if !self.is_flat(x)? {
            return Ok(x.clone());
        }
        let [decodes, chunks] = self.unflatten(x)?;
        Tensor::concat(&[decodes, chunks.narrow(1, (self.tokens - 1).get(), 1)?], 0)
    }
}

impl MixedBatch {
    /// Takes the options with which each token would attend as a row of its own.
    pub fn attend(
        &self,
        q: &Tensor,
        [k, v]: [&Tensor; 2],
        options: AttentionOptions<'_>,
    ) -> Result<Tensor, Error> {
        // These have a row for each token.
        if options.mask.is_some() || options.key_lengths.is_some() {
            return nn::attention_with(q, k, v, options);
        }
        let (queries, pasts, tables) = (
            self.mix.unflatten(q)?,
            self.mix.split(&self.past)?,
            self.mix.split(&self.block_table)?,
        );
        let attend = |kind: usize| {
            let mut options = options;
            (options.past, options.block_table) = (Some(&pasts[kind]), Some(&tables[kind]));
            nn::attention_with(&queries[kind], k, v, options)
        };
        self.mix.flatten([attend(0)?, attend(1)?])
    }
}

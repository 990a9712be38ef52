//! What a block can reach while it is traced.

use std::fmt;
use std::ops::Index;

use heapwise::{DType, Device, Error, Tensor};

use super::{MixedBatch, Paging, State, Weight};
use crate::decoder::{Entry, ExpertCache};

/// The vectors that a pass has uploaded, so that its layers share them.
pub(crate) type Constants = Vec<(Vec<f32>, Tensor)>;

/// The weights, caches and position of a block. Index it with a [`Weight`].
pub struct Context<'a> {
    /// Further values for each token, `[batch, tokens, width]`, which a block leaves for those after it.
    pub side: Option<Tensor>,
    pub(crate) device: &'a Device,
    pub(crate) weights: &'a [Tensor],
    /// Those of this device, and the place there of each of the model's.
    pub(crate) caches: &'a mut [Tensor],
    pub(crate) places: &'a [usize],
    pub(crate) expert_cache: Option<(&'a ExpertCache, &'a mut [Tensor])>,
    pub(crate) constants: &'a mut Constants,
    pub(crate) past: Tensor,
    pub(crate) paging: Option<&'a Paging>,
    pub(crate) mixed: Option<&'a MixedBatch>,
    pub(crate) dtype: DType,
    pub(crate) max_tokens: usize,
    pub(crate) needs_every_token: bool,
    pub(crate) is_share: bool,
}

impl Context<'_> {
    /// The position of each row's first token, i32 `[batch]`. Tokens before position 0 are padding.
    pub fn past(&self) -> &Tensor {
        &self.past
    }

    /// The dtype of the activations, which a block's input has.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The generator's context: the most tokens in a row.
    pub fn max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// Whether this is the second of two devices that share a feed-forward block's inner units. It
    /// leaves out what is no sum over them, such as the last bias.
    pub fn is_share(&self) -> bool {
        self.is_share
    }

    /// The tokens of `[batch, tokens, ..]` that later blocks need. Once the last cache is written,
    /// that is only the last of each sequence, so a block saves work if it drops the others early.
    /// In a mixed batch each token is a row, so it is rows that are dropped.
    pub fn needed(&self, x: &Tensor) -> Result<Tensor, Error> {
        if self.needs_every_token {
            return Ok(x.clone());
        }
        match self.mixed {
            Some(mixed) => mixed.mix.last_tokens(x),
            None => x.narrow(1, (x.length(1)? - 1).get(), 1),
        }
    }

    /// A recurrent state of this block, with a first axis for the batch.
    pub fn state(&mut self, state: State) -> &mut Tensor {
        &mut self.caches[self.places[state.0]]
    }

    /// The cache of the mixture that starts with a weight, if it has one here.
    pub(crate) fn cached_experts(&mut self, first: Weight) -> Option<&mut Entry> {
        self.expert_cache.as_mut().and_then(|(cache, lent)| cache.entry(first, lent))
    }

    /// An f32 vector on this block's device, which blocks that ask for the same one share.
    pub fn constant(&mut self, values: &[f32]) -> Result<Tensor, Error> {
        let is_same =
            |(own, tensor): &&(Vec<f32>, Tensor)| own == values && tensor.device() == self.device;
        if let Some((_, tensor)) = self.constants.iter().find(is_same) {
            return Ok(tensor.clone());
        }
        let tensor = Tensor::from_slice(self.device, values, &[values.len()])?;
        self.constants.push((values.into(), tensor.clone()));
        Ok(tensor)
    }
}

impl Index<Weight> for Context<'_> {
    type Output = Tensor;

    fn index(&self, weight: Weight) -> &Tensor {
        &self.weights[weight.0]
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({} on {})", self.dtype, self.device)
    }
}

//! The sizes and settings that all the requests of a generator or a session share.

use std::num::NonZeroUsize;

use heapwise::nn::Sampling;
use heapwise::{DType, DeviceInfo};

use super::Overflow;
use crate::architecture::Blueprint;
use crate::{Config, Error, Result};

/// The tokens in a block of the paged KV cache.
pub(crate) const BLOCK_LEN: usize = 32;

/// How a [`Generator`](super::Generator) or a `Session` runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GeneratorOptions {
    /// The most tokens in a prompt and its continuation together.
    pub context: usize,
    /// The most prompts that are continued together. Above 1, the KV cache is paged.
    pub batch: NonZeroUsize,
    /// The tokens that a paged KV cache holds for all of those, rounded up to blocks of 32. By default
    /// each has room for its whole context, as far as the memory beside the weights goes.
    pub cache_tokens: Option<NonZeroUsize>,
    /// The most requests that may wait in a session, beside a batch of running ones. It is 16,384 by default.
    pub max_queue: usize,
    /// The tokens that end a row, or `None` for the model's own. With none, rows run to their count.
    pub end_tokens: Option<Vec<u32>>,
    /// The type of the activations and the cache. By default it is each device's fastest in which the
    /// model does not overflow, and f32 where 16 bits gain nothing. Logits are always f32.
    pub dtype: Option<DType>,
    /// Holds the KV cache in q8_0, which takes 8.5 bits for each element. A sliding window that is shorter
    /// than the context, and a recurrent state, stay as they are.
    pub quantize_cache: bool,
    /// How a generator draws tokens. A prompt's draws follow from the seed and [its
    /// place](super::Generator::set_first_place). A session only makes ready for requests like this.
    pub sampling: Sampling,
    /// The most prompt tokens that go through the model at once, over all rows, which bounds the
    /// activations.
    pub prefill_chunk: NonZeroUsize,
    /// What decodes with the weights that are in host memory.
    pub overflow: Overflow,
    /// Spends up to about a second at the start on a GPU, so that no prompt length is slow the first
    /// time. Turn it off for one prompt. It changes no result.
    pub warm_up: bool,
}

impl GeneratorOptions {
    /// Greedy generation of one row within `context` tokens, with prefill in chunks of 512.
    pub fn new(context: usize) -> Self {
        Self {
            context,
            batch: NonZeroUsize::MIN,
            cache_tokens: None,
            max_queue: 1 << 14,
            end_tokens: None,
            dtype: None,
            quantize_cache: false,
            sampling: Sampling::default(),
            prefill_chunk: const { NonZeroUsize::new(512).unwrap() },
            overflow: Overflow::default(),
            warm_up: true,
        }
    }

    /// A lone row has its keys in order, and so spares the kernels a block table.
    pub(crate) fn is_paged(&self) -> bool {
        self.batch.get() > 1
    }

    /// Whether a model's caches allow mixed batches, in which each token is a row of its own.
    pub(crate) fn can_mix(&self, blueprint: &Blueprint) -> bool {
        self.is_paged() && blueprint.can_rewind(self.context)
    }

    /// The blocks that a whole context takes, or 0 if the cache is not paged.
    pub(crate) fn blocks_per_row(&self) -> usize {
        if self.is_paged() { self.context.div_ceil(BLOCK_LEN) } else { 0 }
    }

    /// The blocks of the cache, likewise.
    pub(crate) fn blocks(&self) -> usize {
        match self.cache_tokens.filter(|_| self.is_paged()) {
            Some(tokens) => tokens.get().div_ceil(BLOCK_LEN),
            None => self.blocks_per_row().saturating_mul(self.batch.get()),
        }
    }

    /// The most tokens that one sequence can reach.
    pub(super) fn longest_sequence(&self) -> usize {
        let cached = if self.is_paged() { self.blocks() } else { usize::MAX };
        self.context.min(cached.saturating_mul(BLOCK_LEN))
    }

    /// The most tokens of one row in a pass.
    pub(crate) fn longest_pass(&self) -> usize {
        self.prefill_chunk.get().min(self.context)
    }

    /// The most tokens in a prefill, over all its rows.
    pub(crate) fn prefill_tokens(&self) -> usize {
        self.prefill_chunk.get().min(self.context.saturating_mul(self.batch.get()))
    }

    pub(crate) fn dtype_on(&self, device: &DeviceInfo, config: &Config) -> DType {
        let is_safe = |&dtype: &DType| dtype != DType::F16 || !config.overflows_f16;
        self.dtype.or(device.fast_dtypes.iter().copied().find(is_safe)).unwrap_or(DType::F32)
    }

    /// As [`dtype_on`](Self::dtype_on), if that can be the type of activations.
    pub(crate) fn checked_dtype_on(&self, device: &DeviceInfo, config: &Config) -> Result<DType> {
        match self.dtype_on(device, config) {
            dtype if dtype.is_float() => Ok(dtype),
            dtype => Err(Error::NotFloat { what: "activations".into(), dtype }),
        }
    }
}

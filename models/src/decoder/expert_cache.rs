//! Keeps the experts that the router has chosen lately on a device that cannot hold them all.

use std::cell::Cell;
use std::sync::Arc;

use heapwise::{DType, Device, Error, Tensor};
use parking_lot::ReentrantMutex;

use super::{Block, Decoder};
use crate::MemoryPlan;
use crate::architecture::{Blueprint, MATRICES, Weight};

/// The rows of the directory of `nn::route_through_cache`. It ends in the hits, and then the misses.
const DIRECTORY_ROWS: usize = 5;
#[cfg(not(target_family = "wasm"))]
const HITS: usize = DIRECTORY_ROWS - 2;

/// The tensors of one mixture: its directory, and a cache for each matrix.
pub(crate) type Entry = [Tensor; 1 + MATRICES];

/// One device's. It belongs to the decoder, so every generator finds it warm.
pub(crate) struct ExpertCache {
    /// It has the priority of experts.
    device: Device,
    mixtures: Vec<Mixture>,
    /// An entry for each mixture. There are none while they are lent, or after a pass has failed.
    tensors: ReentrantMutex<Cell<Vec<Tensor>>>,
}

struct Mixture {
    first: Weight,
    slots: usize,
    /// In host memory.
    matrices: Vec<Tensor>,
}

/// The size of a model's cache of experts, and what it has saved. An expert counts once in each pass
/// that uses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpertCacheStats {
    /// The device memory that it takes. It is 0 if the model has no such cache.
    pub bytes: u64,
    /// The uses of an expert that was there.
    pub hits: u64,
    /// Those of one that was fetched from host memory.
    pub misses: u64,
}

impl ExpertCacheStats {
    /// The counts since an earlier reading, or since they started again after that.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        let counts =
            self.hits.checked_sub(earlier.hits).zip(self.misses.checked_sub(earlier.misses));
        counts.map_or(self, |(hits, misses)| Self { hits, misses, ..self })
    }

    /// The share of the uses that were hits, if there were any uses.
    pub fn hit_rate(&self) -> Option<f64> {
        let uses = self.hits + self.misses;
        (uses > 0).then(|| self.hits as f64 / uses as f64)
    }
}

impl ExpertCache {
    /// Fills the cache of one of a plan's devices, if it has one.
    pub(super) fn new(
        (index, device): (usize, &Device),
        plan: &MemoryPlan,
        blueprint: &Blueprint,
        weights: &[Tensor],
    ) -> Result<Option<Self>, Error> {
        let planned = blueprint.mixtures.iter().map(|&first| (first, &plan.weights[first.0]));
        let cached = planned.filter(|(_, own)| own.device == index && own.cached_experts > 0);
        let Some((_, any)) = cached.clone().next() else { return Ok(None) };
        let mixtures = cached.map(|(first, own)| {
            let matrices = weights[first.0..][..MATRICES].into();
            Mixture { first, slots: own.cached_experts, matrices }
        });
        let (device, tensors) = (device.with_priority(any.priority()), Default::default());
        let cache = Self { device, mixtures: mixtures.collect(), tensors };
        cache.lend(&mut Vec::new(), |_| Ok(())).map(|()| Some(cache))
    }

    /// The entry of the mixture that starts with a weight, among the tensors that were lent.
    pub fn entry<'a>(&self, first: Weight, lent: &'a mut [Tensor]) -> Option<&'a mut Entry> {
        lent.as_chunks_mut().0.get_mut(self.mixtures.iter().position(|own| own.first == first)?)
    }

    /// How many tensors it lends.
    pub fn len(&self) -> usize {
        self.mixtures.len() * (1 + MATRICES)
    }

    /// Calls `with` on `state` followed by its tensors, which other threads wait for.
    ///
    /// A pass that fails may stop between a directory and its caches, so the next starts afresh.
    pub fn lend<T>(
        &self,
        state: &mut Vec<Tensor>,
        with: impl FnOnce(&mut [Tensor]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let held = self.tensors.lock();
        let mut tensors = held.take();
        if tensors.is_empty() {
            tensors = self.first_experts()?;
        }
        let own = state.len();
        state.append(&mut tensors);
        let outcome = with(state);
        tensors.extend(state.drain(own..).filter(|_| outcome.is_ok()));
        held.set(tensors);
        outcome
    }

    /// Has the next pass start afresh, as after the loss of the device.
    pub(super) fn forget(&self) {
        self.tensors.lock().take();
    }

    fn first_experts(&self) -> Result<Vec<Tensor>, Error> {
        let mut tensors = Vec::new();
        for Mixture { slots, matrices, .. } in &self.mixtures {
            tensors.push(Tensor::zeros(
                matrices[0].device(),
                DType::I32,
                &[DIRECTORY_ROWS, matrices[0].shape()[0]],
            )?);
            for matrix in matrices {
                let first = matrix.narrow(0, 0, *slots)?;
                // A browser cannot read host memory, so it plans no such cache.
                #[cfg(not(target_family = "wasm"))]
                let first = first.to_device(&self.device)?;
                tensors.push(first);
            }
        }
        Ok(tensors)
    }
}

impl Decoder {
    /// The cache that some of these blocks use, which are on one device.
    pub(crate) fn expert_cache_of(&self, run: &[Block]) -> Option<&Arc<ExpertCache>> {
        let is_used = |own: &Mixture| {
            run.iter()
                .any(|block| self.blueprint.blocks[block.index].weights.contains(&own.first.0))
        };
        let is_here = |cache: &ExpertCache| cache.device == *self.device_of(run[0]);
        self.expert_caches.iter().find(|cache| is_here(cache) && cache.mixtures.iter().any(is_used))
    }

    /// The cache of experts, over all generators of this model since it was loaded or a pass last
    /// failed. It waits for the device.
    #[cfg(not(target_family = "wasm"))]
    pub fn expert_cache(&self) -> crate::Result<ExpertCacheStats> {
        let mut stats = ExpertCacheStats::default();
        for cache in &self.expert_caches {
            cache.lend(&mut Vec::new(), |tensors| {
                for [directory, caches @ ..] in tensors.as_chunks::<{ 1 + MATRICES }>().0 {
                    let counts =
                        directory.narrow(0, HITS, DIRECTORY_ROWS - HITS)?.to_vec::<i32>()?;
                    let (hits, misses) = counts.split_at(counts.len() / 2);
                    let sum = |all: &[i32]| {
                        all.iter().map(|own| u64::from(own.cast_unsigned())).sum::<u64>()
                    };
                    stats.bytes += caches.iter().map(Tensor::bytes).sum::<u64>();
                    (stats.hits, stats.misses) =
                        (stats.hits + sum(hits), stats.misses + sum(misses));
                }
                Ok(())
            })?;
        }
        Ok(stats)
    }
}

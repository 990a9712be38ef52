//! Runs the blocks that an architecture has declared.

use heapwise::{DType, Device, Error, Tensor};

use super::{Decoder, ExpertCache};
use crate::GeneratorOptions;
use crate::architecture::{CacheSpec, Constants, Context, MixedBatch, Paging};

/// A part of the model that runs on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    /// Its place in the blueprint.
    pub index: usize,
    /// Whether it is the part of that block which another device adds meanwhile.
    pub is_share: bool,
}

/// What goes from one block to the next: the ids, the hidden state or the logits, and any side.
pub(crate) struct Flow {
    pub x: Tensor,
    pub side: Option<Tensor>,
}

/// What the blocks of one program have in common.
pub(crate) struct Scope<'a> {
    pub dtype: DType,
    pub context: usize,
    /// The position of each row's first token.
    pub past: Tensor,
    /// That of the first that goes past the last cache.
    pub last: Tensor,
    pub paging: Option<Paging>,
    /// Its own paging stands for that above, up to the last cache.
    pub mixed: Option<MixedBatch>,
    /// Whether all tokens go past the last cache, and not only the last.
    pub keeps_every_token: bool,
    /// Whether the last block gives its normed input, and not logits.
    pub stops_at_norm: bool,
    /// Those of the program's device.
    pub caches: &'a mut [Tensor],
    /// With the tensors that it has lent.
    pub expert_cache: Option<(&'a ExpertCache, &'a mut [Tensor])>,
    pub constants: &'a mut Constants,
}

impl<'a> Scope<'a> {
    pub fn new(
        dtype: DType,
        context: usize,
        past: &Tensor,
        caches: &'a mut [Tensor],
        constants: &'a mut Constants,
    ) -> Self {
        let (past, last) = (past.clone(), past.clone());
        let (paging, mixed, keeps_every_token, stops_at_norm, expert_cache) = Default::default();
        Self {
            dtype,
            context,
            past,
            last,
            paging,
            mixed,
            keeps_every_token,
            stops_at_norm,
            caches,
            expert_cache,
            constants,
        }
    }
}

impl Flow {
    /// As one f32 tensor, for another device.
    pub fn packed(&self) -> Result<Tensor, Error> {
        let parts = [&self.x].into_iter().chain(&self.side).map(|own| own.astype(DType::F32));
        match &parts.collect::<Result<Vec<_>, _>>()?[..] {
            [alone] => Ok(alone.clone()),
            both => Tensor::concat(both, 2),
        }
    }

    /// Ids, or what [`packed`](Self::packed) gave.
    pub fn unpacked(all: &Tensor, hidden: usize, dtype: DType) -> Result<Self, Error> {
        let Some(&width) = all.shape().get(2).filter(|&&width| width > hidden) else {
            return Ok(Self { x: all.clone(), side: None });
        };
        let side = all.narrow(2, hidden, width - hidden)?.astype(dtype)?;
        Ok(Self { x: all.narrow(2, 0, hidden)?, side: Some(side) })
    }
}

impl Decoder {
    /// The whole model, in order.
    pub(crate) fn blocks(&self) -> Vec<Block> {
        (0..self.blueprint.blocks.len()).map(|index| Block { index, is_share: false }).collect()
    }

    fn weights_of(&self, block: Block) -> &[Tensor] {
        self.share.as_ref().filter(|_| block.is_share).map_or(&self.weights, |share| &share.weights)
    }

    /// That of its first weight, or else that of the block before it.
    pub(crate) fn device_of(&self, block: Block) -> &Device {
        let own = &self.blueprint.blocks[block.index].weights;
        self.weights_of(block)[own.start - usize::from(own.is_empty())].device()
    }

    /// What runs beside a block, on the same input, and is added to its result.
    pub(crate) fn share_of(&self, block: Block) -> Option<Block> {
        let is_shared =
            self.share.as_ref().is_some_and(|share| share.blocks.contains(&block.index));
        is_shared.then_some(Block { is_share: true, ..block })
    }

    /// The empty caches of the blocks on `device`.
    pub(crate) fn new_cache(
        &self,
        device: &Device,
        options: &GeneratorOptions,
        shape: impl Fn(&CacheSpec) -> Vec<usize>,
    ) -> Result<Vec<Tensor>, Error> {
        let own = self.blueprint.caches.iter().filter(|cache| self.cache_device(cache) == device);
        let dtype = options.dtype_on(device.info(), self.config());
        own.map(|cache| Tensor::zeros(device, cache.dtype_for(options, dtype), &shape(cache)))
            .collect()
    }

    /// Runs one block on what the block before it gave.
    pub(crate) fn apply(
        &self,
        block: Block,
        flow: Flow,
        scope: &mut Scope<'_>,
    ) -> Result<Flow, Error> {
        let (spec, last_writer) =
            (&self.blueprint.blocks[block.index], self.blueprint.last_writer());
        let x = if block.index == 0 { flow.x } else { flow.x.astype(scope.dtype)? };
        // Of a recurrent state that has a row for each slot, a block sees those of its own rows.
        let mut by_slot = Vec::new();
        for cache in spec.caches.clone().filter(|&own| self.blueprint.caches[own].window.is_none())
        {
            let (Some(paging), place) = (&scope.paging, self.cache_places[cache]) else { break };
            let own = paging.gather(&scope.caches[place])?;
            by_slot.push((paging, place, std::mem::replace(&mut scope.caches[place], own)));
        }
        let mixed = scope.mixed.as_ref().filter(|_| block.index <= last_writer);
        let mut cx = Context {
            side: flow.side,
            device: self.device_of(block),
            weights: self.weights_of(block),
            caches: scope.caches,
            places: &self.cache_places,
            expert_cache: scope.expert_cache.as_mut().map(|(cache, lent)| (*cache, &mut **lent)),
            constants: scope.constants,
            past: if block.index > last_writer { &scope.last } else { &scope.past }.clone(),
            paging: mixed.map(|own| &own.paging).or(scope.paging.as_ref()),
            mixed,
            dtype: scope.dtype,
            max_tokens: scope.context,
            needs_every_token: block.index != last_writer || scope.keeps_every_token,
            is_share: block.is_share,
        };
        let is_cut_short = scope.stops_at_norm && block.index + 1 == self.blueprint.blocks.len();
        let norm = self.blueprint.final_norm.as_ref().filter(|_| is_cut_short);
        let mut result = norm.unwrap_or(&spec.forward)(&x, &mut cx)?;
        for (paging, place, all) in by_slot {
            cx.caches[place] = paging.scatter(&all, &cx.caches[place])?;
        }
        if spec.is_feed_forward && !block.is_share {
            result = result.add(&x)?;
        }
        let side = match &cx.side {
            // The two parts of a block are added, and the other has the side.
            Some(side) if block.is_share => {
                Some(Tensor::zeros(cx.device, side.dtype(), side.shape())?)
            }
            side => side.as_ref().map(|side| cx.needed(side)).transpose()?,
        };
        Ok(Flow { x: cx.needed(&result)?, side })
    }
}

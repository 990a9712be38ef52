//! Gives sequences their places in the cache, and knows what earlier ones left there.

use super::Sequence;
use super::blocks::BlockPool;
use crate::generate::BLOCK_LEN;
use crate::{Decoder, GeneratorOptions};

pub struct Cache {
    pool: BlockPool,
    free_slots: Vec<usize>,
    /// The tokens that a cache of one row holds.
    held: Vec<u32>,
    is_paged: bool,
    /// Whether it keeps every position, which a recurrent state and a full window do not.
    pub can_rewind: bool,
}

impl Cache {
    pub fn new(decoder: &Decoder, options: &GeneratorOptions) -> Self {
        Self {
            pool: BlockPool::new(options.blocks()),
            free_slots: (0..options.batch.get()).rev().collect(),
            held: Vec::new(),
            is_paged: options.is_paged(),
            can_rewind: decoder.blueprint.can_rewind(options.context),
        }
    }

    pub fn free_blocks(&self) -> usize {
        self.pool.free()
    }

    /// How many of a waiting sequence's tokens are here, if there are the blocks for it to reach
    /// `length` tokens and leave `spare` for others.
    pub fn offer(&self, sequence: &Sequence, length: usize, spare: usize) -> Option<usize> {
        let tokens = sequence.reusable();
        if !self.is_paged {
            let common = self.held.iter().zip(tokens).take_while(|(old, new)| old == new).count();
            return Some(if self.can_rewind || common == self.held.len() { common } else { 0 });
        }
        let (cached, in_use) = self.pool.find(tokens);
        (length.div_ceil(BLOCK_LEN) - in_use + spare <= self.pool.free()).then_some(cached)
    }

    /// Whether a sequence would find more here once `other` has been computed.
    pub fn gains_by_waiting(&self, sequence: &Sequence, cached: usize, other: &Sequence) -> bool {
        let next = sequence.reusable().get(..cached + BLOCK_LEN);
        self.can_rewind && next.is_some_and(|next| other.tokens.starts_with(next))
    }

    /// Takes an [offer](Self::offer).
    pub fn admit(&mut self, sequence: &mut Sequence, length: usize) {
        sequence.slot = self.free_slots.pop().expect("no more run than the batch has slots");
        sequence.lease = self.pool.share(sequence.reusable());
        self.grow(sequence, length);
        self.held.clear();
    }

    /// Says whether a sequence now has room for so many tokens.
    pub fn grow(&mut self, sequence: &mut Sequence, length: usize) -> bool {
        !self.is_paged || self.pool.grow(&mut sequence.lease, length)
    }

    /// Lets other sequences share the blocks that this one has filled.
    pub fn publish(&mut self, sequence: &mut Sequence) {
        if self.can_rewind {
            let mut lease = std::mem::take(&mut sequence.lease);
            self.pool.list(&mut lease, sequence.computed());
            sequence.lease = lease;
        }
    }

    /// Takes back a sequence's places. What they hold is kept for later prompts if it `is_sound`.
    pub fn release(&mut self, sequence: &mut Sequence, is_sound: bool) {
        if is_sound && self.is_paged {
            self.publish(sequence);
        } else if is_sound {
            self.held.extend(sequence.computed());
        }
        self.pool.release(std::mem::take(&mut sequence.lease));
        self.free_slots.push(sequence.slot);
    }
}

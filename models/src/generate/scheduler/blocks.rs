//! Lends the blocks of a paged KV cache, and finds those that hold the start of a prompt already.
//!
//! A full block is listed under its tokens and the listing of the block before it, so a match is exact.
//! It stays listed when its last user has gone, until its memory is needed.

use std::collections::{BTreeMap, HashMap};

use crate::generate::BLOCK_LEN;

/// The number of the listing before, which is 0 at the start of a sequence, and a block's tokens.
type Key = (u64, [u32; BLOCK_LEN]);

#[derive(Clone, Copy)]
struct Listing {
    block: u32,
    number: u64,
}

#[derive(Clone, Default)]
struct Block {
    users: usize,
    key: Option<Key>,
    /// When its last user left.
    idle_since: u64,
}

/// The blocks of one sequence, in order.
#[derive(Default)]
pub struct Lease {
    pub blocks: Vec<u32>,
    /// How many of them have been offered for listing, and the number of the last one's.
    listed: usize,
    last_number: u64,
}

pub struct BlockPool {
    blocks: Vec<Block>,
    /// Those that hold nothing.
    empty: Vec<u32>,
    /// Those that are listed and unused, by how long that has been so.
    idle: BTreeMap<u64, u32>,
    listings: HashMap<Key, Listing>,
    clock: u64,
}

impl BlockPool {
    pub fn new(count: usize) -> Self {
        let (blocks, empty) = (vec![Block::default(); count], (0..count as u32).rev().collect());
        Self { blocks, empty, idle: BTreeMap::new(), listings: HashMap::new(), clock: 0 }
    }

    /// The blocks that no sequence holds.
    pub fn free(&self) -> usize {
        self.empty.len() + self.idle.len()
    }

    fn matches<'a>(&'a self, tokens: &'a [u32]) -> impl Iterator<Item = Listing> {
        tokens.as_chunks().0.iter().scan(0, |number, &own| {
            let listing = *self.listings.get(&(*number, own))?;
            *number = listing.number;
            Some(listing)
        })
    }

    /// How many of these tokens are in listed blocks, and how many of those blocks are in use.
    pub fn find(&self, tokens: &[u32]) -> (usize, usize) {
        self.matches(tokens).fold((0, 0), |(found, used), own| {
            (found + BLOCK_LEN, used + usize::from(self.blocks[own.block as usize].users > 0))
        })
    }

    /// Lends the listed blocks that hold the start of these tokens.
    pub fn share(&mut self, tokens: &[u32]) -> Lease {
        let mut lease = Lease::default();
        for Listing { block, number } in Vec::from_iter(self.matches(tokens)) {
            let own = &mut self.blocks[block as usize];
            if own.users == 0 {
                self.idle.remove(&own.idle_since);
            }
            own.users += 1;
            lease.blocks.push(block);
            (lease.listed, lease.last_number) = (lease.blocks.len(), number);
        }
        lease
    }

    /// Adds blocks until a lease has room for so many tokens, and says whether there were enough.
    pub fn grow(&mut self, lease: &mut Lease, tokens: usize) -> bool {
        while lease.blocks.len() * BLOCK_LEN < tokens {
            let Some(block) = self.empty.pop().or_else(|| Some(self.idle.pop_first()?.1)) else {
                return false;
            };
            let own = &mut self.blocks[block as usize];
            own.key.take().inspect(|key| _ = self.listings.remove(key));
            own.users = 1;
            lease.blocks.push(block);
        }
        true
    }

    /// Lists the full blocks of the tokens that a lease now holds, where no other block is listed so.
    pub fn list(&mut self, lease: &mut Lease, tokens: &[u32]) {
        for (&own, &block) in tokens.as_chunks().0.iter().zip(&lease.blocks).skip(lease.listed) {
            let key = (lease.last_number, own);
            let listing = self.listings.entry(key).or_insert_with(|| {
                (self.clock, self.blocks[block as usize].key) = (self.clock + 1, Some(key));
                Listing { block, number: self.clock }
            });
            (lease.listed, lease.last_number) = (lease.listed + 1, listing.number);
        }
    }

    /// Takes blocks back. The last are the first to be reused, since fewer prompts share them.
    pub fn release(&mut self, lease: Lease) {
        for block in lease.blocks.into_iter().rev() {
            let own = &mut self.blocks[block as usize];
            own.users -= 1;
            if own.users == 0 && own.key.is_none() {
                self.empty.push(block);
            } else if own.users == 0 {
                self.clock += 1;
                own.idle_since = self.clock;
                self.idle.insert(self.clock, block);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute(pool: &mut BlockPool, tokens: &[u32]) -> Lease {
        let mut lease = pool.share(tokens);
        assert!(pool.grow(&mut lease, tokens.len()));
        pool.list(&mut lease, tokens);
        lease
    }

    fn text(blocks: &[u32]) -> Vec<u32> {
        blocks.iter().flat_map(|&token| [token; BLOCK_LEN]).collect()
    }

    #[test]
    fn a_block_matches_only_after_the_same_tokens() {
        let mut pool = BlockPool::new(8);
        let first = compute(&mut pool, &text(&[1, 2, 3]));
        let second = compute(&mut pool, &text(&[1, 3, 3]));
        assert_eq!((first.blocks[0], pool.free()), (second.blocks[0], 3));
        assert_eq!(pool.find(&text(&[2, 3])), (0, 0));
        pool.release(first);
        assert_eq!(pool.find(&text(&[1, 2, 4])), (2 * BLOCK_LEN, 1));
        pool.release(second);
        assert_eq!(pool.free(), 8);
    }

    #[test]
    fn the_end_of_the_oldest_sequence_is_reused_first() {
        let mut pool = BlockPool::new(4);
        for tokens in [text(&[1, 2]), text(&[3, 4]), text(&[5])] {
            let lease = compute(&mut pool, &tokens);
            pool.release(lease);
        }
        assert_eq!([[1, 2], [3, 4]].map(|own| pool.find(&text(&own)).0 / BLOCK_LEN), [1, 2]);
        assert!(!pool.grow(&mut Lease::default(), 4 * BLOCK_LEN + 1));
    }
}

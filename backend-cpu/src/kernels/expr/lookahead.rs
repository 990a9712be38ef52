//! Prefetches a map's next block while this one is computed. The hardware does not: it sees a few bursts
//! of loads, and then none for as long as the arithmetic takes.

use std::ops::Range;

use heapwise_backend::Map;

use crate::operand::Slots;
use crate::simd::{LINE, MAX_LANES, prefetch};

/// A shorter program never leaves memory idle, and a smaller map is likely in L2.
const MIN_INSTRUCTIONS: usize = 5;
const MIN_ELEMENTS: usize = 1 << 16;

#[derive(Default)]
pub struct Lookahead {
    /// The address and the element size of each dense operand.
    streams: [(usize, usize); 2 * Map::MAX_INPUTS],
    count: usize,
    instructions: usize,
    /// The indices that are still to be asked for, and how many of them after each instruction.
    next: Range<usize>,
    share: usize,
}

impl Lookahead {
    pub fn new(map: &Map, slots: Slots<'_>, instructions: usize) -> Self {
        let mut own = Self { instructions, ..Self::default() };
        if instructions < MIN_INSTRUCTIONS || map.out.len() < MIN_ELEMENTS {
            return own;
        }
        let sides = map.side_outputs.iter().map(|side| &side.out);
        let views = map.inputs.iter().chain([&map.out]).chain(sides);
        let dense = views.filter(|view| view.strides[..] == [1]);
        for (stream, view) in own.streams.iter_mut().zip(dense) {
            *stream = (slots.row(view, &[]).raw_bytes().0.addr(), view.dtype.size());
            own.count += 1;
        }
        own
    }

    /// Turns to the block after these indices.
    pub fn follow(&mut self, indices: &Range<usize>) {
        if self.count > 0 {
            self.next = indices.end..indices.end + indices.len();
            self.share = indices.len().div_ceil(self.instructions).next_multiple_of(MAX_LANES);
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        if self.next.is_empty() {
            return;
        }
        let (start, end) = (self.next.start, self.next.end.min(self.next.start + self.share));
        self.next.start = end;
        for &(address, size) in &self.streams[..self.count] {
            for at in (start * size..end * size).step_by(LINE) {
                prefetch(std::ptr::without_provenance(address + at));
            }
        }
    }
}

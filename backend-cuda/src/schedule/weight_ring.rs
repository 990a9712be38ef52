//! The ring of `weight_ring.cuh`, through which quantised weights reach a kernel for a few rows.

use heapwise_backend::{Linear, View};

use super::Target;
use super::linear::weights;
use crate::compiler::Variant;

/// The bytes of one row of banks, and how far along it each row of weights starts from the last.
const BANKS_BYTES: usize = 128;
const STAGGER_BYTES: usize = 32;

/// With a deeper ring, a kernel's first loads of `x` would queue behind more weights.
#[derive(Clone, Copy)]
pub struct WeightRing {
    pub stages: usize,
    /// The rows of weights in a stage, and its elements of each.
    pub rows: usize,
    pub elements: usize,
}

impl WeightRing {
    pub fn is_on(target: Target) -> bool {
        target.has_warp_groups()
    }

    /// Defines its macros, and adds its shared memory.
    pub fn add_to(self, mut variant: Variant, target: Target, linear: &Linear) -> Variant {
        let bytes = |weight: &View| {
            let skew = if weight.dtype.size().is_multiple_of(16) { 0 } else { 16 };
            weight.dtype.bytes(self.elements) as usize + skew
        };
        let longest = weights(linear).map(bytes).fold(STAGGER_BYTES, usize::max);
        let pitch = (longest - STAGGER_BYTES).next_multiple_of(BANKS_BYTES) + STAGGER_BYTES;
        let stages = if Self::is_on(target) { self.stages } else { 0 };
        variant.shared_bytes += stages * self.rows * pitch;
        variant.define("STAGES", stages).define("STAGE_PITCH", pitch)
    }
}

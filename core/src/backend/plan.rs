//! What a backend is asked to run.

use std::ops::Deref;

use super::{Kernel, Layout};
use crate::DType;

/// Kernels to run in order, on numbered buffers.
///
/// The engine guarantees of every step:
/// - No output is empty, and no output maps two indices to one element.
/// - A slot that the step writes is in none of its other operands.
/// - Each view lies inside its slot, which is under 2 GiB, and each axis is shorter than 2^31, so
///   element indices and byte offsets fit in an `i32`.
///
/// A kernel leaves alone every byte outside its output views, the other half of a 32-bit word
/// included. Offsets have no alignment beyond that of one element.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The least size in bytes of each slot's buffer, a multiple of 256.
    pub slots: Vec<u64>,
    /// The kernels.
    pub steps: Vec<Kernel>,
}

/// A typed, strided window on one slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// Which buffer of the plan.
    pub slot: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements are, counted in elements from the start of the buffer.
    pub layout: Layout,
}

impl View {
    /// The same slot and type, seen through another layout.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { slot: self.slot, dtype: self.dtype, layout }
    }
}

impl Deref for View {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

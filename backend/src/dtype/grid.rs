//! Codes that come from a codebook, as those of the IQ2 and IQ3 types do.
//!
//! The points are those of ggml (MIT), which `tests/scripts/blocks.py` takes from its `gguf` package.

use serde::Serialize;

/// Numbers of `bits` bits each, which lie in at most two bytes. All its lengths count bits. They come
/// in fours, which are `period` apart and start at `offset`. Within a four they are `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub struct Run {
    pub offset: usize,
    pub bits: usize,
    pub step: usize,
    pub period: usize,
}

impl Run {
    /// Numbers with nothing between them, from a byte.
    pub(super) const fn dense(byte: usize, bits: usize) -> Self {
        Self::spaced(8 * byte, bits, bits)
    }

    pub(super) const fn spaced(offset: usize, bits: usize, step: usize) -> Self {
        Self { offset, bits, step, period: 4 * step }
    }

    /// One number of a block.
    #[inline(always)]
    pub fn number(self, block: &[u8], index: usize) -> u32 {
        let bit = self.offset + index / 4 * self.period + index % 4 * self.step;
        let pair = u16::from_le_bytes([block[bit / 8], block[(bit + self.bits - 1) / 8]]);
        u32::from(pair) >> (bit % 8) & ((1 << self.bits) - 1)
    }
}

/// A code has 4 bits. The low three come from a point of the grid, and the top one is a sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Grid {
    /// The low halves of a point's bytes are its first four codes, and the high halves any others.
    pub points: &'static [[u8; 4]],
    /// The neighbours that one point gives: 4 or 8.
    pub dimension: usize,
    /// The index of each point.
    pub low: Run,
    /// Any more bits of it.
    pub high: Option<Run>,
    /// Those of each 8 elements. If it has 7 bits, the last sign makes their number even.
    pub signs: Run,
}

impl Grid {
    /// The four codes from the one at `4 * quad`.
    #[inline(always)]
    pub fn codes(&self, block: &[u8], quad: usize) -> [u8; 4] {
        let (point, half) = if self.dimension == 8 { (quad / 2, quad % 2) } else { (quad, 0) };
        let high = if let Some(high) = self.high { high.number(block, point) } else { 0 };
        let index = self.low.number(block, point) | high << self.low.bits;
        let sizes = u32::from_le_bytes(self.points[index as usize]) >> (4 * half) & 0x0707_0707;
        let mut signs = self.signs.number(block, quad / 2);
        if self.signs.bits == 7 {
            signs |= (signs.count_ones() & 1) << 7;
        }
        // The product puts each of four bits at the bottom of a byte.
        let signs = ((signs >> (quad % 2 * 4) & 15) * 0x20_4081) & 0x0101_0101;
        (sizes | signs << 3).to_le_bytes()
    }
}

macro_rules! points {
    ($name:literal) => {
        include_bytes!(concat!("grids/", $name, ".bin")).as_chunks().0
    };
}

pub(super) const IQ2_XXS: Grid = Grid {
    points: points!("iq2_xxs"),
    dimension: 8,
    low: Run { period: 64, ..Run::dense(2, 8) },
    high: None,
    signs: Run { period: 64, ..Run::dense(6, 7) },
};
pub(super) const IQ2_XS: Grid = Grid {
    points: points!("iq2_xs"),
    dimension: 8,
    low: Run::spaced(16, 9, 16),
    high: None,
    signs: Run::spaced(25, 7, 16),
};
pub(super) const IQ2_S: Grid = Grid {
    points: points!("iq2_s"),
    dimension: 8,
    low: Run::dense(2, 8),
    high: Some(Run::dense(66, 2)),
    signs: Run::dense(34, 8),
};
pub(super) const IQ3_XXS: Grid = Grid {
    points: points!("iq3_xxs"),
    dimension: 4,
    low: Run::dense(2, 8),
    high: None,
    signs: Run { period: 32, ..Run::dense(66, 7) },
};
pub(super) const IQ3_S: Grid = Grid {
    points: points!("iq3_s"),
    dimension: 4,
    low: Run::dense(2, 8),
    high: Some(Run::dense(66, 1)),
    signs: Run::dense(74, 8),
};

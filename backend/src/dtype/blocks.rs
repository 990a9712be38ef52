//! Where the bits of each quantised type lie. Every backend's decoder is driven by this one table.
//!
//! An element is `scale * code + shift`, which in f32 rounds at most once, so all decode alike.

use serde::Serialize;

use super::DType;

/// Numbers of `bits` bits each. The first `width` take the low bits of as many bytes from `offset`,
/// and the next `width` the bits above them, until those bytes are full and the next ones begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub struct Plane {
    pub offset: usize,
    pub width: usize,
    pub bits: usize,
}

impl Plane {
    /// The byte that holds a number, and its lowest bit there.
    #[inline(always)]
    pub const fn place(self, index: usize) -> (usize, usize) {
        let period = self.width * 8 / self.bits;
        let byte = self.offset + index / period * self.width + index % self.width;
        (byte, index % period / self.width * self.bits)
    }
}

/// Integers: the bits of `low`, under those of `high`, less `zero`. A plane of 8 bits is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub struct Field {
    pub low: Plane,
    pub high: Option<Plane>,
    pub zero: i8,
}

/// The integers by which each group of a block multiplies the block's scale and shift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind")]
#[allow(missing_docs)]
pub enum Factors {
    /// The block is one group.
    None,
    /// One for the scale.
    Scales { scales: Field },
    /// A byte for each group: the scale's in the low half, and minus the shift's in the high.
    Nibbles { offset: usize },
    /// The same two in 6 bits each, for 8 groups. With `a`, `b` and `c` the bytes at `group % 4` of
    /// three words, the first four groups have the low 6 bits of `a` and `b`. The others have the
    /// halves of `c`, under the top 2 bits of `a` and `b`.
    Sixes { offset: usize },
}

/// The layout of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Blocks {
    /// Its elements.
    pub len: usize,
    /// Its size, which is even.
    pub bytes: usize,
    /// One for each element. A plane is a multiple of 16 wide, or else one bit deep and 1 wide.
    pub codes: Field,
    /// What each code of 4 bits stands for, if not for itself.
    pub levels: Option<[i8; 16]>,
    /// The offset of the scale, an f16.
    pub scale: usize,
    /// The offset of the shift, an f16.
    pub shift: Option<usize>,
    /// The elements of a group: 16 or 32.
    pub group: usize,
    /// What each group has of its own.
    pub factors: Factors,
}

impl Field {
    fn number(self, block: &[u8], index: usize) -> i32 {
        let bits = |plane: Plane| {
            let (byte, bit) = plane.place(index);
            (i32::from(block[byte]) >> bit) & ((1 << plane.bits) - 1)
        };
        let all = bits(self.low) | self.high.map_or(0, |high| bits(high) << self.low.bits);
        if self.low.bits == 8 { (all as i8).into() } else { all - i32::from(self.zero) }
    }
}

impl Blocks {
    /// One element of a block, for a backend that has no faster decoder of its own.
    pub fn element(&self, block: &[u8], index: usize) -> f32 {
        let (group, byte) = (index / self.group, |at: usize| i32::from(block[at]));
        let (scale, minimum) = match self.factors {
            Factors::None => (1, -1),
            Factors::Scales { scales } => (scales.number(block, group), 0),
            Factors::Nibbles { offset } => (byte(offset + group) & 15, byte(offset + group) >> 4),
            Factors::Sixes { offset } => match [0, 4, 8].map(|at| byte(offset + at + group % 4)) {
                [a, b, _] if group < 4 => (a & 63, b & 63),
                [a, b, c] => ((c & 15) | (a >> 6 << 4), (c >> 4) | (b >> 6 << 4)),
            },
        };
        let half = |at: usize| half::f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        let code = self.codes.number(block, index);
        let level = self.levels.map_or(code, |levels| levels[code as usize].into());
        let scaled = half(self.scale) * scale as f32 * level as f32;
        self.shift.map_or(scaled, |at| scaled - half(at) * minimum as f32)
    }
}

const LEVELS: Option<[i8; 16]> =
    Some([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);

const fn plane(offset: usize, width: usize, bits: usize) -> Plane {
    Plane { offset, width, bits }
}

const fn field(low: Plane, zero: i8) -> Field {
    Field { low, high: None, zero }
}

const fn split(low: Plane, high: Plane, zero: i8) -> Field {
    Field { low, high: Some(high), zero }
}

const fn small(bytes: usize, shift: Option<usize>, codes: Field) -> Blocks {
    Blocks {
        len: 32,
        bytes,
        codes,
        levels: None,
        scale: 0,
        shift,
        group: 32,
        factors: Factors::None,
    }
}

const fn large(bytes: usize, scale: usize, group: usize, factors: Factors, codes: Field) -> Blocks {
    let shift = if let Factors::Scales { .. } = factors { None } else { Some(scale + 2) };
    Blocks { len: 256, bytes, codes, levels: None, scale, shift, group, factors }
}

impl DType {
    /// The layout of a quantised type.
    #[inline]
    #[rustfmt::skip]
    pub const fn blocks(self) -> Option<&'static Blocks> {
        use Factors::{Nibbles, Scales, Sixes};
        const Q3_SCALES: Factors = Scales { scales: split(plane(96, 8, 4), plane(104, 4, 2), 32) };
        const Q6_SCALES: Factors = Scales { scales: field(plane(192, 16, 8), 0) };
        const XS_SCALES: Factors = Scales { scales: split(plane(4, 1, 4), plane(2, 1, 2), 32) };
        Some(match self {
            Self::Q4_0 => &const { small(18, None,    field(plane(2, 16, 4), 8)) },
            Self::Q4_1 => &const { small(20, Some(2), field(plane(4, 16, 4), 0)) },
            Self::Q5_0 => &const { small(22, None,    split(plane(6, 16, 4), plane(2, 1, 1), 16)) },
            Self::Q5_1 => &const { small(24, Some(2), split(plane(8, 16, 4), plane(4, 1, 1), 0)) },
            Self::Q8_0 => &const { small(34, None,    field(plane(2, 32, 8), 0)) },
            Self::Q2_K => &const { large(84,  80,  16, Nibbles { offset: 0 }, field(plane(16, 32, 2), 0)) },
            Self::Q3_K => &const { large(110, 108, 16, Q3_SCALES,             split(plane(32, 32, 2), plane(0, 32, 1), 4)) },
            Self::Q4_K => &const { large(144, 0,   32, Sixes { offset: 4 },   field(plane(16, 32, 4), 0)) },
            Self::Q5_K => &const { large(176, 0,   32, Sixes { offset: 4 },   split(plane(48, 32, 4), plane(16, 32, 1), 0)) },
            Self::Q6_K => &const { large(210, 208, 16, Q6_SCALES,             split(plane(0, 64, 4), plane(128, 32, 2), 32)) },
            Self::IQ4_NL => &const { Blocks { levels: LEVELS, ..small(18, None, field(plane(2, 16, 4), 0)) } },
            Self::IQ4_XS => &const { Blocks { levels: LEVELS, ..large(136, 0, 32, XS_SCALES, field(plane(8, 16, 4), 0)) } },
            _ => return None,
        })
    }
}

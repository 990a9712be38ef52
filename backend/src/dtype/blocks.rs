//! Where the bits of each quantised type lie. Every backend's decoder is driven by this one table.
//!
//! An element is `scale * code + shift`, which in f32 rounds at most once, so all decode alike.

use serde::Serialize;

use super::DType;
use super::grid::{self, Grid, Run};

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

/// What a block has for each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind")]
pub enum Codes {
    /// A plane of these is a multiple of 16 wide, or else one bit deep and 1 wide.
    Integers(Field),
    /// A byte each, as [`Codes::float`] reads it.
    #[allow(missing_docs)]
    Floats { low: Plane },
    /// These always have levels.
    Grid(Grid),
}

impl Codes {
    /// A float with 4 bits of exponent and 3 of fraction, which has a NaN and no infinity.
    #[inline(always)]
    pub fn float(code: u8) -> f32 {
        let digits = u32::from(code & 0x7f);
        let normal = f32::from_bits((digits << 20) + (120 << 23));
        let size = if digits < 8 { 2.0 * normal - 1.0 / 64.0 } else { normal };
        let size = if digits == 0x7f { f32::NAN } else { size };
        f32::from_bits(size.to_bits() | u32::from(code >> 7) << 31)
    }
}

/// How a block holds its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub enum ScaleType {
    F16,
    F32,
    /// A byte that stands for 2 to the power of itself less 128.
    Exponent,
}

impl ScaleType {
    /// The scale that the bytes start with.
    #[inline(always)]
    pub fn read(self, bytes: &[u8]) -> f32 {
        match self {
            Self::F16 => half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
            Self::Exponent if bytes[0] < 2 => f32::from_bits(1 << (21 + bytes[0])),
            Self::Exponent => f32::from_bits(u32::from(bytes[0] - 1) << 23),
        }
    }
}

/// The numbers by which each group of a block multiplies the block's scale and shift.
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
    /// For the scale of a grid's codes: twice the number and one, over a power of two.
    Odd { scales: Run, divisor: u8 },
}

/// The layout of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Blocks {
    /// Its elements.
    pub len: usize,
    /// Its size, which is even if its scale is a float.
    pub bytes: usize,
    /// One for each element.
    pub codes: Codes,
    /// What each code of 4 bits stands for, if not for itself.
    pub levels: Option<[i8; 16]>,
    /// The offset of the scale.
    pub scale: usize,
    /// What kind of number that is.
    pub scale_type: ScaleType,
    /// The offset of the shift, an f16.
    pub shift: Option<usize>,
    /// The elements of a group: 16, 32, or all.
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
            Factors::Odd { scales, .. } => (1 + 2 * scales.number(block, group) as i32, 0),
        };
        let level = |code: i32| self.levels.map_or(code, |all| all[code as usize].into()) as f32;
        let level = match self.codes {
            Codes::Integers(field) => level(field.number(block, index)),
            Codes::Floats { low } => Codes::float(block[low.offset + index]),
            Codes::Grid(grid) => level(grid.codes(block, index / 4)[index % 4].into()),
        };
        let unit = self.scale_type.read(&block[self.scale..]) * self.unit();
        let scaled = unit * scale as f32 * level;
        self.shift.map_or(scaled, |at| scaled - ScaleType::F16.read(&block[at..]) * minimum as f32)
    }

    /// What the integer factor of a group's scale counts.
    pub const fn unit(&self) -> f32 {
        if let Factors::Odd { divisor, .. } = self.factors { 1.0 / divisor as f32 } else { 1.0 }
    }
}

const LEVELS: Option<[i8; 16]> =
    Some([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);

/// Levels whose top bit is a sign.
const fn signed(sizes: [i8; 8]) -> Option<[i8; 16]> {
    let [a, b, c, d, e, f, g, h] = sizes;
    Some([a, b, c, d, e, f, g, h, -a, -b, -c, -d, -e, -f, -g, -h])
}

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
        codes: Codes::Integers(codes),
        levels: None,
        scale: 0,
        scale_type: ScaleType::F16,
        shift,
        group: 32,
        factors: Factors::None,
    }
}

const fn large(bytes: usize, scale: usize, group: usize, factors: Factors, codes: Field) -> Blocks {
    let shift = if let Factors::Scales { .. } = factors { None } else { Some(scale + 2) };
    Blocks { len: 256, scale, group, factors, ..small(bytes, shift, codes) }
}

const IQ2_SIZES: [i8; 8] = [8, 25, 43, 0, 0, 0, 0, 0];
const IQ3_XXS_SIZES: [i8; 8] = [4, 12, 20, 28, 36, 44, 52, 62];
const IQ3_S_SIZES: [i8; 8] = [1, 3, 5, 7, 9, 11, 13, 15];

const fn of_grid(
    bytes: usize,
    grid: Grid,
    sizes: [i8; 8],
    group: usize,
    scales: Run,
    divisor: u8,
) -> Blocks {
    let (codes, factors) = (Codes::Grid(grid), Factors::Odd { scales, divisor });
    let (levels, scale_type) = (signed(sizes), ScaleType::F16);
    Blocks { len: 256, bytes, codes, levels, scale: 0, scale_type, shift: None, group, factors }
}

/// Its levels are twice the floats that they stand for, and its scale is half.
const MXFP4: Blocks = Blocks {
    levels: signed([0, 1, 2, 3, 4, 6, 8, 12]),
    scale_type: ScaleType::Exponent,
    ..small(17, None, field(plane(1, 16, 4), 0))
};

const FP8: Blocks = Blocks {
    len: 128,
    bytes: 132,
    codes: Codes::Floats { low: plane(4, 128, 8) },
    levels: None,
    scale: 0,
    scale_type: ScaleType::F32,
    shift: None,
    group: 128,
    factors: Factors::None,
};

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
            Self::MXFP4 => &MXFP4,
            Self::FP8 => &FP8,
            Self::IQ2_XXS => &const { of_grid(66,  grid::IQ2_XXS, IQ2_SIZES,     32, Run::spaced(76, 4, 64),  8) },
            Self::IQ2_XS  => &const { of_grid(74,  grid::IQ2_XS,  IQ2_SIZES,     16, Run::dense(66, 4),       8) },
            Self::IQ2_S   => &const { of_grid(82,  grid::IQ2_S,   IQ2_SIZES,     16, Run::dense(74, 4),       8) },
            Self::IQ3_XXS => &const { of_grid(98,  grid::IQ3_XXS, IQ3_XXS_SIZES, 32, Run::spaced(556, 4, 32), 4) },
            Self::IQ3_S   => &const { of_grid(110, grid::IQ3_S,   IQ3_S_SIZES,   32, Run::dense(106, 4),      1) },
            _ => return None,
        })
    }
}

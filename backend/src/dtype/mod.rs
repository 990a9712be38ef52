//! Element types.

pub mod blocks;
pub mod grid;

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, Zeroable};
use half::{bf16, f16};

/// The type of a tensor's elements.
///
/// But for FP8, the quantised types are GGUF's, byte for byte. Their elements are packed in blocks along the last
/// axis, and serve as the weights of `nn::linear` and
/// `nn::embedding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types)]
pub enum DType {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an `f32`: its range with 8 bits of precision.
    BF16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 16-bit integer.
    I16,
    /// An unsigned 16-bit integer.
    U16,
    /// A signed 8-bit integer.
    I8,
    /// An unsigned 8-bit integer.
    U8,
    /// A byte that is 0 or 1.
    Bool,
    /// Quantised: 4-bit codes, with a scale for each 32.
    Q4_0,
    /// Quantised: 4-bit codes, with a scale and a minimum for each 32.
    Q4_1,
    /// Quantised: 5-bit codes, with a scale for each 32.
    Q5_0,
    /// Quantised: 5-bit codes, with a scale and a minimum for each 32.
    Q5_1,
    /// Quantised: 8-bit codes, with a scale for each 32.
    Q8_0,
    /// Quantised: 2-bit codes in blocks of 256.
    Q2_K,
    /// Quantised: 3-bit codes in blocks of 256.
    Q3_K,
    /// Quantised: 4-bit codes in blocks of 256.
    Q4_K,
    /// Quantised: 5-bit codes in blocks of 256.
    Q5_K,
    /// Quantised: 6-bit codes in blocks of 256.
    Q6_K,
    /// Quantised: 4-bit codes for uneven levels, with a scale for each 32.
    IQ4_NL,
    /// Quantised: 4-bit codes for uneven levels, in blocks of 256.
    IQ4_XS,
    /// Quantised: 4-bit floats, with a power of two for each 32.
    MXFP4,
    /// Quantised: an f32 scale, then 128 floats of 8 bits (E4M3).
    FP8,
    /// Quantised: points of a grid, at 2.06 bits an element, in blocks of 256.
    IQ2_XXS,
    /// The same at 2.31 bits.
    IQ2_XS,
    /// The same at 2.56 bits.
    IQ2_S,
    /// The same at 3.06 bits.
    IQ3_XXS,
    /// The same at 3.44 bits.
    IQ3_S,
}

impl DType {
    /// The quantised types.
    pub const QUANTIZED: &[Self] = &[
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q8_0,
        Self::Q2_K,
        Self::Q3_K,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::IQ4_NL,
        Self::IQ4_XS,
        Self::MXFP4,
        Self::FP8,
        Self::IQ2_XXS,
        Self::IQ2_XS,
        Self::IQ2_S,
        Self::IQ3_XXS,
        Self::IQ3_S,
    ];

    /// The bytes in one element, or in one block of a quantised type.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::I64 => 8,
            _ => self.blocks().expect("the other types are quantised").bytes,
        }
    }

    /// The elements that [`size`](Self::size) bytes hold: 1 unless the type is quantised.
    #[inline]
    pub const fn block_len(self) -> usize {
        if let Some(blocks) = self.blocks() { blocks.len } else { 1 }
    }

    /// The bytes of so many elements, which must fill whole blocks. It saturates.
    #[inline]
    pub const fn bytes(self, elements: usize) -> u64 {
        ((elements >> self.block_len().ilog2()) as u64).saturating_mul(self.size() as u64)
    }

    /// The elements that fit in so many bytes.
    pub const fn fitting(self, bytes: usize) -> usize {
        (bytes / self.size()).saturating_mul(self.block_len())
    }

    /// Whether the elements are packed in blocks.
    #[inline]
    pub const fn is_quantized(self) -> bool {
        self.blocks().is_some()
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type, which `bool` is not.
    pub const fn is_integer(self) -> bool {
        self.integer_range().is_some()
    }

    /// The least and the greatest value of an integer type.
    pub const fn integer_range(self) -> Option<[i64; 2]> {
        Some(match self {
            Self::I64 => [i64::MIN, i64::MAX],
            Self::I32 | Self::I16 | Self::I8 => {
                let half = 1 << (8 * self.size() - 1);
                [-half, half - 1]
            }
            Self::U32 | Self::U16 | Self::U8 => [0, (1 << (8 * self.size())) - 1],
            _ => return None,
        })
    }

    /// The lower-case name, such as `bf16`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U32 => "u32",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::Bool => "bool",
            Self::Q4_0 => "q4_0",
            Self::Q4_1 => "q4_1",
            Self::Q5_0 => "q5_0",
            Self::Q5_1 => "q5_1",
            Self::Q8_0 => "q8_0",
            Self::Q2_K => "q2_k",
            Self::Q3_K => "q3_k",
            Self::Q4_K => "q4_k",
            Self::Q5_K => "q5_k",
            Self::Q6_K => "q6_k",
            Self::IQ4_NL => "iq4_nl",
            Self::IQ4_XS => "iq4_xs",
            Self::MXFP4 => "mxfp4",
            Self::FP8 => "fp8",
            Self::IQ2_XXS => "iq2_xxs",
            Self::IQ2_XS => "iq2_xs",
            Self::IQ2_S => "iq2_s",
            Self::IQ3_XXS => "iq3_xxs",
            Self::IQ3_S => "iq3_s",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: NoUninit + CheckedBitPattern + Zeroable + Send + Sync + sealed::Sealed {
    /// The matching tensor type.
    const DTYPE: DType;
}

#[allow(missing_docs)]
pub mod sealed {
    pub trait Sealed: Sized {
        /// A type of the same size, of which any bits are a value.
        type Stored: bytemuck::Pod;

        fn from_stored(elements: Vec<Self::Stored>) -> Vec<Self>;
    }
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {
            type Stored = Self;

            fn from_stored(elements: Vec<Self>) -> Vec<Self> {
                elements
            }
        }

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f32 => F32, f16 => F16, bf16 => BF16, i32 => I32, i64 => I64, u32 => U32, i16 => I16, u16 => U16, i8 => I8, u8 => U8);

impl sealed::Sealed for bool {
    type Stored = u8;

    fn from_stored(elements: Vec<u8>) -> Vec<Self> {
        elements.into_iter().map(|byte| byte != 0).collect()
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

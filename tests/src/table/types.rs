//! The dtypes that a row runs in.

use std::fmt;

use heapwise_core::DType;

/// The dtype of an op's main operands, and that of its weights, its ids or its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types {
    pub main: DType,
    pub other: DType,
}

pub const F32: Types = same(DType::F32);
pub const F16: Types = same(DType::F16);
pub const BF16: Types = same(DType::BF16);
pub const I32: Types = same(DType::I32);
pub const I64: Types = same(DType::I64);
pub const U32: Types = same(DType::U32);
pub const I16: Types = same(DType::I16);
pub const U16: Types = same(DType::U16);
pub const I8: Types = same(DType::I8);
pub const U8: Types = same(DType::U8);
pub const BOOL: Types = same(DType::Bool);
/// How models mostly run: bf16 weights under other activations.
pub const F32_BF16: Types = F32.with(BF16);
pub const F16_BF16: Types = F16.with(BF16);

pub const Q4_0: Types = same(DType::Q4_0);
pub const Q4_1: Types = same(DType::Q4_1);
pub const Q5_0: Types = same(DType::Q5_0);
pub const Q5_1: Types = same(DType::Q5_1);
pub const Q8_0: Types = same(DType::Q8_0);
pub const Q2_K: Types = same(DType::Q2_K);
pub const Q3_K: Types = same(DType::Q3_K);
pub const Q4_K: Types = same(DType::Q4_K);
pub const Q5_K: Types = same(DType::Q5_K);
pub const Q6_K: Types = same(DType::Q6_K);
pub const IQ4_NL: Types = same(DType::IQ4_NL);
pub const IQ4_XS: Types = same(DType::IQ4_XS);
pub const MXFP4: Types = same(DType::MXFP4);
pub const FP8: Types = same(DType::FP8);
pub const IQ2_XXS: Types = same(DType::IQ2_XXS);
pub const IQ2_XS: Types = same(DType::IQ2_XS);
pub const IQ2_S: Types = same(DType::IQ2_S);
pub const IQ3_XXS: Types = same(DType::IQ3_XXS);
pub const IQ3_S: Types = same(DType::IQ3_S);

pub const QUANTIZED: &[Types] = &[
    Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4, FP8,
    IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S,
];
pub const FLOATS: &[Types] = &[F32, F16, BF16];
/// Each float with weights of its own dtype, and the mixtures that models run in.
pub const WITH_WEIGHTS: &[Types] = &[F32, F16, BF16, F32_BF16, F16_BF16, BF16.with(F32)];
pub const WIDE_INTEGERS: &[Types] = &[I32, I64, U32];
pub const INTEGERS: &[Types] = &[I32, I64, U32, I16, U16, I8, U8];
pub const BITS: &[Types] = &[I32, I64, U32, I16, U16, I8, U8, BOOL];
pub const NUMBERS: &[Types] = &[F32, F16, BF16, I32, I64, U32, I16, U16, I8, U8];
pub const EVERY: &[Types] = &[F32, F16, BF16, I32, I64, U32, I16, U16, I8, U8, BOOL];

const fn same(dtype: DType) -> Types {
    Types { main: dtype, other: dtype }
}

impl Types {
    pub const fn with(self, other: Self) -> Self {
        Self { main: self.main, other: other.main }
    }
}

/// Each main type with each other type.
pub fn pairs(mains: &[Types], others: &[Types]) -> Vec<Types> {
    mains.iter().flat_map(|main| others.iter().map(|&other| main.with(other))).collect()
}

impl fmt::Display for Types {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { main, other } = self;
        if main == other { write!(f, "{main}") } else { write!(f, "{main}_{other}") }
    }
}

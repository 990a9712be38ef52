//! ONNX's element types.

use std::fmt;

use heapwise_core::DType;

/// The type of a tensor's elements, as a model states it. `Display` gives ONNX's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataType(pub(crate) i32);

/// By number.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
    "float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0",
    "uint2", "int2", "float6e2m3", "float6e3m2",
];

impl DataType {
    pub(crate) const FLOAT: Self = Self(1);
    pub(crate) const UINT8: Self = Self(2);
    pub(crate) const INT64: Self = Self(7);
    pub(crate) const BOOL: Self = Self(9);
    pub(crate) const DOUBLE: Self = Self(11);
    pub(crate) const UINT4: Self = Self(21);
    pub(crate) const INT4: Self = Self(22);

    pub(crate) fn of_attribute(number: i64) -> Self {
        Self(number.try_into().unwrap_or(0))
    }

    /// The dtype of a tensor of this type, if heapwise has one. That of `double` is f32, which a
    /// session uses only if [asked](crate::SessionOptions::f64_as_f32).
    pub fn dtype(self) -> Option<DType> {
        Some(match self.0 {
            1 | 11 => DType::F32,
            2 => DType::U8,
            3 => DType::I8,
            4 => DType::U16,
            5 => DType::I16,
            6 => DType::I32,
            7 => DType::I64,
            9 => DType::Bool,
            10 => DType::F16,
            12 => DType::U32,
            16 => DType::BF16,
            _ => return None,
        })
    }

    /// Whether a byte holds two elements, the first in its low half.
    pub(crate) fn has_4_bits(self) -> bool {
        self == Self::UINT4 || self == Self::INT4
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match usize::try_from(self.0).ok().and_then(|number| NAMES.get(number)) {
            Some(name) => f.write_str(name),
            None => write!(f, "type {}", self.0),
        }
    }
}

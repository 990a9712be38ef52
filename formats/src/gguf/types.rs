//! The numbers by which a GGUF file names the types of its tensors.

use std::path::Path;

use heapwise_core::DType;

use crate::Error;

/// That of the tensor of this name.
pub(super) fn dtype_of(path: &Path, name: &str, number: u32) -> crate::Result<DType> {
    dtype(number).map_err(|dtype| Error::UnsupportedDType {
        path: path.into(),
        name: name.into(),
        dtype,
    })
}

/// The dtype, or else what to call a type that heapwise lacks.
pub(super) fn dtype(number: u32) -> Result<DType, String> {
    let lacked = match number {
        0 => return Ok(DType::F32),
        1 => return Ok(DType::F16),
        2 => return Ok(DType::Q4_0),
        3 => return Ok(DType::Q4_1),
        6 => return Ok(DType::Q5_0),
        7 => return Ok(DType::Q5_1),
        8 => return Ok(DType::Q8_0),
        10 => return Ok(DType::Q2_K),
        11 => return Ok(DType::Q3_K),
        12 => return Ok(DType::Q4_K),
        13 => return Ok(DType::Q5_K),
        14 => return Ok(DType::Q6_K),
        16 => return Ok(DType::IQ2_XXS),
        17 => return Ok(DType::IQ2_XS),
        18 => return Ok(DType::IQ3_XXS),
        20 => return Ok(DType::IQ4_NL),
        21 => return Ok(DType::IQ3_S),
        22 => return Ok(DType::IQ2_S),
        23 => return Ok(DType::IQ4_XS),
        24 => return Ok(DType::I8),
        25 => return Ok(DType::I16),
        26 => return Ok(DType::I32),
        27 => return Ok(DType::I64),
        30 => return Ok(DType::BF16),
        39 => return Ok(DType::MXFP4),
        9 => "Q8_1",
        15 => "Q8_K",
        19 => "IQ1_S",
        28 => "F64",
        29 => "IQ1_M",
        34 => "TQ1_0",
        35 => "TQ2_0",
        40 => "NVFP4",
        _ => return Err(format!("type {number}")),
    };
    Err(lacked.into())
}

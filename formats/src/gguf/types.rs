//! The numbers by which a GGUF file names the types of its tensors.

use heapwise_core::DType;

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
        20 => return Ok(DType::IQ4_NL),
        23 => return Ok(DType::IQ4_XS),
        24 => return Ok(DType::I8),
        26 => return Ok(DType::I32),
        27 => return Ok(DType::I64),
        30 => return Ok(DType::BF16),
        9 => "Q8_1",
        15 => "Q8_K",
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        21 => "IQ3_S",
        22 => "IQ2_S",
        25 => "I16",
        28 => "F64",
        29 => "IQ1_M",
        34 => "TQ1_0",
        35 => "TQ2_0",
        39 => "MXFP4",
        _ => return Err(format!("type {number}")),
    };
    Err(lacked.into())
}

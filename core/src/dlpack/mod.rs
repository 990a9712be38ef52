//! [DLPack](https://dmlc.github.io/dlpack), by which libraries share tensors with no copy. It works
//! on the CPU and on CUDA.

mod abi;
mod export;
mod import;

pub use abi::ManagedTensor;

use heapwise_backend::AddressSpace;

use crate::runtime::OpContext;
use crate::{DType, Device, Result};

/// Each dtype, and its `DLDataTypeCode`.
const CODES: [(DType, u8); 11] = [
    (DType::I8, 0),
    (DType::I16, 0),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::U16, 1),
    (DType::U32, 1),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::BF16, 4),
    (DType::Bool, 6),
];

impl Device {
    /// Its `DLDeviceType` and index, unless its tensors have no addresses.
    pub fn dlpack_device(&self) -> Option<(i32, i32)> {
        address_space(&OpContext::on("dlpack", self)).ok().map(|space| space.device)
    }

    /// The CUDA stream that a producer must order its work before.
    pub fn dlpack_stream(&self) -> Option<isize> {
        address_space(&OpContext::on("dlpack", self)).ok()?.stream
    }
}

fn address_space(context: &OpContext<'_>) -> Result<AddressSpace> {
    let space = context.device.0.backend.share(|sharing| Ok(sharing.address_space()));
    space.map_err(|error| context.refused(error))?.ok_or_else(|| {
        context.invalid("only the CPU and CUDA share memory by DLPack; copy with `to_device`")
    })
}

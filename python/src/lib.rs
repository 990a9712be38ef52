//! `heapwise._native`: the Rust API, one call for one call. The package in `heapwise/` adds the
//! array API standard's names and rules. Every call that may wait gives up the GIL.

mod device;
mod dlpack;
mod error;
mod files;
mod model;
mod nn;
mod ops;
mod program;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        device::{Device, devices},
        dlpack::{from_dlpack, to_dlpack},
        error::{DeviceLostError, DeviceUnavailableError},
        files::{load, save},
        model::Model,
        nn::{attention, convolve, embedding, linear, normalize, pool, resize, rope, softmax},
        ops::{choose, elementwise, gather, join, reduce, scatter},
        program::Program,
        tensor::Tensor,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

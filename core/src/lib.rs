//! Tensors, devices and the planner of heapwise. Applications use the `heapwise` crate, which
//! re-exports this one and finds the devices.
//!
//! An op (`ops`, `nn`) checks its arguments and adds kernels to a `graph`. The `passes` turn a
//! graph into a plan, and the `runtime` gives that plan its `memory` and hands it to a `backend`.

mod device;
#[cfg(not(target_family = "wasm"))]
pub mod dlpack;
mod error;
mod graph;
pub mod kernel;
mod memory;
pub mod nn;
mod ops;
mod passes;
mod recovery;
mod runtime;
mod tensor;
mod tiling;

pub use device::{Counters, Device, KernelTime};
pub use error::{CallSite, Error, Result};
pub use half::{bf16, f16};
pub use heapwise_backend::{
    Bytes, DType, DeviceInfo, DeviceKind, DeviceOptions, Element, Heap, Interrupt, KernelSet,
    Residency, Tiles, UploadPath, UploadPolicy,
};
pub use memory::{Memory, MemoryUse};
pub use ops::{Axes, Number, Operand, Slice, Slices};
pub use runtime::{Program, Readback, Tracer, compile};
pub use tensor::Tensor;

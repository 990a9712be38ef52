//! Tensors, devices and programs of heapwise. Applications use the `heapwise` crate, which
//! re-exports this one and finds the devices.
//!
//! A call in `ops` or `nn` names an op of `heapwise-graph`. The `runtime` adds that to a trace, or
//! has `heapwise-compiler` plan it, gives the plan its `memory`, and hands it to a backend.

mod autotune;
mod device;
#[cfg(not(target_family = "wasm"))]
pub mod dlpack;
mod error;
pub mod kernel;
mod memory;
pub mod nn;
mod ops;
pub mod random;
mod recovery;
mod runtime;
mod tensor;
mod tree;

pub use device::{Counters, Device, KernelTime};
pub use error::{CallSite, Error, Result};
pub use half::{bf16, f16};
pub use heapwise_backend::{
    Bytes, DType, DeviceInfo, DeviceKind, DeviceOptions, Element, Heap, Interrupt, KernelSet,
    Residency, Tiles, UploadPath, UploadPolicy,
};
pub use memory::{Memory, MemoryUse};
pub use ops::{Axes, Number, Operand, Slice, Slices, Unique};
#[doc(hidden)]
pub use ops::{Literal, Side};
pub use runtime::{
    Dynamic, Length, Program, Pullback, Readback, Tracer, checkpoint, compile, compile_dynamic,
    cond, custom_vjp, grad, scan, stop_gradient, value_and_grad, vjp,
};
pub use tensor::Tensor;
pub use tree::Tree;

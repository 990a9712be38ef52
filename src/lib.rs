//! A tensor engine for CUDA, Vulkan, WebGPU and the CPU.
//!
//! The CPU backend is always built. The Cargo features `cuda`, `vulkan` and `wgpu` add the others,
//! whose drivers are loaded at run time. The feature `onnx` adds the module that runs ONNX models.
//!
//! The [`guide`] shows each family of ops. An op runs at once:
//!
//! ```
//! use heapwise::prelude::*;
//!
//! let device = Device::auto()?;
//! let x = Tensor::from_slice(&device, &[1f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let y = x.matmul(&x)?.add(0.5)?;
//! assert_eq!(y.to_vec::<f32>()?, [7.5, 10.5, 15.5, 22.5]);
//! # Ok::<(), heapwise::Error>(())
//! ```
//!
//! [`compile`] plans a whole function, which then replays with no allocation. Its state stays on
//! the device:
//!
//! ```
//! use heapwise::prelude::*;
//!
//! let device = Device::auto()?;
//! let mut state = [Tensor::from_slice(&device, &[7i64, 40], &[2, 1])?];
//! let mut step = heapwise::compile(&[], &state, |_, state| {
//!     state[0] = nn::next_positions(&state[0], 1)?;
//!     Ok(vec![])
//! })?;
//! for _ in 0..3 {
//!     step.run(&[], &mut state)?;
//! }
//! assert_eq!(state[0].to_vec::<i64>()?, [10, 43]);
//! # Ok::<(), heapwise::Error>(())
//! ```

#[cfg(any(doc, doctest))]
#[doc = include_str!("../docs/tensors.md")]
pub mod guide {
    #[doc = include_str!("../docs/gradients.md")]
    pub mod gradients {}
}

mod backends;
#[cfg(any(feature = "cuda", feature = "vulkan", feature = "wgpu"))]
pub mod interop;
mod open;

pub use heapwise_core::*;
pub use heapwise_formats as formats;
#[cfg(feature = "onnx")]
pub use heapwise_onnx as onnx;
pub use open::{BackendDevices, OpenDevice, devices, open_backend};

/// What most programs need.
pub mod prelude {
    pub use crate::{DType, Device, DeviceOptions, OpenDevice, Slice, Tensor, nn};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/custom-kernels.md")]
struct ReadmeExamples;

#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!("../docs/onnx.md")]
struct OnnxExamples;

//! The WGSL kernels that the wgpu and Vulkan backends share, and their choice by shape and device.
//!
//! A backend describes its device as [`Capabilities`], and [`lower`] turns a plan into a
//! [`Schedule`] of dispatches. This crate calls no graphics API.
//!
//! The kernels are the templates in `wgsl/`, and their launchers are in `src/kernels/`. Every
//! kernel takes any dtypes, strides and offsets, through the accessors of `wgsl/lib/operand.wgsl`,
//! which use vector loads where a view is aligned. Lengths and strides are run-time parameters.

mod capabilities;
pub mod custom;
pub mod host;
mod kernels;
mod launch;
mod lower;
mod reduction_group;
mod render;
mod schedule;
pub mod spirv;
mod worst;

use heapwise_backend::Step;

pub use capabilities::{Arithmetic, Capabilities, MatrixShape, SpirvCapability, SubgroupSizes};
pub use lower::lower;
pub use schedule::{Binding, Code, Dispatch, Grid, Module, ModuleKey, ParamsPath, Patch, Schedule};

/// Whether there is a kernel for this step on such a device.
pub fn supports(capabilities: &Capabilities, kernel: &Step) -> bool {
    kernels::Launcher::new(capabilities, 0).launches(kernel).is_some()
}

/// The tilings that [`lower`] can give a step on such a device, starting with its own choice.
pub fn tilings(capabilities: &Capabilities, kernel: &Step) -> Vec<u32> {
    let mut launcher = kernels::Launcher::new(capabilities, 0);
    launcher.launches(kernel);
    if launcher.scratch_bytes.is_empty() { launcher.offered } else { Vec::new() }
}

//! The WGSL kernels that the wgpu and Vulkan backends share, and their choice by shape and device.
//!
//! A backend describes its device as [`Capabilities`], and [`lower`] turns a plan into a
//! [`Schedule`] of dispatches. This crate calls no graphics API.

mod capabilities;
mod schedule;

use heapwise_core::backend::{Kernel, Plan};

pub use capabilities::{Capabilities, MatrixShape, SubgroupSizes};
pub use schedule::{Binding, Dispatch, Module, ModuleKey, ParamsPath, Schedule};

/// Whether there is a kernel for this step on such a device.
pub fn supports(_capabilities: &Capabilities, kernel: &Kernel) -> bool {
    kernel.is_primitive()
}

/// Chooses the dispatches of a plan, whose steps must all be [supported](supports).
pub fn lower(_capabilities: &Capabilities, _plan: &Plan) -> Schedule {
    Schedule::default()
}

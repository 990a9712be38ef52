//! `heapwise._native`: the Rust API, one call for one call. The package in `heapwise/` adds the
//! array API standard's names and rules. Every call that may wait gives up the GIL.

mod body;
mod cell;
mod control;
mod device;
mod dlpack;
mod error;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod exit;
mod files;
mod gil;
mod gradient;
mod length;
mod model;
mod nn;
mod objects;
mod onnx;
mod ops;
mod program;
mod random;
mod readback;
mod sampling;
mod session;
mod tensor;
mod trace;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        control::{cond, scan},
        device::{Device, cuda_index, devices, search_packages},
        dlpack::{from_dlpack, to_dlpack},
        error::{DeviceLostError, DeviceUnavailableError, QueueFullError},
        files::{load, metadata, save},
        gil::{after_fork, before_fork},
        gradient::{Pullback, checkpoint, custom_vjp, stop_gradient, value_and_grad, vjp},
        length::{combine_lengths, compare_lengths, is_placeholder, length_example},
        model::Model,
        nn::{
            adaptive_pool, attention, attention_backward, attention_with_lse, cached_gated,
            cached_linear, causal_conv1d, convolve, convolve_transposed, cross_entropy, dropout,
            embedding, gated, gated_delta_rule, grid_sample, grouped_linear, linear, normalize,
            pool, resize, rope, route, route_through_cache, softmax, write_cache,
        },
        objects::{Pattern, Reader},
        onnx::OnnxSession,
        ops::{choose, einsum, elementwise, gather, join, reduce, scatter, unique, unpromoted},
        program::Program,
        random::{draw_by_key, draw_by_seed, key, next_key, split_key},
        readback::Readback,
        sampling::sample,
        session::{Request, Session},
        tensor::Tensor,
        trace::Trace,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

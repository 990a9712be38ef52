//! Users' own CUDA C++ and PTX: compiled, checked against their arguments, and launched.

mod image;
mod interface;

use std::ffi::{CString, c_void};
use std::sync::Arc;

use heapwise_backend::{
    BackendError, BackendResult, Buffer, Custom, Loaded, Signature, Source, Workgroups,
};
use smallvec::SmallVec;

pub use self::image::Image;
use crate::compiler::Compiler;
use crate::driver::{KernelLaunch, Module, Stream};
use crate::schedule::Address;

/// The most threads along each axis of a block, on every GPU.
const BLOCK_SIDES: [u32; 3] = [1024, 1024, 64];

/// A custom kernel on one device.
struct Function {
    module: Module,
    /// Where each parameter after the tensors starts in the push constants.
    offsets: Vec<usize>,
}

pub fn load(
    compiler: &Compiler,
    stream: &Arc<Stream>,
    signature: &Signature,
    source: &Source,
) -> BackendResult<Option<Loaded>> {
    let Some(image) = Image::new(&compiler.nvrtc, &compiler.disk, signature, source)? else {
        return Ok(None);
    };
    // The name is a token of the PTX, so it holds no NUL.
    let entry = CString::new(image.entry).unwrap_or_default();
    // SAFETY: the image is a whole output of NVRTC, or text that ends in a NUL.
    let loaded = unsafe { Module::load(stream, &image.bytes, &entry, 0) };
    let module = loaded.map_err(|error| match error {
        BackendError::Failed(reason) => BackendError::Rejected(reason),
        other => other,
    })?;
    signature
        .check_workgroup(BLOCK_SIDES, module.max_threads()?)
        .map_err(BackendError::Rejected)?;
    Ok(Some(Loaded::new(Function { module, offsets: image.offsets })))
}

/// Gives a step's launch to `take`, unless its grid is empty. An indirect one first waits for the
/// stream, so no graph can hold it.
///
/// # Safety
/// The context must be current, and the step's views must lie inside `buffers`.
pub unsafe fn with_launch(
    step: &Custom,
    stream: &Stream,
    buffers: &[Buffer],
    take: impl FnOnce(KernelLaunch<'_>) -> BackendResult<()>,
) -> BackendResult<()> {
    let Function { module, offsets } = step.loaded.native()?;
    let blocks = match &step.grid {
        Workgroups::Direct(extent) => extent.counts(),
        Workgroups::Indirect(counts) => {
            // SAFETY: the view is three words inside its buffer.
            unsafe { stream.read(Address::of(counts).resolve(buffers)?) }?
        }
    };
    if blocks.contains(&0) {
        return Ok(());
    }
    let addresses = step.tensors.iter().map(|view| Address::of(view).resolve(buffers));
    let mut addresses = addresses.collect::<BackendResult<SmallVec<[u64; 8]>>>()?;
    // With room for the padding at the end of a struct.
    let mut constants = [0u8; 2 * Signature::MAX_CONSTANT_BYTES];
    constants[..step.constants.len()].copy_from_slice(&step.constants);
    let start = constants.as_mut_ptr();
    let pointers = addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast::<c_void>());
    let mut arguments: SmallVec<[_; 16]> =
        pointers.chain(offsets.iter().map(|&offset| start.wrapping_add(offset).cast())).collect();
    let threads = step.signature.workgroup;
    // It does not overlap, as it would not wait for the kernels before it.
    take(KernelLaunch { module, blocks, threads, arguments: &mut arguments, overlap: false })
}

//! Loaded kernels, and their launch.

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys;
use heapwise_backend::{BackendError, BackendResult};

use super::Stream;
use crate::libraries::cu;

/// The sizes of a launch, along x and y.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub blocks: [usize; 2],
    pub threads: [usize; 2],
}

/// One kernel on the device.
pub struct Module {
    /// The stream that runs it, which must drain before it is unloaded.
    stream: Arc<Stream>,
    raw: sys::CUmodule,
    pub(super) function: sys::CUfunction,
    pub(super) shared_bytes: u32,
}

// SAFETY: a loaded module does not change, and any thread may launch its function.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    /// Loads the kernel `entry`, whose launches get `shared_bytes` of dynamic shared memory.
    ///
    /// # Safety
    /// `image` must be a whole output of NVRTC, or PTX that ends in a NUL, as the driver is not
    /// told its length.
    pub unsafe fn load(
        stream: &Arc<Stream>,
        image: &[u8],
        entry: &CStr,
        shared_bytes: usize,
    ) -> BackendResult<Self> {
        let _entered = stream.context.enter()?;
        let (mut raw, mut log) = (ptr::null_mut(), [0u8; 4096]);
        let mut options = [
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        // SAFETY: the caller vouches for the image, and the log is as long as the options say.
        let loaded = unsafe {
            cu::cuModuleLoadDataEx(
                &mut raw,
                image.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        loaded.map_err(|error| match (error, CStr::from_bytes_until_nul(&log)) {
            (BackendError::Failed(call), Ok(log)) if !log.is_empty() => {
                BackendError::Failed(format!("{call}: {}", log.to_string_lossy()))
            }
            (other, _) => other,
        })?;
        let shared_bytes = shared_bytes as u32;
        let mut module =
            Self { stream: stream.clone(), raw, function: ptr::null_mut(), shared_bytes };
        // SAFETY: the module is loaded, and the name ends in a NUL.
        unsafe { cu::cuModuleGetFunction(&mut module.function, raw, entry.as_ptr()) }?;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function belongs to the loaded module.
        unsafe { cu::cuFuncSetAttribute(module.function, limit, shared_bytes as i32) }?;
        Ok(module)
    }

    /// The most threads in a block, given the kernel's registers and launch bounds.
    pub fn max_threads(&self) -> BackendResult<u32> {
        let _entered = self.stream.context.enter()?;
        let (mut threads, limit) =
            (0, sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
        // SAFETY: the function belongs to the loaded module, and the call writes one integer.
        unsafe { cu::cuFuncGetAttribute(&mut threads, limit, self.function) }?;
        Ok(threads as u32)
    }
}

/// A kernel with its sizes and arguments, for a stream or a graph.
pub struct KernelLaunch<'a> {
    pub module: &'a Module,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    /// A pointer to each of the kernel's arguments.
    pub arguments: &'a mut [*mut c_void],
    /// Whether it may start before the kernel ahead of it has ended.
    pub overlap: bool,
}

impl KernelLaunch<'_> {
    /// # Safety
    /// The context must be current. The arguments must be the kernel's, and the memory that they
    /// name must live until it has finished.
    pub unsafe fn queue(self, stream: &Stream) -> BackendResult<()> {
        let Self { module, blocks, threads, arguments, overlap } = self;
        // SAFETY: the attribute is plain data, and its zero id means "ignore".
        let mut attribute: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
        attribute.id =
            sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: blocks[0],
            gridDimY: blocks[1],
            gridDimZ: blocks[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: module.shared_bytes,
            hStream: stream.raw(),
            attrs: &mut attribute,
            numAttrs: overlap.into(),
        };
        // SAFETY: the driver copies the configuration and the arguments before it returns, and
        // writes to neither. The caller vouches for the rest.
        unsafe {
            cu::cuLaunchKernelEx(&config, module.function, arguments.as_mut_ptr(), ptr::null_mut())
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let _ = self.stream.wait();
        // SAFETY: `self` owns the module, and none of its launches is in flight.
        self.stream.context.destroy(|| unsafe { cu::cuModuleUnload(self.raw) });
    }
}

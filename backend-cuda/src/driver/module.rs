//! Loaded kernels, and their launch.

use std::ffi::CStr;
use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::result::module;
use cudarc::driver::sys;
use heapwise_core::backend::BackendResult;

use super::{Check, Stream};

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
    function: sys::CUfunction,
    shared_bytes: usize,
}

// SAFETY: a loaded module does not change, and any thread may launch its function.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    /// Loads the kernel `entry`, whose launches get `shared_bytes` of dynamic shared memory.
    ///
    /// # Safety
    /// `image` must be a whole output of NVRTC, as the driver is not told its length.
    pub unsafe fn load(
        stream: &Arc<Stream>,
        image: &[u8],
        entry: &CStr,
        shared_bytes: usize,
    ) -> BackendResult<Self> {
        let _entered = stream.context.enter()?;
        // SAFETY: the caller vouches for the image.
        let raw = unsafe { module::load_data(image.as_ptr().cast()) }.check("cuModuleLoadData")?;
        let mut module =
            Self { stream: stream.clone(), raw, function: ptr::null_mut(), shared_bytes };
        // SAFETY: the module is loaded, and the name ends in a NUL.
        unsafe { sys::cuModuleGetFunction(&mut module.function, raw, entry.as_ptr()) }
            .check("cuModuleGetFunction")?;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function belongs to the loaded module.
        unsafe { sys::cuFuncSetAttribute(module.function, limit, shared_bytes as i32) }
            .check("cuFuncSetAttribute")?;
        Ok(module)
    }

    /// Queues the kernel. With `overlap`, it may start before the kernel ahead of it has ended.
    ///
    /// # Safety
    /// The context must be current. `params` must be the kernel's one argument, and the memory that
    /// it names must live until the kernel has finished.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        geometry: Geometry,
        params: &[u32],
        overlap: bool,
    ) -> BackendResult<()> {
        // SAFETY: the attribute is plain data, and its zero id means "ignore".
        let mut attribute: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
        attribute.id =
            sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: geometry.blocks[0] as u32,
            gridDimY: geometry.blocks[1] as u32,
            gridDimZ: 1,
            blockDimX: geometry.threads[0] as u32,
            blockDimY: geometry.threads[1] as u32,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes as u32,
            hStream: stream.raw(),
            attrs: &mut attribute,
            numAttrs: overlap.into(),
        };
        let mut argument = params.as_ptr().cast_mut().cast();
        // SAFETY: the driver copies the configuration and the argument before it returns, and
        // writes to neither. The caller vouches for the rest.
        unsafe { sys::cuLaunchKernelEx(&config, self.function, &mut argument, ptr::null_mut()) }
            .check("cuLaunchKernelEx")
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let _ = self.stream.wait();
        // SAFETY: `self` owns the module, and none of its launches is in flight.
        self.stream.context.destroy(|| unsafe { module::unload(self.raw) });
    }
}

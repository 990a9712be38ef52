//! The driver's calls.
//!
//! Another library may be capturing a graph on any thread. `cuCtxSynchronize` and
//! `cuCtxRecordEvent` would void its capture, and its own wait for the context could crash one of
//! ours. So neither they nor stream capture belong here.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cudarc::driver::sys::*;
use heapwise_backend::BackendError;

use super::Version;
use super::table::{calls, symbol};

calls! {
    required {
        fn cuInit(flags: u32);
        fn cuDeviceGetCount(count: *mut i32);
        fn cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        fn cuDeviceGetName(name: *mut c_char, length: i32, device: CUdevice);
        fn cuDeviceGetAttribute(value: *mut i32, name: CUdevice_attribute, device: CUdevice);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        fn cuCtxGetDevice(device: *mut CUdevice);
        fn cuCtxGetId(context: CUcontext, id: *mut u64);
        fn cuCtxPushCurrent_v2(context: CUcontext);
        fn cuCtxPopCurrent_v2(context: *mut CUcontext);
        fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

        fn cuStreamCreate(stream: *mut CUstream, flags: u32);
        fn cuStreamDestroy_v2(stream: CUstream);
        fn cuStreamIsCapturing(stream: CUstream, status: *mut u32);
        fn cuStreamSynchronize(stream: CUstream);
        fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
        fn cuEventCreate(event: *mut CUevent, flags: u32);
        fn cuEventDestroy_v2(event: CUevent);
        fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
        fn cuEventRecord(event: CUevent, stream: CUstream);
        fn cuEventSynchronize(event: CUevent);

        fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
        fn cuMemFree_v2(address: u64);
        fn cuMemAllocFromPoolAsync(
            address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream
        );
        fn cuMemFreeAsync(address: u64, stream: CUstream);
        fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
        fn cuMemPoolDestroy(pool: CUmemoryPool);
        fn cuMemPoolSetAttribute(pool: CUmemoryPool, name: CUmemPool_attribute, value: *mut c_void);
        fn cuMemPoolTrimTo(pool: CUmemoryPool, bytes: usize);
        fn cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32);
        fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, flags: u32);
        fn cuMemFreeHost(start: *mut c_void);
        fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream);
        fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
        fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);

        fn cuModuleLoadDataEx(
            module: *mut CUmodule, image: *const c_void, count: u32, options: *mut CUjit_option,
            values: *mut *mut c_void
        );
        fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        fn cuModuleUnload(module: CUmodule);
        fn cuFuncGetAttribute(value: *mut i32, name: CUfunction_attribute, function: CUfunction);
        fn cuFuncSetAttribute(function: CUfunction, name: CUfunction_attribute, value: i32);
        fn cuTensorMapEncodeTiled(
            map: *mut CUtensorMap, dtype: CUtensorMapDataType, rank: u32, address: u64,
            shape: *const u64, strides: *const u64, box_shape: *const u32, steps: *const u32,
            interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle,
            promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
        );
        fn cuLaunchKernelEx(
            config: *const CUlaunchConfig, function: CUfunction, arguments: *mut *mut c_void,
            extra: *mut *mut c_void
        );

        fn cuGraphCreate(graph: *mut CUgraph, flags: u32);
        fn cuGraphDestroy(graph: CUgraph);
        fn cuGraphAddKernelNode_v2(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            params: *const CUDA_KERNEL_NODE_PARAMS
        );
        fn cuGraphAddEventRecordNode(
            node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
            event: CUevent
        );
        fn cuGraphInstantiateWithFlags(instance: *mut CUgraphExec, graph: CUgraph, flags: u64);
        fn cuGraphLaunch(instance: CUgraphExec, stream: CUstream);
        fn cuGraphExecDestroy(instance: CUgraphExec);
    }
    optional {
        fn cuGraphAddDependencies_v2(
            graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
            edges: *const CUgraphEdgeData, count: usize
        );
    }
}

/// Whether graphs have programmatic edges, as they do from CUDA 12.3.
pub fn has_programmatic_edges() -> bool {
    LOADED.get().is_some_and(|table| table.cuGraphAddDependencies_v2.is_some())
}

pub(super) fn version(library: &libloading::Library) -> Result<Version, String> {
    type GetVersion = unsafe extern "C" fn(*mut i32) -> u32;
    let mut number = 0;
    // SAFETY: that is the call's type. It works before `cuInit`, and writes one integer.
    unsafe { symbol::<GetVersion>(library, "cuDriverGetVersion")?(&mut number) };
    Ok(Version::from_number(number))
}

/// A status is kept as a number, since a newer driver has some that no enum of ours would.
fn failure(call: &str, status: u32) -> BackendError {
    use CUresult::*;
    // After these, the context fails every call until the process ends.
    const STICKY: [CUresult; 13] = [
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_CONTEXT_IS_DESTROYED,
        CUDA_ERROR_DEINITIALIZED,
        CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_INVALID_ADDRESS_SPACE,
        CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_NVLINK_UNCORRECTABLE,
    ];
    if status == CUDA_ERROR_OUT_OF_MEMORY as u32 {
        return BackendError::OutOfMemory;
    }
    let reason = format!("{call} returned {}", name_of(status).unwrap_or(status.to_string()));
    if STICKY.iter().any(|&sticky| sticky as u32 == status) {
        BackendError::LostForGood(reason)
    } else {
        BackendError::Failed(reason)
    }
}

fn name_of(status: u32) -> Option<String> {
    type GetName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut name = ptr::null();
    // SAFETY: that is the call's type, and it writes null or a static string.
    unsafe {
        symbol::<GetName>(&LOADED.get()?.library, "cuGetErrorName").ok()?(status, &mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_memory_a_lost_context_and_other_failures_are_told_apart() {
        let error = |status: CUresult| failure("cuCall", status as u32);
        assert!(matches!(error(CUresult::CUDA_ERROR_OUT_OF_MEMORY), BackendError::OutOfMemory));
        assert!(matches!(error(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT), BackendError::LostForGood(_)));
        assert_eq!(failure("cuCall", 123_456).to_string(), "cuCall returned 123456");
    }
}

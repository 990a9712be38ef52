//! NVRTC's calls.

#![allow(non_snake_case)]

use std::ffi::c_char;

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use heapwise_backend::BackendError;
use libloading::Library;

use super::Version;
use super::table::{calls, status_name, symbol};

calls! {
    required {
        fn nvrtcCreateProgram(
            program: *mut nvrtcProgram, text: *const c_char, name: *const c_char, count: i32,
            headers: *const *const c_char, names: *const *const c_char
        );
        fn nvrtcDestroyProgram(program: *mut nvrtcProgram);
        fn nvrtcAddNameExpression(program: nvrtcProgram, name: *const c_char);
        fn nvrtcCompileProgram(program: nvrtcProgram, count: i32, options: *const *const c_char);
        fn nvrtcGetLoweredName(
            program: nvrtcProgram, name: *const c_char, lowered: *mut *const c_char
        );
        fn nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut usize);
        fn nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
        fn nvrtcGetPTXSize(program: nvrtcProgram, bytes: *mut usize);
        fn nvrtcGetPTX(program: nvrtcProgram, ptx: *mut c_char);
        fn nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut usize);
        fn nvrtcGetCUBIN(program: nvrtcProgram, cubin: *mut c_char);
    }
    optional {}
}

pub(super) fn version(library: &Library) -> Result<Version, String> {
    type GetVersion = unsafe extern "C" fn(*mut i32, *mut i32) -> u32;
    let mut version = Version(0, 0);
    // SAFETY: that is the call's type, and it writes two integers.
    unsafe { symbol::<GetVersion>(library, "nvrtcVersion")?(&mut version.0, &mut version.1) };
    Ok(version)
}

/// The compute capabilities that it compiles for, times ten.
pub(super) fn capabilities(library: &Library) -> Result<Vec<u32>, String> {
    type Get = unsafe extern "C" fn(*mut u32) -> u32;
    let mut count = 0;
    // SAFETY: that is the call's type, and it writes one integer.
    unsafe { symbol::<Get>(library, "nvrtcGetNumSupportedArchs")?(&mut count) };
    let mut capabilities = vec![0; count as usize];
    // SAFETY: that is the call's type, and it writes `count` integers.
    unsafe { symbol::<Get>(library, "nvrtcGetSupportedArchs")?(capabilities.as_mut_ptr()) };
    Ok(capabilities)
}

fn failure(call: &str, status: u32) -> BackendError {
    if status == nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE as u32 {
        return BackendError::Unavailable(
            "NVRTC cannot load libnvrtc-builtins; put it in NVRTC's folder".into(),
        );
    }
    let library = LOADED.get().map(|table| &table.library);
    // SAFETY: the call is of that form.
    let name = unsafe { status_name(library, "nvrtcGetErrorString", status) };
    BackendError::Failed(format!("{call} returned {name}"))
}

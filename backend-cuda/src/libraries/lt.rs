//! cuBLASLt's calls. `cublasLtDestroy` is left out, as it voids another library's graph capture.

#![allow(non_snake_case)]

use std::ffi::c_void;

use cudarc::cublaslt::sys::*;
use heapwise_backend::BackendError;
use libloading::Library;

use super::Version;
use super::table::{calls, status_name, symbol};

type Operation = cublasLtMatmulDesc_t;
type Layout = cublasLtMatrixLayout_t;
type Preference = cublasLtMatmulPreference_t;

calls! {
    required {
        fn cublasLtCreate(handle: *mut cublasLtHandle_t);
        fn cublasLtMatmulDescCreate(
            operation: *mut Operation, compute: cublasComputeType_t, scale: cudaDataType
        );
        fn cublasLtMatmulDescDestroy(operation: Operation);
        fn cublasLtMatmulDescSetAttribute(
            operation: Operation, name: cublasLtMatmulDescAttributes_t, value: *const c_void,
            bytes: usize
        );
        fn cublasLtMatrixLayoutCreate(
            layout: *mut Layout, dtype: cudaDataType, rows: u64, columns: u64, stride: i64
        );
        fn cublasLtMatrixLayoutDestroy(layout: Layout);
        fn cublasLtMatrixLayoutSetAttribute(
            layout: Layout, name: cublasLtMatrixLayoutAttribute_t, value: *const c_void,
            bytes: usize
        );
        fn cublasLtMatmulPreferenceCreate(preference: *mut Preference);
        fn cublasLtMatmulPreferenceDestroy(preference: Preference);
        fn cublasLtMatmulPreferenceSetAttribute(
            preference: Preference, name: cublasLtMatmulPreferenceAttributes_t,
            value: *const c_void, bytes: usize
        );
        fn cublasLtMatmulAlgoGetHeuristic(
            handle: cublasLtHandle_t, operation: Operation, a: Layout, b: Layout, c: Layout,
            d: Layout, preference: Preference, wanted: i32,
            results: *mut cublasLtMatmulHeuristicResult_t, found: *mut i32
        );
        fn cublasLtMatmul(
            handle: cublasLtHandle_t, operation: Operation, alpha: *const c_void,
            a: u64, a_layout: Layout, b: u64, b_layout: Layout, beta: *const c_void,
            c: u64, c_layout: Layout, d: u64, d_layout: Layout,
            algorithm: *const cublasLtMatmulAlgo_t, workspace: u64, workspace_bytes: usize,
            stream: cudaStream_t
        );
    }
    optional {}
}

pub(super) fn version(library: &Library) -> Result<Version, String> {
    type GetVersion = unsafe extern "C" fn() -> usize;
    // SAFETY: that is the call's type.
    let number = unsafe { symbol::<GetVersion>(library, "cublasLtGetCudartVersion")?() };
    Ok(Version::from_number(number as i32))
}

fn failure(call: &str, status: u32) -> BackendError {
    if status == cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED as u32 {
        return BackendError::OutOfMemory;
    }
    let library = LOADED.get().map(|table| &table.library);
    // SAFETY: the call is of that form.
    let name = unsafe { status_name(library, "cublasLtGetStatusName", status) };
    BackendError::Failed(format!("{call} returned {name}"))
}

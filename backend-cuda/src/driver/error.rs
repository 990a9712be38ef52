//! Turns the libraries' status codes into the engine's errors.

use cudarc::cublaslt::result::CublasError;
use cudarc::cublaslt::sys::cublasStatus_t;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use cudarc::nvrtc::result::NvrtcError;
use heapwise_core::backend::{BackendError, BackendResult};

/// The result of a call to a CUDA library.
pub trait Check<T> {
    /// Classifies a failure, and names the call.
    fn check(self, call: &str) -> BackendResult<T>;
}

impl<T> Check<T> for Result<T, DriverError> {
    fn check(self, call: &str) -> BackendResult<T> {
        self.map_err(|DriverError(code)| classify(call, code))
    }
}

impl Check<()> for CUresult {
    fn check(self, call: &str) -> BackendResult<()> {
        self.result().check(call)
    }
}

impl<T> Check<T> for Result<T, CublasError> {
    fn check(self, call: &str) -> BackendResult<T> {
        self.map_err(|CublasError(status)| match status {
            cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => BackendError::OutOfMemory,
            _ => BackendError::Failed(format!("{call} returned {status:?}")),
        })
    }
}

impl<T> Check<T> for Result<T, NvrtcError> {
    fn check(self, call: &str) -> BackendResult<T> {
        self.map_err(|NvrtcError(code)| BackendError::Failed(format!("{call} returned {code:?}")))
    }
}

fn classify(call: &str, code: CUresult) -> BackendError {
    use CUresult::*;
    match code {
        CUDA_ERROR_OUT_OF_MEMORY => BackendError::OutOfMemory,
        // After these, the context fails every call until the process ends.
        CUDA_ERROR_ASSERT
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_DEINITIALIZED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_NVLINK_UNCORRECTABLE => {
            BackendError::LostForGood(format!("{call} returned {code:?}"))
        }
        _ => BackendError::Failed(format!("{call} returned {code:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_memory_a_lost_context_and_other_failures_are_told_apart() {
        let error = |code: CUresult| code.check("cuCall").unwrap_err();
        assert!(matches!(error(CUresult::CUDA_ERROR_OUT_OF_MEMORY), BackendError::OutOfMemory));
        assert!(matches!(error(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT), BackendError::LostForGood(_)));
        let other = error(CUresult::CUDA_ERROR_INVALID_VALUE).to_string();
        assert_eq!(other, "cuCall returned CUDA_ERROR_INVALID_VALUE");
    }
}

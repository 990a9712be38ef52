//! Finds the driver, NVRTC and cuBLASLt, and says what to install when one will not do.
//!
//! cudarc panics on a missing library or symbol, so nothing else calls it before these checks.

use std::fmt;
use std::sync::LazyLock;

use cudarc::{cublaslt, driver, nvrtc};
use heapwise_core::backend::{BackendError, BackendResult};

use super::Check;

/// The oldest release that has every call and compiler feature in use.
const OLDEST: Version = Version(12, 0);

/// A release of CUDA: major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

impl Version {
    fn from_number(number: i32) -> Self {
        Self(number / 1000, number % 1000 / 10)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Loads all three libraries and starts the driver, once. Returns the driver's version.
pub fn start() -> BackendResult<Version> {
    static STARTED: LazyLock<BackendResult<Version>> = LazyLock::new(|| {
        let driver = start_driver()?;
        check_library("NVRTC", nvrtc_version()?, driver)?;
        check_library("cuBLASLt", cublaslt_version()?, driver)?;
        Ok(driver)
    });
    STARTED.clone()
}

fn start_driver() -> BackendResult<Version> {
    // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
    if !unsafe { driver::sys::is_culib_present() } {
        return Err(BackendError::Unavailable(
            "the NVIDIA driver (libcuda) was not found; install it to use an NVIDIA GPU".into(),
        ));
    }
    let mut number = 0;
    // SAFETY: every driver has this call, which works before `cuInit` and writes one integer.
    unsafe { driver::sys::cuDriverGetVersion(&mut number) }
        .result()
        .and_then(|()| driver::result::init())
        .map_err(|error| {
            BackendError::Unavailable(format!(
                "the NVIDIA driver did not start ({:?}); check that nvidia-smi lists a GPU, and \
                 that CUDA_VISIBLE_DEVICES does not hide it",
                error.0
            ))
        })?;
    check_driver(Version::from_number(number))
}

/// Loads NVRTC, which needs no driver.
pub fn nvrtc_version() -> BackendResult<Version> {
    // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
    if !unsafe { nvrtc::sys::is_culib_present() } {
        return Err(missing("NVRTC (libnvrtc)"));
    }
    let mut version = Version(0, 0);
    // SAFETY: every NVRTC has this call, which writes two integers.
    unsafe { nvrtc::sys::nvrtcVersion(&mut version.0, &mut version.1) }
        .result()
        .check("nvrtcVersion")?;
    Ok(version)
}

fn cublaslt_version() -> BackendResult<Version> {
    // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
    if !unsafe { cublaslt::sys::is_culib_present() } {
        return Err(missing("cuBLASLt (libcublasLt)"));
    }
    // SAFETY: every cuBLASLt has this call, which has no arguments.
    Ok(Version::from_number(unsafe { cublaslt::sys::cublasLtGetCudartVersion() } as i32))
}

fn missing(library: &str) -> BackendError {
    BackendError::Unavailable(format!(
        "{library} was not found; install it from CUDA 12 or 13, and put its folder on the \
         library path (LD_LIBRARY_PATH, or PATH on Windows)"
    ))
}

fn check_driver(driver: Version) -> BackendResult<Version> {
    if driver < OLDEST {
        return Err(BackendError::Unavailable(format!(
            "the NVIDIA driver supports CUDA {driver}, but {OLDEST} is needed; update the driver"
        )));
    }
    Ok(driver)
}

/// A driver runs the code of any library up to its own major version.
fn check_library(name: &str, library: Version, driver: Version) -> BackendResult<()> {
    let major = driver.0;
    let problem = if library < OLDEST {
        format!("but {OLDEST} is needed; put that of CUDA {major} first on the library path")
    } else if library.0 > major {
        format!("but the driver supports {driver}; update the driver, or use that of CUDA {major}")
    } else {
        return Ok(());
    };
    Err(BackendError::Unavailable(format!("{name} is from CUDA {library}, {problem}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_driver_is_refused_with_a_remedy() {
        let reason = check_driver(Version::from_number(11080)).unwrap_err().to_string();
        assert!(reason.contains("CUDA 11.8") && reason.contains("update the driver"), "{reason}");
        assert_eq!(check_driver(Version::from_number(12040)).unwrap(), Version(12, 4));
    }

    #[test]
    fn a_library_may_be_newer_than_the_driver_only_by_a_minor_version() {
        let check = |library| check_library("NVRTC", library, Version(12, 4));
        assert!(check(Version(12, 0)).is_ok() && check(Version(12, 9)).is_ok());
        assert!(check(Version(13, 0)).unwrap_err().to_string().contains("update the driver"));
        assert!(check(Version(11, 8)).unwrap_err().to_string().contains("12.0 is needed"));
    }
}

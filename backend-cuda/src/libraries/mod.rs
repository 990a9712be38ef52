//! Loads the driver, NVRTC and cuBLASLt, and says what to install when one will not do.
//!
//! Only the types come from cudarc. Its loader cannot be told where to look, and panics on a call
//! that an older driver lacks.

pub mod cu;
pub mod lt;
pub mod rtc;
mod search;
mod table;

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use heapwise_backend::{BackendError, BackendResult};
use libloading::Library;

pub use self::search::search_python_packages;
use self::search::{Candidate, Component, Search};

/// The oldest release that has every call and compiler feature in use.
const OLDEST: Version = Version(12, 0);
/// The major versions of the toolkit whose types are known, best first.
const MAJORS: [i32; 2] = [13, 12];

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

/// Loads and starts the driver, once, and gives its version.
pub fn driver() -> BackendResult<Version> {
    static STARTED: LazyLock<Result<Version, String>> = LazyLock::new(start_driver);
    STARTED.clone().map_err(BackendError::Unavailable)
}

fn start_driver() -> Result<Version, String> {
    // `libcuda.so`, with no number, may be the toolkit's stand-in for linking.
    let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    let library = Candidate::Named(name.into())
        .open()
        .ok_or("the NVIDIA driver (libcuda) was not found; install it to use an NVIDIA GPU")??;
    let unfit = |reason| format!("the NVIDIA driver will not do, as {reason}; update the driver");
    let version = cu::version(&library).map_err(unfit)?;
    if version < OLDEST {
        return Err(unfit(format!("it supports CUDA {version}, and {OLDEST} is needed")));
    }
    let table = cu::Table::new(library).map_err(unfit)?;
    cu::LOADED.get_or_init(|| table);
    // SAFETY: the call takes no pointer.
    unsafe { cu::cuInit(0) }.map(|()| version).map_err(|error| {
        format!(
            "the NVIDIA driver did not start ({error}); check that nvidia-smi lists a GPU, and \
             that CUDA_VISIBLE_DEVICES does not hide it"
        )
    })
}

/// What the loaded NVRTC says about itself.
pub struct NvrtcInfo {
    pub version: Version,
    /// The compute capabilities that it compiles for, times ten.
    pub capabilities: Vec<u32>,
}

/// Loads NVRTC, once. It prefers one that compiles for a GPU as old as `capability`.
pub fn nvrtc(driver: Option<Version>, capability: u32) -> BackendResult<&'static NvrtcInfo> {
    static LOADED: OnceLock<BackendResult<NvrtcInfo>> = OnceLock::new();
    let load = || {
        let search = Search::of_this_process();
        let find_for = |capability: u32| {
            find(&search, Component::Nvrtc, driver, |library, candidate| {
                let version = check_version(rtc::version(&library)?, driver)?;
                let capabilities = rtc::capabilities(&library)?;
                if capabilities.iter().all(|&known| known > capability) {
                    return Err(format!("it cannot compile for sm_{capability}"));
                }
                let table = rtc::Table::new(library)?;
                rtc::LOADED.get_or_init(|| table);
                if let Candidate::File(path) = candidate {
                    // NVRTC asks for it by name, which finds it in any folder once it is loaded.
                    std::mem::forget(search.builtins_beside(path, version).open());
                }
                Ok(NvrtcInfo { version, capabilities })
            })
        };
        find_for(capability).or_else(|_| find_for(u32::MAX))
    };
    LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// Loads cuBLASLt, once.
pub fn cublaslt(driver: Version) -> BackendResult<()> {
    static LOADED: OnceLock<BackendResult<()>> = OnceLock::new();
    let load = || {
        find(&Search::of_this_process(), Component::CublasLt, Some(driver), |library, _| {
            check_version(lt::version(&library)?, Some(driver))?;
            let table = lt::Table::new(library)?;
            lt::LOADED.get_or_init(|| table);
            Ok(())
        })
    };
    LOADED.get_or_init(load).clone()
}

/// What `accept` makes of the first library that it takes.
fn find<T>(
    search: &Search,
    component: Component,
    driver: Option<Version>,
    accept: impl Fn(Library, &Candidate) -> Result<T, String>,
) -> BackendResult<T> {
    let runs = |&major: &i32| driver.is_none_or(|driver| major <= driver.0);
    let majors = Vec::from_iter(MAJORS.into_iter().filter(runs));
    let mut refusals = String::new();
    for candidate in search.candidates(component, &majors) {
        match candidate.open().map(|library| accept(library?, &candidate)) {
            Some(Ok(found)) => return Ok(found),
            Some(Err(reason)) => refusals += &format!(". {}: {reason}", candidate.name()),
            None => {}
        }
    }
    let name = match component {
        Component::Nvrtc => "NVRTC (libnvrtc)",
        Component::CublasLt => "cuBLASLt (libcublasLt)",
    };
    let majors = Vec::from_iter(majors.iter().rev().map(i32::to_string)).join(" or ");
    Err(BackendError::Unavailable(format!(
        "{name} of CUDA {majors} was not found; run `pip install heapwise[cuda]` for Python, or \
         put its folder on the library path (LD_LIBRARY_PATH, or PATH on Windows){refusals}"
    )))
}

/// A driver runs the code of any library up to its own major version.
fn check_version(library: Version, driver: Option<Version>) -> Result<Version, String> {
    match driver {
        _ if library < OLDEST => Err(format!("it is from CUDA {library}, and {OLDEST} is needed")),
        Some(driver) if library.0 > driver.0 => {
            Err(format!("it is from CUDA {library}, and the driver supports {driver}"))
        }
        _ => Ok(library),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_may_be_newer_than_the_driver_only_by_a_minor_version() {
        let check = |library| check_version(library, Some(Version(12, 4)));
        assert!(check(Version(12, 0)).is_ok() && check(Version(12, 9)).is_ok());
        assert!(check(Version(13, 0)).unwrap_err().contains("the driver supports 12.4"));
        assert!(check(Version(11, 8)).unwrap_err().contains("12.0 is needed"));
    }
}

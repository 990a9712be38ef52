//! What can be wrong with a file.

use std::io;
use std::path::{Path, PathBuf};

/// The result of reading a file.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a file, or a tensor in it, could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The file is not there.
    #[error("{} is missing: there is no such file", path.display())]
    Missing { path: PathBuf },
    /// An index, or a part of a split file, lists a file that is not there.
    #[error("{} is missing, but {} lists it; download it too", path.display(), index.display())]
    MissingShard { path: PathBuf, index: PathBuf },
    /// The system refused to read the file.
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// The system refused to write the file.
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    /// A tensor could not be moved to or from its device.
    #[error("{name} in {}: {cause}", path.display())]
    Device { path: PathBuf, name: String, cause: Box<heapwise_core::Error> },
    /// The file ends early. `expected` is a lower bound if it ends inside its header.
    #[error(
        "{} is incomplete: it needs {expected} bytes but has {actual}; download it again",
        path.display()
    )]
    Incomplete { path: PathBuf, expected: u64, actual: u64 },
    /// The file was truncated or overwritten while it was in use.
    #[error("{} has changed since it was opened; load it again", path.display())]
    Changed { path: PathBuf },
    /// The file is the stub that Git leaves in place of a large file.
    #[error(
        "{} is a Git LFS pointer, not the file itself; run `git lfs install && git lfs pull` in \
         that folder to fetch it",
        path.display()
    )]
    LfsPointer { path: PathBuf },
    /// The file does not follow its format.
    #[error("{} {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    /// No tensor has this name.
    #[error("{} has no tensor named {name}", path.display())]
    MissingTensor { path: PathBuf, name: String },
    /// The tensor is of a type that heapwise does not have.
    #[error(
        "{name} in {} is stored as {dtype}, which is not supported; use a copy of the model in \
         another type",
        path.display()
    )]
    UnsupportedDType { path: PathBuf, name: String, dtype: String },
}

impl Error {
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path: path.into() },
            _ => Self::Io { path: path.into(), cause },
        }
    }

    pub(crate) fn listed_in(index: &Path) -> impl FnOnce(Self) -> Self {
        move |error| match error {
            Self::Missing { path } => Self::MissingShard { path, index: index.into() },
            other => other,
        }
    }

    pub(crate) fn of_tensor(path: &Path, name: &str) -> impl FnOnce(heapwise_core::Error) -> Self {
        move |cause| Self::Device { path: path.into(), name: name.into(), cause: cause.into() }
    }

    pub(crate) fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), problem: problem.into() }
    }
}

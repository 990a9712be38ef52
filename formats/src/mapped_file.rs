//! A mapped file of a format that another crate reads.

use std::path::Path;

use crate::mapping::Mapping;
use crate::{Error, Result, file};

/// The bytes of a file, mapped into memory. Another process may change them at any time, so
/// [`verify`](Self::verify) after reading them.
#[derive(Debug)]
pub struct MappedFile(Mapping);

impl MappedFile {
    /// Maps a regular file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Mapping::open(path.as_ref(), |_| Ok(())).map(|(mapping, ())| Self(mapping))
    }

    /// Fails if the file has changed since it was opened.
    pub fn verify(&self) -> Result<()> {
        self.0.verify()
    }

    /// Says what a file that failed to parse really is, such as a Git LFS pointer or a web page,
    /// where its first bytes tell.
    pub fn identify(&self, path: &Path) -> Option<Error> {
        file::identify(path, &self.0)
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

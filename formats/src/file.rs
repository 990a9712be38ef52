//! Opening files, and naming what a failed download leaves in their place.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memmap2::Mmap;

use crate::{Error, Result};

/// Opens a regular file, and gives its length.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    // Opening a pipe would block, so look first.
    let metadata = fs::metadata(path).map_err(|cause| Error::io(path, cause))?;
    if !metadata.is_file() {
        return Err(Error::invalid(path, "is not a regular file"));
    }
    Ok((File::open(path).map_err(|cause| Error::io(path, cause))?, metadata.len()))
}

/// A file in memory, and what tells whether it is still the same one later.
#[derive(Debug)]
pub(crate) struct Mapping {
    map: Mmap,
    path: PathBuf,
    modified: Option<SystemTime>,
}

pub(crate) fn map(path: &Path) -> Result<Mapping> {
    let (file, _) = open(path)?;
    // SAFETY: the map is only read, as plain bytes. It is sound while no other process changes the
    // file, which no program can enforce; `SafeTensors` and `Gguf` document that condition.
    let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::io(path, cause))?;
    let path = std::path::absolute(path).map_err(|cause| Error::io(path, cause))?;
    Ok(Mapping { map, path, modified: modified(&file) })
}

fn modified(file: &File) -> Option<SystemTime> {
    file.metadata().and_then(|metadata| metadata.modified()).ok()
}

impl Mapping {
    /// Reads some of the mapped bytes from the file again. It does not keep the file open.
    pub fn reader(&self, part: &[u8]) -> impl Fn() -> Result<Vec<u8>> + Send + Sync + use<> {
        let (path, stamp) = (self.path.clone(), (self.len() as u64, self.modified));
        let (offset, length) =
            (part.as_ptr().addr().saturating_sub(self.as_ptr().addr()), part.len());
        move || {
            let (mut file, bytes) = open(&path)?;
            if (bytes, modified(&file)) != stamp {
                return Err(Error::invalid(&path, "has changed since it was loaded"));
            }
            let mut bytes = vec![0; length];
            let read =
                file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.read_exact(&mut bytes));
            read.map(|()| bytes).map_err(|cause| Error::io(&path, cause))
        }
    }
}

/// Linux unmaps on one thread, which takes a third as long as uploading the bytes did. So several
/// threads take the pages out first.
#[cfg(target_os = "linux")]
impl Drop for Mapping {
    fn drop(&mut self) {
        const LEAST_SHARE: usize = 64 << 20;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(16);
        let (map, share) = (&self.map, self.len().div_ceil(threads).next_multiple_of(LEAST_SHARE));
        if share >= map.len() {
            return;
        }
        std::thread::scope(|scope| {
            for start in (0..map.len()).step_by(share) {
                let (advice, length) =
                    (memmap2::UncheckedAdvice::DontNeed, share.min(map.len() - start));
                // SAFETY: nothing borrows the map, and it is shared, so its pages stay in the file.
                let release = move || unsafe { map.unchecked_advise_range(advice, start, length) };
                // Unmapping does whatever a thread or the system refuses.
                let _ = std::thread::Builder::new().spawn_scoped(scope, release);
            }
        });
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

/// Says what a file that failed to parse really is, where its first bytes tell.
pub(crate) fn identify(path: &Path, bytes: &[u8]) -> Option<Error> {
    let start = bytes[..bytes.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    if start.starts_with(b"version https://git-lfs") {
        return Some(Error::LfsPointer { path: path.into() });
    }
    let problem = if bytes.is_empty() {
        "is empty; download it again"
    } else if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        "is a web page; download the raw file instead of the page about it"
    } else if bytes.starts_with(b"GGUF") {
        "is a GGUF file; name that file as the model"
    } else if [b"tjgg", b"fmgg", b"lmgg"].iter().any(|magic| bytes.starts_with(*magic)) {
        "is in the GGML format that came before GGUF; download the model as GGUF"
    } else if bytes.starts_with(b"PK\x03\x04") {
        "is a zip archive, perhaps a PyTorch checkpoint; convert it to safetensors"
    } else {
        return None;
    };
    Some(Error::invalid(path, problem))
}

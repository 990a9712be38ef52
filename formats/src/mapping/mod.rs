//! A memory-mapped file that another process may truncate or overwrite at any time.

#[cfg(unix)]
mod sigbus;
mod stamp;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::{Error, Result, file};
use stamp::Stamp;

/// What is read from it counts only if [`verify`](Self::verify) passes afterwards.
#[derive(Debug)]
pub(crate) struct Mapping {
    /// It comes before `map`, so that it is dropped while the addresses are still ours.
    #[cfg(unix)]
    guard: sigbus::Guard,
    map: Mmap,
    file: File,
    path: PathBuf,
    stamp: Stamp,
}

impl Mapping {
    /// Maps a file, and parses its header.
    pub fn open<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<(Self, T)> {
        let (file, _) = file::open(path)?;
        let mapping = Self::new(file, path).map_err(|cause| Error::io(path, cause))?;
        let parsed = parse(&mapping);
        if parsed.is_ok() {
            mapping.stamp.settle();
        }
        mapping.verify()?;
        Ok((mapping, parsed?))
    }

    fn new(file: File, path: &Path) -> io::Result<Self> {
        let stamp = Stamp::of(&file.metadata()?);
        // SAFETY: the map is only read, as plain bytes. No program can keep others from changing
        // the file, so the guard keeps lost pages readable, and `verify` rejects what was read.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Self {
            #[cfg(unix)]
            guard: sigbus::Guard::new(&map)?,
            map,
            file,
            path: std::path::absolute(path)?,
            stamp,
        })
    }

    /// Fails unless the bytes have been the same since the file was opened.
    pub fn verify(&self) -> Result<()> {
        self.stamp.verify(&self.file, &self.path)?;
        #[cfg(unix)]
        if self.guard.has_faulted() {
            return Err(Error::io(
                &self.path,
                io::Error::other("its storage failed to give a page"),
            ));
        }
        Ok(())
    }

    /// Reads some of the mapped bytes from the file again. It does not keep the file open.
    pub fn reader(&self, part: &[u8]) -> impl Fn() -> Result<Vec<u8>> + Send + Sync + use<> {
        let (path, stamp) = (self.path.clone(), self.stamp);
        let offset = part.as_ptr().addr().saturating_sub(self.as_ptr().addr());
        let length = part.len();
        move || {
            let (file, _) = file::open(&path)?;
            let bytes = read_at(&file, offset as u64, length);
            stamp.verify(&file, &path)?;
            bytes.map_err(|cause| Error::io(&path, cause))
        }
    }
}

fn read_at(mut file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length)?;
    file.seek(SeekFrom::Start(offset))?;
    if file.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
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

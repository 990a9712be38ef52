//! What the layer tells the launcher. Each process counts in a mapped file, which outlives a crash.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use ash::vk;
use memmap2::MmapRaw;

use crate::RefusedBy;

/// The file to which every process adds its violations, one a line.
pub const VIOLATIONS_FILE: &str = "violations";
const PREFIX: &str = "record-";
const BYTES: u64 = size_of::<Counts>() as u64;

#[repr(C)]
pub struct Counts {
    pub devices: AtomicU64,
    pub devices_lost: AtomicU64,
    pub allocations: AtomicU64,
    pub largest_allocation: AtomicU64,
    pub submits: AtomicU64,
    pub dispatches: AtomicU64,
    pub pipeline_barriers: AtomicU64,
    pub violations: AtomicU64,
    pub refused_by: RefusedBy<AtomicU64>,
    pub peak: [AtomicU64; vk::MAX_MEMORY_HEAPS],
    pub unfreed: [AtomicU64; vk::MAX_MEMORY_HEAPS],
}

/// One process's [`Counts`].
pub struct Record(MmapRaw);

impl Record {
    /// Adds a record of zeros to a simulation's folder.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let (file, _) = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?.keep()?;
        file.set_len(BYTES)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    /// The records in a simulation's folder.
    pub fn all(folder: &Path) -> io::Result<Vec<Self>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            // A process that was killed as it started may have left an empty one.
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.metadata()?.len() == BYTES
            {
                let file = File::options().read(true).write(true).open(entry.path())?;
                records.push(Self(MmapRaw::map_raw(&file)?));
            }
        }
        Ok(records)
    }
}

impl Deref for Record {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        // SAFETY: the mapping starts on a page and is as long as `Counts`, and nothing shortens its
        // file. `Counts` holds only atomics, for which any bits are valid and other processes may write.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

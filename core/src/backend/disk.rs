//! Keeps compiled kernels and measurements from one process to the next.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::DeviceOptions;

/// A folder of entries, each named by the hash of its key, and holding a checksum and an image.
/// It only saves time: where it cannot be read or written, images are built again.
pub struct DiskCache {
    folder: Option<PathBuf>,
}

impl DiskCache {
    /// The cache at a relative path under [`DeviceOptions::cache_folder`].
    pub fn new(options: &DeviceOptions, path: impl AsRef<Path>) -> Self {
        let of_user = || Some(dirs::cache_dir()?.join("heapwise"));
        Self { folder: options.cache_folder.clone().or_else(of_user).map(|all| all.join(path)) }
    }

    /// The image stored under `key`, or else the result of `build`, which is then stored.
    pub fn get_or_build<E>(
        &self,
        key: &str,
        build: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let Some(folder) = &self.folder else { return build() };
        let path = folder.join(format!("{:032x}", xxh3_128(key.as_bytes())));
        if let Ok(entry) = fs::read(&path)
            && let Some((stored, image)) = entry.split_first_chunk()
            && *stored == checksum(key, image)
        {
            return Ok(image.to_vec());
        }
        let image = build()?;
        let _ = write_atomically(folder, &path, &[&checksum(key, &image)[..], &image].concat());
        Ok(image)
    }
}

fn checksum(key: &str, image: &[u8]) -> [u8; 16] {
    let mut hasher = Xxh3::new();
    hasher.update(key.as_bytes());
    hasher.update(image);
    hasher.digest128().to_le_bytes()
}

fn write_atomically(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the cache gives for `key` when a build would give `built`.
    fn fetch(folder: &Path, key: &str, built: &str) -> String {
        let cache = DiskCache { folder: Some(folder.into()) };
        String::from_utf8(cache.get_or_build(key, || Ok::<_, ()>(built.into())).unwrap()).unwrap()
    }

    #[test]
    fn an_image_is_built_once_for_each_key() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(fetch(folder.path(), "sm_80", "first"), "first");
        assert_eq!(fetch(folder.path(), "sm_90", "second"), "second");
        assert_eq!(fetch(folder.path(), "sm_80", "third"), "first");
    }

    #[test]
    fn a_damaged_entry_is_rebuilt() {
        let damages: [fn(&mut Vec<u8>); 3] =
            [Vec::clear, |entry| entry.truncate(18), |entry| entry[20] ^= 1];
        for damage in damages {
            let folder = tempfile::tempdir().unwrap();
            fetch(folder.path(), "key", "original");
            let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
            let mut entry = fs::read(&path).unwrap();
            damage(&mut entry);
            fs::write(&path, entry).unwrap();
            assert_eq!(fetch(folder.path(), "key", "rebuilt"), "rebuilt");
            assert_eq!(fetch(folder.path(), "key", "again"), "rebuilt");
        }
    }

    #[test]
    fn writers_that_race_never_leave_a_part_of_an_entry() {
        let (folder, image) = (tempfile::tempdir().unwrap(), "whole".repeat(100_000));
        let race = || {
            (0..20).for_each(|key| assert!(fetch(folder.path(), &key.to_string(), &image) == image))
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(race))));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 20);
        assert!((0..20).all(|key| fetch(folder.path(), &key.to_string(), "rebuilt") == image));
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(fetch(&file.path().join("cache"), "key", "first"), "first");
        assert_eq!(fetch(&file.path().join("cache"), "key", "second"), "second");
    }
}

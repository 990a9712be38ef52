//! Keeps compiled kernels and measurements from one process to the next.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::DeviceOptions;

/// Past either of these in one folder, the entries that were used longest ago are deleted.
const MAX_BYTES: u64 = 128 << 20;
const MAX_ENTRIES: usize = 4096;

/// The hexadecimal digits of an entry's name.
const NAME_DIGITS: usize = 32;

/// A folder of entries, each named by the hash of its key, and holding a checksum and an image.
/// It only saves time: where it cannot be read or written, images are built again.
pub struct DiskCache {
    folder: Option<PathBuf>,
    salt: String,
}

impl DiskCache {
    /// The cache at a relative path under [`DeviceOptions::cache_folder`].
    pub fn new(options: &DeviceOptions, path: impl AsRef<Path>) -> Self {
        let of_user = || Some(dirs::cache_dir()?.join("heapwise"));
        let folder = options.cache_folder.clone().or_else(of_user).map(|all| all.join(path));
        Self { folder, salt: String::new() }
    }

    /// The same folder, with something that all keys depend on, such as a driver's version.
    pub fn salted(self, salt: impl ToString) -> Self {
        Self { salt: salt.to_string(), ..self }
    }

    /// The image stored under `key`, or else the result of `build`, which is then stored.
    pub fn get_or_build<E>(
        &self,
        key: &str,
        build: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let Some(folder) = &self.folder else { return build() };
        let key = &[&self.salt, key].concat();
        let path = folder.join(format!("{:0NAME_DIGITS$x}", xxh3_128(key.as_bytes())));
        if let Ok(entry) = fs::read(&path)
            && let Some((stored, image)) = entry.split_first_chunk()
            && *stored == checksum(key, image)
        {
            let file = fs::File::options().append(true).open(&path);
            let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(image.to_vec());
        }
        let image = build()?;
        let _ = write_atomically(folder, &path, &[&checksum(key, &image)[..], &image].concat());
        let _ = prune(folder, MAX_BYTES, MAX_ENTRIES);
        Ok(image)
    }
}

/// Keeps the most recently used entries, and every file that is no entry.
fn prune(folder: &Path, max_bytes: u64, max_entries: usize) -> io::Result<()> {
    let describe = |file: fs::DirEntry| {
        let name = file.file_name().into_string().ok()?;
        let is_entry = name.len() == NAME_DIGITS && name.bytes().all(|c| c.is_ascii_hexdigit());
        let about = file.metadata().ok().filter(|_| is_entry)?;
        Some((about.modified().ok()?, about.len(), name))
    };
    let mut entries = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(describe));
    entries.sort_unstable();
    let mut total = 0;
    for (newer, (_, bytes, name)) in entries.iter().rev().enumerate() {
        total += bytes;
        if total > max_bytes || newer >= max_entries {
            let _ = fs::remove_file(folder.join(name));
        }
    }
    Ok(())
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
        let cache = DiskCache { folder: Some(folder.into()), salt: String::new() };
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
    fn the_entries_that_were_used_longest_ago_are_pruned() {
        let folder = tempfile::tempdir().unwrap();
        let keys = ["a", "b", "c", "d"];
        for key in keys {
            fetch(folder.path(), key, "kept");
        }
        for file in fs::read_dir(&folder).unwrap() {
            let file = fs::File::options().append(true).open(file.unwrap().path()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        fs::write(folder.path().join("notes.txt"), [0; 100]).unwrap();
        assert_eq!(["a", "c"].map(|key| fetch(folder.path(), key, "rebuilt")), ["kept"; 2]);
        prune(folder.path(), u64::MAX, 3).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
        // An entry is its checksum and four bytes.
        prune(folder.path(), 2 * 20, usize::MAX).unwrap();
        let found = keys.map(|key| fetch(folder.path(), key, "rebuilt"));
        assert_eq!(found, ["kept", "rebuilt", "kept", "rebuilt"]);
        assert!(folder.path().join("notes.txt").exists());
    }

    #[test]
    fn a_folder_stays_within_its_bound() {
        let (folder, image) = (tempfile::tempdir().unwrap(), "x".repeat(MAX_BYTES as usize / 3));
        for key in ["a", "b", "c", "d"] {
            fetch(folder.path(), key, &image);
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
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

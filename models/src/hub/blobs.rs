//! The bytes of files, kept once under their hashes, and their places in snapshots.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};

use super::cache::{Repository, create_parent};

const SHA256_DIGITS: usize = 64;

pub(super) struct Blob<'a> {
    repository: &'a Repository<'a>,
    hash: String,
}

impl<'a> Blob<'a> {
    pub fn new(repository: &'a Repository<'a>, hash: String) -> Self {
        Self { repository, hash }
    }

    pub fn path(&self) -> PathBuf {
        self.repository.folder.join("blobs").join(&self.hash)
    }

    pub fn partial(&self) -> PathBuf {
        self.path().with_extension("incomplete")
    }

    /// Readies it for writing, under the lock that huggingface_hub takes too.
    pub fn lock(&self) -> io::Result<File> {
        let path = self.repository.locks().join(format!("{}.lock", self.hash));
        create_parent(&path)?;
        create_parent(&self.path())?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.lock().map(|()| file)
    }

    /// Makes the blob from a plain `file` with its hash in any snapshot, as a cache without
    /// symlinks holds them. Says whether there was one.
    pub fn adopt(&self, file: &str, size: Option<u64>) -> io::Result<bool> {
        let is_same = |path: &PathBuf| {
            let fits = |status: fs::Metadata| {
                status.is_file() && size.is_none_or(|size| size == status.len())
            };
            self.hash.len() == SHA256_DIGITS
                && fs::symlink_metadata(path).is_ok_and(fits)
                && File::open(path)
                    .and_then(|mut file| sha256(&mut file))
                    .is_ok_and(|hash| hash == self.hash)
        };
        let snapshots = self.repository.snapshots().read_dir().into_iter().flatten().flatten();
        let Some(twin) = snapshots.map(|snapshot| snapshot.path().join(file)).find(is_same) else {
            return Ok(false);
        };
        self.duplicate(&twin, &self.path()).map(|()| true)
    }

    /// Puts it in a snapshot. Without symlinks a new blob moves there, since nothing links to it.
    pub fn place(&self, commit: &str, file: &str, is_new: bool) -> io::Result<()> {
        let target = self.repository.snapshot(commit).join(file);
        // A link whose blob was deleted may be in the way.
        _ = fs::remove_file(&target);
        create_parent(&target)?;
        if self.link(commit, file) {
            Ok(())
        } else if is_new {
            fs::rename(self.path(), target)
        } else {
            self.duplicate(&self.path().canonicalize()?, &target)
        }
    }

    /// Gives a snapshot a symlink to it, and says whether that could be done.
    pub fn link(&self, commit: &str, file: &str) -> bool {
        let target = self.repository.snapshot(commit).join(file);
        let depth = Path::new(file).components().filter(|part| *part != Component::CurDir).count();
        let relative = PathBuf::from_iter(vec![".."; depth + 1]).join("blobs").join(&self.hash);
        let link = || create_parent(&target).and_then(|()| symlink(relative, &target));
        self.repository.hub.symlinks && link().is_ok()
    }

    /// A hard link, or a copy on a file system that has none.
    fn duplicate(&self, from: &Path, to: &Path) -> io::Result<()> {
        let copy = |_| fs::copy(from, self.partial()).and_then(|_| fs::rename(self.partial(), to));
        fs::hard_link(from, to).or_else(copy)
    }
}

pub(super) fn sha256(file: &mut File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    file.rewind()?;
    io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

//! Replaces a file atomically, and leaves it otherwise as a write in place would.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The new contents of a file. Dropped, it leaves no trace.
pub(crate) struct Replacement {
    file: NamedTempFile,
    target: PathBuf,
    replaced: Option<Metadata>,
}

impl Replacement {
    pub fn begin(path: &Path) -> io::Result<Self> {
        let (target, replaced) = follow_links(path)?;
        if replaced.as_ref().is_some_and(|replaced| !replaced.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut options = File::options();
        options.write(true).create_new(true);
        // What is to be private must not be readable while it is written.
        #[cfg(unix)]
        options.mode(if replaced.is_some() { 0o600 } else { 0o666 });
        let folder = target.parent().unwrap_or(&target);
        let file = tempfile::Builder::new().make_in(folder, |path| options.open(path))?;
        Ok(Self { file, target, replaced })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    pub fn commit(self) -> io::Result<()> {
        let file = self.file.as_file();
        if let Some(replaced) = self.replaced {
            #[cfg(unix)]
            {
                // Only root may give a file away, and others only to a group that they are in.
                _ = fchown(file, None, Some(replaced.gid()));
                _ = fchown(file, Some(replaced.uid()), None);
            }
            // A file system that has no modes refuses to set one.
            if file.metadata()?.permissions() != replaced.permissions() {
                file.set_permissions(replaced.permissions())?;
            }
        }
        file.sync_all()?;
        self.file.persist(self.target).map(drop).map_err(|failure| failure.error)
    }
}

/// Where a path leads, and what is there. Unlike `canonicalize`, it follows a dangling link.
fn follow_links(path: &Path) -> io::Result<(PathBuf, Option<Metadata>)> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        match fs::symlink_metadata(&path) {
            Ok(status) if status.is_symlink() => path.set_file_name(fs::read_link(&path)?),
            Ok(status) => return Ok((path, Some(status))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((path, None)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("its symlinks form a loop"))
}

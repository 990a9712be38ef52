//! Tells from a file's status whether its bytes have changed.

use std::fs::{self, File, Metadata};
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use crate::{Error, Result};

/// File times come from a coarse clock, which ticks at least this often.
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    inode: Inode,
}

/// All zeros on a system that has none.
#[derive(Clone, Copy, Debug, Default)]
struct Inode {
    number: u64,
    /// Unlike `modified`, it cannot be set back, as `cp -p` does.
    ctime: (i64, i64),
    /// The links, mode, owner and group. A change to these moves `ctime` too.
    attributes: (u64, u32, u32, u32),
}

impl Stamp {
    pub fn of(status: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = Inode {
            number: status.ino(),
            ctime: (status.ctime(), status.ctime_nsec()),
            attributes: (status.nlink(), status.mode(), status.uid(), status.gid()),
        };
        #[cfg(not(unix))]
        let inode = Inode::default();
        Self { length: status.len(), modified: status.modified().ok(), inode }
    }

    /// Waits out the tick in which the file was written, so that another write gets another time.
    pub fn settle(&self) {
        let age = self.modified.and_then(|modified| modified.elapsed().ok());
        if let Some(age) = age.filter(|_| !cfg!(fuzzing)) {
            thread::sleep(TICK.saturating_sub(age));
        }
    }

    /// Checks that `file`, which was opened at `path`, holds the bytes that were stamped.
    pub fn verify(&self, file: &File, path: &Path) -> Result<()> {
        let now = Self::of(&file.metadata().map_err(|cause| Error::io(path, cause))?);
        let is_same = now.length == self.length
            && now.modified == self.modified
            && now.inode.number == self.inode.number;
        let was_renamed = || {
            !fs::metadata(path).is_ok_and(|there| Self::of(&there).inode.number == now.inode.number)
        };
        let is_ctime_explained = || {
            now.inode.ctime == self.inode.ctime
                || now.inode.attributes != self.inode.attributes
                || was_renamed()
        };
        if is_same && is_ctime_explained() {
            Ok(())
        } else {
            Err(Error::Changed { path: path.into() })
        }
    }
}

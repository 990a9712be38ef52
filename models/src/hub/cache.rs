//! One model's folder in the cache: a snapshot of files for each commit, and a ref for each branch.

use std::fs;
use std::path::{Path, PathBuf};

use heapwise::formats::SafeTensors;

use super::name::Name;
use crate::files::folder::{CONFIG, WEIGHT_INDEX, WEIGHTS};
use crate::{Error, Result};

/// How many folders deep a repository's GGUF files are looked for.
const MAX_DEPTH: usize = 3;

pub(super) struct Repository<'a> {
    name: Name<'a>,
    folder: PathBuf,
}

pub(super) fn is_commit(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl<'a> Repository<'a> {
    pub fn new(cache: &Path, name: Name<'a>) -> Self {
        Self { name, folder: cache.join(format!("models--{}", name.id.replace('/', "--"))) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(self.name.branch())
    }

    /// Whether the name is of a commit, whose files never change.
    pub fn is_pinned(&self) -> bool {
        self.name.branch().len() == 40 && is_commit(self.name.branch())
    }

    /// The snapshot of the name's revision that was last fetched.
    pub fn last_snapshot(&self) -> Option<PathBuf> {
        if self.is_pinned() {
            return Some(self.snapshot(self.name.branch()));
        }
        let commit = fs::read_to_string(self.reference()).ok()?;
        is_commit(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    /// The folder or the GGUF file of the model, if its settings and all its weights are there.
    pub fn cached_model(&self) -> Option<PathBuf> {
        let snapshot = self.last_snapshot()?;
        let has = |file: &str| snapshot.join(file).exists();
        let has_shards = || {
            SafeTensors::files_in_index(snapshot.join(WEIGHT_INDEX))
                .is_ok_and(|files| files.iter().all(|file| has(file)))
        };
        if self.name.tag.is_none() && has(CONFIG) {
            return (has(WEIGHTS) || has_shards()).then_some(snapshot);
        }
        let parts = self.name.pick_gguf(&files_under(&snapshot, MAX_DEPTH)).ok()?;
        parts.iter().all(|part| has(part)).then(|| snapshot.join(&parts[0]))
    }

    /// Marks a commit as the one last fetched for the name's revision.
    pub fn remember(&self, commit: &str) -> Result<()> {
        let reference = self.reference();
        let refs = reference.parent().unwrap_or(&self.folder);
        let write = || fs::create_dir_all(refs).and_then(|()| fs::write(&reference, commit));
        if self.is_pinned() { Ok(()) } else { write() }.map_err(|cause| Error::Download {
            what: self.name.id.into(),
            problem: format!("cannot write in {}: {cause}", refs.display()),
        })
    }
}

/// The paths of the files from `folder`, as the hub writes them.
fn files_under(folder: &Path, depth: usize) -> Vec<String> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if depth > 0 && entry.path().is_dir() {
            let inner = files_under(&entry.path(), depth - 1);
            files.extend(inner.iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files
}

//! One model's folder in the cache, as huggingface_hub lays it out.
//!
//! | Path | Holds |
//! |---|---|
//! | `blobs/HASH` | The bytes of a file |
//! | `snapshots/COMMIT/FILE` | A symlink to a blob, or the file itself |
//! | `refs/BRANCH` | The commit that was last fetched |
//! | `.no_exist/COMMIT/FILE` | Nothing: it marks a file that the commit does not have |
//! | `trees/COMMIT.json` | huggingface_hub's listing, which is only read: ours lacks its Xet hashes |
//! | `heapwise/trees/COMMIT.json` | Our listing |
//! | `heapwise/history/BRANCH` | The commits that the ref has named, oldest first |

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use heapwise::formats::read_json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Hub;
use super::blobs::Blob;
use super::failure::Failure;
use super::listing::{Listing, is_hex};
use super::name::{Name, is_plain_path};
use crate::Result;

pub(super) struct Repository<'a> {
    pub hub: &'a Hub,
    pub name: Name<'a>,
    pub folder: PathBuf,
}

#[derive(Deserialize, Serialize)]
struct Tree {
    files: BTreeMap<String, Value>,
}

impl<'a> Repository<'a> {
    pub fn new(hub: &'a Hub, name: Name<'a>) -> Self {
        Self {
            hub,
            name,
            folder: hub.cache.join(format!("models--{}", name.id.replace('/', "--"))),
        }
    }

    pub fn snapshots(&self) -> PathBuf {
        self.folder.join("snapshots")
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.snapshots().join(commit)
    }

    pub fn locks(&self) -> PathBuf {
        self.hub.cache.join(".locks").join(self.folder.file_name().unwrap_or_default())
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(self.name.branch())
    }

    fn history(&self) -> PathBuf {
        self.folder.join("heapwise/history").join(self.name.branch().replace('/', "%2F"))
    }

    fn tree(&self, owner: &str, commit: &str) -> PathBuf {
        self.folder.join(owner).join("trees").join(format!("{commit}.json"))
    }

    fn absence_mark(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    /// Whether the name is of a commit, whose files never change.
    pub fn is_pinned(&self) -> bool {
        self.name.branch().len() == 40 && is_hex(self.name.branch())
    }

    /// The commits that were fetched for the name's revision, the latest first.
    pub fn commits(&self) -> Vec<String> {
        if self.is_pinned() {
            return vec![self.name.branch().into()];
        }
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (history, last) = (read(self.history()), read(self.reference()));
        let mut commits = Vec::new();
        for commit in history.lines().chain([last.trim()]).rev().map(String::from) {
            if is_hex(&commit) && !commits.contains(&commit) {
                commits.push(commit);
            }
        }
        commits
    }

    /// The names of all the files that a commit has on the hub, if they are known.
    pub fn listed_files(&self, commit: &str) -> Option<Vec<String>> {
        let read = |owner| read_json::<Tree>(self.tree(owner, commit)).ok();
        Some(read("heapwise").or_else(|| read(""))?.files.into_keys().collect())
    }

    /// A cache that is read-only does without.
    pub fn record_listing(&self, listing: &Listing) {
        let files = listing
            .siblings
            .iter()
            .map(|file| (file.rfilename.clone(), json!({"size": file.size})));
        _ = write(
            &self.tree("heapwise", &listing.sha),
            &json!(Tree { files: files.collect() }).to_string(),
        );
    }

    pub fn is_marked_absent(&self, commit: &str, file: &str) -> bool {
        self.absence_mark(commit, file).exists()
    }

    /// A cache that is read-only does without.
    pub fn mark_absent(&self, commit: &str, file: &str) {
        _ = write(&self.absence_mark(commit, file), "");
    }

    /// Points the name's ref at a commit. Its snapshot first gets the files that are cached
    /// already, since other clients look nowhere else when offline.
    pub fn advance_to(&self, listing: &Listing) -> Result<()> {
        if self.is_pinned() {
            return Ok(());
        }
        for file in listing.siblings.iter().filter(|file| is_plain_path(&file.rfilename)) {
            let blob = file.etag().map(|hash| Blob::new(self, hash));
            if let Some(blob) = blob.filter(|blob| blob.path().exists()) {
                blob.link(&listing.sha, &file.rfilename);
            }
        }
        let mut history = self.commits();
        history.retain(|commit| *commit != listing.sha && self.snapshot(commit).exists());
        history.reverse();
        history.push(listing.sha.clone());
        _ = write(&self.history(), &history.join("\n"));
        write(&self.reference(), &listing.sha).map_err(|cause| {
            Failure::Disk(cause).of(format!("{} into {}", self.name.id, self.hub.cache.display()))
        })
    }
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Replaces a small file atomically, unless it holds the text already.
fn write(path: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    create_parent(path)?;
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

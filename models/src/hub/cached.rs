//! Finds the model that a name means in the cache, where a snapshot holds only what was asked for.

use std::path::{Path, PathBuf};

use heapwise::formats::SafeTensors;

use super::OPTIONAL_FILES;
use super::cache::Repository;
use crate::files::folder::{CHAT_TEMPLATE, CONFIG, TOKENIZER, WEIGHT_INDEX, WEIGHTS};

/// How many folders deep a repository's GGUF files are looked for.
const MAX_DEPTH: usize = 3;

/// A model whose settings and weights are all there.
pub(super) struct Cached {
    pub commit: String,
    /// The folder or the GGUF file.
    pub path: PathBuf,
    /// Whether it is sure to be the model that was named, with every file that the hub has for it.
    pub is_whole: bool,
    /// The optional files that a listing has and the snapshot does not.
    pub missing: Vec<&'static str>,
}

impl Cached {
    /// Whether it would take text, and leave out the chat format without a sign.
    pub fn lacks_template(&self) -> bool {
        self.missing.contains(&CHAT_TEMPLATE) && !self.missing.contains(&TOKENIZER)
    }
}

impl Repository<'_> {
    /// The latest that is not known to lack a file, or else the latest.
    pub fn cached_model(&self) -> Option<Cached> {
        let commits = self.commits();
        let guide = commits.iter().find_map(|commit| self.listed_files(commit));
        let models = commits.iter().filter_map(|commit| self.model_in(commit, guide.as_deref()));
        models.min_by_key(|model| !model.missing.is_empty())
    }

    /// `guide` has the files of another commit, for want of this one's listing.
    pub fn model_in(&self, commit: &str, guide: Option<&[String]>) -> Option<Cached> {
        let (name, snapshot) = (self.name, self.snapshot(commit));
        let has = |file: &str| snapshot.join(file).exists();
        let own = self.listed_files(commit);
        let listed = own.as_deref().or(guide.filter(|_| name.tag.is_none()));
        let is_folder = listed.map_or(name.tag.is_none() && has(CONFIG), |files| {
            name.pick_safetensors(files).is_some()
        });
        if !is_folder {
            let present = files_under(&snapshot, MAX_DEPTH);
            let parts = name.pick_gguf(listed.unwrap_or(&present)).ok()?;
            return parts.iter().all(|part| has(part)).then(|| Cached {
                commit: commit.into(),
                path: snapshot.join(&parts[0]),
                // With no tag, the choice depends on files that were never fetched.
                is_whole: own.is_some() || name.tag.is_some(),
                missing: Vec::new(),
            });
        }
        let has_shards = || {
            SafeTensors::files_in_index(snapshot.join(WEIGHT_INDEX))
                .is_ok_and(|files| files.iter().all(|file| has(file)))
        };
        if !(has(CONFIG) && (has(WEIGHTS) || has_shards())) {
            return None;
        }
        let mut missing = OPTIONAL_FILES.to_vec();
        missing.retain(|file| !has(file) && !self.is_marked_absent(commit, file));
        let is_accounted_for = missing.is_empty() || own.is_some();
        missing.retain(|file| listed.is_some_and(|files| files.iter().any(|other| other == file)));
        let is_whole = is_accounted_for && missing.is_empty();
        Some(Cached { commit: commit.into(), path: snapshot, is_whole, missing })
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

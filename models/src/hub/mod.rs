//! Models from the Hugging Face hub, kept in the cache that its Python library uses.
//!
//! The `hf-hub` crate is not used. Version 1.0.0 keeps a damaged file, does not resume a broken
//! download, gives up on a 429 without waiting as `RateLimit` says, ignores `HF_HUB_OFFLINE`,
//! silently drops a token with an invisible character, and refuses a mirror that sends no ETag.
//! Offline, it loses one file once another has been fetched from a later commit.

mod blobs;
mod cache;
mod cached;
mod client;
mod download;
mod environment;
mod failure;
mod listing;
mod name;
mod proxy;
mod token;

use std::fmt;
use std::path::{Path, PathBuf};

use heapwise::formats::{Gguf, SafeTensors};

use crate::architecture::check_gguf_name;
use crate::files::folder::{
    ADDED_TOKENS, CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER,
    TOKENIZER_CONFIG, WEIGHT_INDEX, WEIGHTS,
};
use crate::{Error, ModelFiles, Progress, Result};
use cache::Repository;
use cached::Cached;
use client::{Client, Need};
use download::Downloader;
use failure::Failure;
use listing::Listing;
use name::Name;

/// The files that a model's folder need not have, but that count if it does.
const OPTIONAL_FILES: [&str; 6] =
    [GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, CHAT_TEMPLATE];

/// More than the header of a GGUF file with the largest vocabulary.
const HEADER_BYTES: u64 = 20 << 20;

/// Where models are fetched from, and where they are kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Hub {
    /// The address of the hub or of a mirror.
    pub endpoint: String,
    /// The folder that holds a `models--OWNER--NAME` for each model.
    pub cache: PathBuf,
    /// The access token, for gated and private models.
    pub token: Option<String>,
    /// Whether to use only what is in the cache.
    pub offline: bool,
    /// Whether to go through the proxy that `ALL_PROXY`, `HTTPS_PROXY` or `HTTP_PROXY` names, but
    /// for the hosts in `NO_PROXY`.
    pub system_proxy: bool,
    /// Whether a snapshot links to its files where the system allows, rather than holding them.
    pub symlinks: bool,
}

impl Hub {
    /// The public hub, with no token and no proxy.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        let endpoint = "https://huggingface.co".into();
        Self {
            endpoint,
            cache: cache.into(),
            token: None,
            offline: false,
            system_proxy: false,
            symlinks: true,
        }
    }

    /// Opens `model`: a folder or a GGUF file, or else a name on the hub.
    ///
    /// | Name | Model |
    /// |---|---|
    /// | `Qwen/Qwen3-0.6B` | Its safetensors weights, or else its only GGUF file, or else its Q4_K_M |
    /// | `Qwen/Qwen3-0.6B-GGUF:Q8_0` | The GGUF file with that quantisation, or with that name |
    /// | either, then `@v1.0` | The same from a branch, a tag or a commit |
    ///
    /// It is downloaded unless the cache holds all of it, and a download that was cut off resumes.
    /// A branch that is named, `@main` too, is brought up to date if the hub answers.
    pub fn open(
        &self,
        model: impl AsRef<Path>,
        mut progress: impl FnMut(Progress),
    ) -> Result<ModelFiles> {
        let Some(name) = Name::parse(model.as_ref()) else { return ModelFiles::open(model) };
        let repository = Repository::new(self, name);
        let cached = repository.cached_model();
        let is_refreshed = name.revision.is_some() && !repository.is_pinned();
        if let Some(cached) = cached.as_ref().filter(|cached| cached.is_whole && !is_refreshed) {
            return ModelFiles::open(&cached.path);
        }
        let fallback = cached.as_ref().filter(|cached| !cached.lacks_template());
        let need = if fallback.is_some() { Need::Optional } else { Need::Required };
        let asked = Client::new(self, name.id)
            .and_then(|client| Ok((client.list(name.branch(), need)?, client)));
        let (head, client) = match (asked, fallback) {
            (Ok(answer), _) => answer,
            // It may be out of date, or run only on token ids.
            (Err(_), Some(cached)) => return ModelFiles::open(&cached.path),
            (Err(failure), None) if cached.is_some() => {
                return Err(failure.of(format!("{CHAT_TEMPLATE} of {}", name.id)));
            }
            (Err(failure), None) => return Err(unlisted(name, failure)),
        };
        repository.record_listing(&head);
        let mut fetch = |listing: &Listing| {
            let (client, repository, progress) = (&client, &repository, &mut progress);
            fetch_model(name, Downloader { client, repository, listing, progress })
        };

        // What is cached is completed from its own commit, so that its weights stay as they are.
        if let Some(Cached { commit, .. }) = cached.filter(|_| !is_refreshed) {
            let earlier = (commit != head.sha).then(|| client.list(&commit, Need::Optional).ok());
            let earlier = earlier.flatten().inspect(|listing| repository.record_listing(listing));
            let own = earlier.iter().chain([&head]).find(|listing| listing.sha == commit);
            match (repository.model_in(&commit, Some(&head.files())), own) {
                (Some(cached), Some(own)) => {
                    return match fetch(own) {
                        // The cache may be read-only.
                        Err(Error::Download { .. }) if !cached.lacks_template() => {
                            ModelFiles::open(cached.path)
                        }
                        fetched => fetched,
                    };
                }
                (Some(cached), None) if cached.missing.is_empty() => {
                    return ModelFiles::open(cached.path);
                }
                _ => {}
            }
        }
        fetch(&head).and_then(|files| repository.advance_to(&head).map(|()| files))
    }

    /// A folder that holds some files of a model of any kind: `model` itself, or else the cache's
    /// copy of that id, into which the missing files are downloaded.
    pub fn files(
        &self,
        model: impl AsRef<Path>,
        files: &[&str],
        mut progress: impl FnMut(Progress),
    ) -> Result<PathBuf> {
        let Some(name) = Name::parse(model.as_ref()) else { return Ok(model.as_ref().into()) };
        let repository = Repository::new(self, name);
        let is_whole = |snapshot: &PathBuf| files.iter().all(|file| snapshot.join(file).exists());
        let commits = repository.commits();
        if let Some(snapshot) =
            commits.iter().map(|commit| repository.snapshot(commit)).find(is_whole)
        {
            return Ok(snapshot);
        }
        let unlisted = |failure| unlisted(name, failure);
        let client = &Client::new(self, name.id).map_err(unlisted)?;
        let listing = &client.list(name.branch(), Need::Required).map_err(unlisted)?;
        repository.record_listing(listing);
        if let Some(file) = files.iter().find(|file| !listing.has(file)) {
            return Err(lacks(name, &format!("no {file} for it")));
        }
        let mut downloader =
            Downloader { client, repository: &repository, listing, progress: &mut progress };
        files.iter().try_for_each(|file| downloader.fetch(file))?;
        repository.advance_to(listing).map(|()| repository.snapshot(&listing.sha))
    }
}

impl fmt::Debug for Hub {
    /// Leaves out the token.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hub({}, cached in {})", self.endpoint, self.cache.display())
    }
}

fn lacks(name: Name<'_>, what: &str) -> Error {
    Error::NoModel { name: name.id.into(), problem: format!("the hub has {what}") }
}

fn unlisted(name: Name<'_>, failure: Failure) -> Error {
    failure.of(format!("{} (no folder has that name)", name.id))
}

/// Downloads what a snapshot lacks of the model that the name means.
fn fetch_model(name: Name<'_>, mut downloader: Downloader<'_>) -> Result<ModelFiles> {
    let listing = downloader.listing;
    let snapshot = downloader.repository.snapshot(&listing.sha);
    if let Some(weights) = name.pick_safetensors(&listing.files()) {
        return fetch_folder(weights, &snapshot, downloader);
    }
    let parts = name.pick_gguf(&listing.files()).map_err(|lack| {
        let others = format!("no {WEIGHTS} or {WEIGHT_INDEX} for it, and ");
        lacks(name, &format!("{}{lack}", if name.tag.is_none() { &others } else { "" }))
    })?;
    // An unknown architecture or type of weight is refused here, before the bulk of any part.
    for part in &parts {
        let start = downloader.peek(part, HEADER_BYTES).unwrap_or_default();
        Gguf::preview(part, &start)?.as_deref().map_or(Ok(()), check_gguf_name)?;
    }
    parts.iter().try_for_each(|part| downloader.fetch(part))?;
    ModelFiles::open(snapshot.join(&parts[0]))
}

/// The same for a model as transformers saves it.
fn fetch_folder(
    weights: &str,
    snapshot: &Path,
    mut downloader: Downloader<'_>,
) -> Result<ModelFiles> {
    downloader.fetch(CONFIG)?;
    downloader.fetch_if_listed(GENERATION_CONFIG)?;
    // An unsupported model is refused here, before its large files.
    ModelFiles::open(snapshot)?;
    OPTIONAL_FILES.iter().try_for_each(|file| downloader.fetch_if_listed(file))?;
    downloader.fetch(weights)?;
    if weights == WEIGHT_INDEX {
        let shards = SafeTensors::files_in_index(snapshot.join(weights))?;
        shards.iter().try_for_each(|file| downloader.fetch(file))?;
    }
    ModelFiles::open(snapshot)
}

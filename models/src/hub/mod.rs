//! Models from the Hugging Face hub, kept in the cache that its Python library uses.

mod cache;
mod client;
mod name;

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use heapwise::formats::SafeTensors;

use crate::files::folder::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER, TOKENIZER_CONFIG,
    WEIGHT_INDEX, WEIGHTS,
};
use crate::{Error, ModelFiles, Progress, Result};
use cache::Repository;
use client::{Client, Listing};
use name::Name;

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
    /// Whether to go through the proxy that `ALL_PROXY`, `HTTPS_PROXY` or `HTTP_PROXY` names.
    pub system_proxy: bool,
}

impl Hub {
    /// The public hub, with no token and no proxy.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        let endpoint = "https://huggingface.co".into();
        Self { endpoint, cache: cache.into(), token: None, offline: false, system_proxy: false }
    }

    /// The settings that the hub's own tools take from `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`,
    /// `HF_TOKEN` (or a saved login), `HF_HUB_OFFLINE` and the proxy variables.
    pub fn from_env() -> Self {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let home = path("HF_HOME").unwrap_or_else(|| {
            let default = || env::home_dir().unwrap_or_default().join(".cache");
            path("XDG_CACHE_HOME").unwrap_or_else(default).join("huggingface")
        });
        let mut hub = Self::new(path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")));
        hub.endpoint = text("HF_ENDPOINT").unwrap_or(hub.endpoint);
        let token = text("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok());
        hub.token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        hub.offline = text("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        hub.system_proxy = true;
        hub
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
        let repository = Repository::new(&self.cache, name);
        let cached = repository.cached_model();
        if let Some(model) = &cached {
            let has_text = model.is_file()
                || [TOKENIZER, TOKENIZER_CONFIG].iter().all(|file| model.join(file).exists());
            let is_current = name.revision.is_none() || repository.is_pinned();
            if self.offline || (has_text && is_current) {
                return ModelFiles::open(model);
            }
        }
        let client = self.client(name)?;
        let listing = match (client.list(), cached) {
            (Ok(listing), _) => listing,
            // It may be out of date, or run only on token ids.
            (Err(_), Some(model)) => return ModelFiles::open(model),
            (Err(error), None) => return Err(error),
        };
        let snapshot = repository.snapshot(&listing.sha);
        let mut download = |file: &str| client.download(&listing, file, &snapshot, &mut progress);
        let weights = [WEIGHTS, WEIGHT_INDEX].into_iter().find(|file| listing.has(file));
        let files = match weights.filter(|_| name.tag.is_none()) {
            Some(weights) => fetch_folder(&listing, weights, &snapshot, &mut download)?,
            None => {
                let parts = name.pick_gguf(&listing.files()).map_err(|lack| {
                    let others = format!("no {WEIGHTS} or {WEIGHT_INDEX} for it, and ");
                    lacks(name, &format!("{}{lack}", if name.tag.is_none() { &others } else { "" }))
                })?;
                parts.iter().try_for_each(|part| download(part))?;
                ModelFiles::open(snapshot.join(&parts[0]))?
            }
        };
        repository.remember(&listing.sha).map(|()| files)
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
        let repository = Repository::new(&self.cache, name);
        let is_whole = |snapshot: &PathBuf| files.iter().all(|file| snapshot.join(file).exists());
        if let Some(snapshot) = repository.last_snapshot().filter(is_whole) {
            return Ok(snapshot);
        }
        let client = self.client(name)?;
        let listing = client.list()?;
        if let Some(file) = files.iter().find(|file| !listing.has(file)) {
            return Err(lacks(name, &format!("no {file} for it")));
        }
        let snapshot = repository.snapshot(&listing.sha);
        for file in files {
            client.download(&listing, file, &snapshot, &mut progress)?;
        }
        repository.remember(&listing.sha).map(|()| snapshot)
    }

    fn client<'a>(&'a self, name: Name<'a>) -> Result<Client<'a>> {
        if self.offline {
            let problem = format!("offline mode is on, and {} lacks it", self.cache.display());
            return Err(Error::Download { what: name.id.into(), problem });
        }
        Ok(Client::new(self, name))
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

/// Downloads what a snapshot lacks of a model as transformers saves it.
fn fetch_folder(
    listing: &Listing,
    weights: &str,
    snapshot: &Path,
    download: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<ModelFiles> {
    download(CONFIG)?;
    if listing.has(GENERATION_CONFIG) {
        download(GENERATION_CONFIG)?;
    }
    // An unsupported model is refused here, before its large files.
    let files = ModelFiles::open(snapshot)?;
    for file in [TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE] {
        if listing.has(file) {
            download(file)?;
        }
    }
    download(weights)?;
    if weights == WEIGHT_INDEX {
        let shards = SafeTensors::files_in_index(snapshot.join(weights))?;
        shards.iter().try_for_each(|file| download(file))?;
    }
    Ok(files)
}

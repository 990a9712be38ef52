//! Models from the Hugging Face hub, kept in the cache that its Python library uses.

mod client;

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use heapwise::formats::SafeTensors;

use crate::folder::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER, TOKENIZER_CONFIG,
    WEIGHT_INDEX, WEIGHTS,
};
use crate::{Error, ModelFolder, Progress, Result};
use client::Client;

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

    /// Opens `model`: a folder, or else an id such as `Qwen/Qwen3-0.6B`. An id is downloaded unless
    /// the cache holds all of it, and a download that was cut off resumes.
    pub fn open(
        &self,
        model: impl AsRef<Path>,
        mut progress: impl FnMut(Progress),
    ) -> Result<ModelFolder> {
        let model = model.as_ref();
        let Some(id) = model.to_str().filter(|name| is_id(name) && !model.exists()) else {
            return ModelFolder::open(model);
        };
        let repository = self.repository(id);
        let cached = cached_snapshot(&repository);
        if let Some(snapshot) = &cached {
            let has_text =
                [TOKENIZER, TOKENIZER_CONFIG].iter().all(|file| snapshot.join(file).exists());
            if has_text || self.offline {
                return ModelFolder::open(snapshot);
            }
        }
        let client = self.client(id)?;
        match (client.list(), cached) {
            (Ok(listing), _) => fetch(&client, &listing, &repository, &mut progress),
            // The model still runs on token ids.
            (Err(_), Some(snapshot)) => ModelFolder::open(snapshot),
            (Err(error), None) => Err(error),
        }
    }

    /// A folder that holds some files of a model of any kind: `model` itself, or else the cache's
    /// copy of that id, into which the missing files are downloaded.
    pub fn files(
        &self,
        model: impl AsRef<Path>,
        files: &[&str],
        mut progress: impl FnMut(Progress),
    ) -> Result<PathBuf> {
        let model = model.as_ref();
        let Some(id) = model.to_str().filter(|name| is_id(name) && !model.exists()) else {
            return Ok(model.into());
        };
        let repository = self.repository(id);
        let is_whole = |snapshot: &PathBuf| files.iter().all(|file| snapshot.join(file).exists());
        if let Some(snapshot) = last_snapshot(&repository).filter(is_whole) {
            return Ok(snapshot);
        }
        let client = self.client(id)?;
        let listing = client.list()?;
        if let Some(file) = files.iter().find(|file| !listing.has(file)) {
            let problem = format!("the hub has no {file} for it");
            return Err(Error::NoModel { name: id.into(), problem });
        }
        let snapshot = repository.join("snapshots").join(&listing.sha);
        for file in files {
            client.download(&listing.sha, file, &snapshot.join(file), &mut progress)?;
        }
        remember(&client, &listing, &repository).map(|()| snapshot)
    }

    fn repository(&self, id: &str) -> PathBuf {
        self.cache.join(format!("models--{}", id.replace('/', "--")))
    }

    fn client<'a>(&'a self, id: &'a str) -> Result<Client<'a>> {
        if self.offline {
            let problem = format!("offline mode is on, and {} lacks it", self.cache.display());
            return Err(Error::Download { what: id.into(), problem });
        }
        Ok(Client::new(self, id))
    }
}

impl fmt::Debug for Hub {
    /// Leaves out the token.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hub({}, cached in {})", self.endpoint, self.cache.display())
    }
}

fn is_id(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    let is_file = [".gguf", ".safetensors", ".json"].iter().any(|ending| name.ends_with(ending));
    !is_file && name.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

/// The folder of the revision last fetched.
fn last_snapshot(repository: &Path) -> Option<PathBuf> {
    let commit = fs::read_to_string(repository.join("refs/main")).ok()?;
    Some(repository.join("snapshots").join(commit.trim()))
}

/// That folder, if it has the config and all the weights.
fn cached_snapshot(repository: &Path) -> Option<PathBuf> {
    let snapshot = last_snapshot(repository)?;
    let has = |file: &str| snapshot.join(file).exists();
    let has_shards = || {
        SafeTensors::files_in_index(snapshot.join(WEIGHT_INDEX))
            .is_ok_and(|files| files.iter().all(|file| has(file)))
    };
    (has(CONFIG) && (has(WEIGHTS) || has_shards())).then_some(snapshot)
}

/// Downloads what a snapshot lacks, all from one commit.
fn fetch(
    client: &Client,
    listing: &client::Listing,
    repository: &Path,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFolder> {
    let snapshot = repository.join("snapshots").join(&listing.sha);
    let mut download =
        |file: &str| client.download(&listing.sha, file, &snapshot.join(file), progress);
    let Some(weights) = [WEIGHTS, WEIGHT_INDEX].into_iter().find(|file| listing.has(file)) else {
        let problem = format!("the hub has no {WEIGHTS} or {WEIGHT_INDEX} for it");
        return Err(Error::NoModel { name: client.id.into(), problem });
    };

    download(CONFIG)?;
    if listing.has(GENERATION_CONFIG) {
        download(GENERATION_CONFIG)?;
    }
    // An unsupported model is refused here, before its large files.
    let folder = ModelFolder::open(&snapshot)?;
    for file in [TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE] {
        if listing.has(file) {
            download(file)?;
        }
    }
    download(weights)?;
    if weights == WEIGHT_INDEX {
        SafeTensors::files_in_index(snapshot.join(weights))?
            .iter()
            .try_for_each(|file| download(file))?;
    }
    remember(client, listing, repository).map(|()| folder)
}

/// Marks a listing's revision as the one last fetched.
fn remember(client: &Client, listing: &client::Listing, repository: &Path) -> Result<()> {
    let refs = repository.join("refs");
    fs::create_dir_all(&refs).and_then(|()| fs::write(refs.join("main"), &listing.sha)).map_err(
        |cause| Error::Download {
            what: client.id.into(),
            problem: format!("cannot write in {}: {cause}", refs.display()),
        },
    )
}

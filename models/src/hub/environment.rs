//! The variables that the hub's own tools follow.

use std::path::PathBuf;
use std::{env, fs};

use super::{Hub, token};

impl Hub {
    /// The settings that the hub's own tools take from `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`,
    /// `HF_TOKEN` (or the login saved at `HF_TOKEN_PATH`), `HF_HUB_DISABLE_IMPLICIT_TOKEN`,
    /// `HF_HUB_OFFLINE`, `HF_HUB_DISABLE_SYMLINKS` and the proxy variables.
    pub fn from_env() -> Self {
        let home = path("HF_HOME").unwrap_or_else(|| {
            let default = || env::home_dir().unwrap_or_default().join(".cache");
            path("XDG_CACHE_HOME").unwrap_or_else(default).join("huggingface")
        });
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let mut hub = Self::new(cache.unwrap_or_else(|| home.join("hub")));
        hub.endpoint = text("HF_ENDPOINT").unwrap_or(hub.endpoint);
        if !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            let login = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
            let given = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN"));
            let saved = || token::clean(&fs::read_to_string(login).ok()?);
            hub.token = given.as_deref().and_then(token::clean).or_else(saved);
        }
        hub.offline = is_on("HF_HUB_OFFLINE");
        hub.symlinks = !is_on("HF_HUB_DISABLE_SYMLINKS");
        hub.system_proxy = true;
        hub
    }
}

/// An empty variable counts as unset.
pub(super) fn text(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// A leading `~` is expanded, since a Dockerfile or a `.env` file leaves it as it is.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    Some(expanded.unwrap_or(path))
}

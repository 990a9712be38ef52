//! Finds the architecture that a file names.

use std::any::TypeId;
use std::sync::{LazyLock, PoisonError, RwLock};

use heapwise::formats::Gguf;

use super::{Architecture, Names, Settings};
use crate::families::{Gemma3, Gemma4, GptOss, Llama, Phi3, Qwen3_5, Qwen3Moe};
use crate::{Config, Error, Result};

#[derive(Clone, Copy)]
struct Entry {
    id: TypeId,
    names: Names,
    from_json: fn(&str, &Settings) -> Result<Config>,
    from_gguf: fn(&str, &Settings, &Gguf) -> Result<Config>,
}

impl Entry {
    fn of<A: Architecture>() -> Self {
        fn join<A: Architecture>((config, architecture): (Config, A)) -> Config {
            config.with_architecture(architecture)
        }
        Self {
            id: TypeId::of::<A>(),
            names: A::names(),
            from_json: |model_type, settings| A::from_json(model_type, settings).map(join),
            from_gguf: |name, settings, file| A::from_gguf(name, settings, file).map(join),
        }
    }
}

static ENTRIES: LazyLock<RwLock<Vec<Entry>>> = LazyLock::new(|| {
    RwLock::new(vec![
        Entry::of::<Llama>(),
        Entry::of::<Qwen3Moe>(),
        Entry::of::<Qwen3_5>(),
        Entry::of::<Gemma3>(),
        Entry::of::<Gemma4>(),
        Entry::of::<GptOss>(),
        Entry::of::<Phi3>(),
    ])
});

/// Has every later load in this process know an architecture. For a name that several have, the last wins.
pub fn register<A: Architecture>() {
    let (new, mut entries) =
        (Entry::of::<A>(), ENTRIES.write().unwrap_or_else(PoisonError::into_inner));
    entries.retain(|entry| entry.id != new.id);
    entries.push(new);
}

fn entries() -> Vec<Entry> {
    ENTRIES.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// The model types, for a message.
pub(crate) fn supported() -> String {
    let types = entries().into_iter().flat_map(|entry| entry.names.json).map(|(name, _)| *name);
    Vec::from_iter(types.filter(|name| !name.ends_with("_text"))).join(", ")
}

/// Reads a `config.json` by the architecture that `model_type` and `architectures` agree on, where
/// each is given. `text` is the part of it about the text model.
pub(crate) fn of_json(settings: &Settings, text: &Settings) -> Result<Config> {
    let classes: Vec<&str> = settings.list("architectures")?;
    let model_type: Option<&str> = settings.get("model_type")?;
    let name = match (classes.join(", "), model_type) {
        (classes, None) if classes.is_empty() => {
            return Err(settings.error("model_type", "is missing, and so is architectures"));
        }
        (classes, Some(model_type)) => format!("{classes} ({model_type})").trim().into(),
        (classes, None) => classes,
    };
    let agrees = |(known_type, class): &&(&str, &str)| {
        let named = classes.iter().any(|given| given.eq_ignore_ascii_case(class));
        (named || classes.is_empty()) && model_type.is_none_or(|given| given == *known_type)
    };
    let read =
        |entry: &Entry| Some((entry.from_json)(entry.names.json.iter().find(agrees)?.0, text));
    entries().iter().rev().find_map(read).unwrap_or(Err(Error::UnknownArchitecture { name }))
}

pub(crate) fn of_gguf(name: &str, settings: &Settings, file: &Gguf) -> Result<Config> {
    (entry_for_gguf(name)?.from_gguf)(name, settings, file)
}

#[cfg(not(target_family = "wasm"))]
pub(crate) fn check_gguf_name(name: &str) -> Result<()> {
    entry_for_gguf(name).map(drop)
}

fn entry_for_gguf(name: &str) -> Result<Entry> {
    let found = entries().into_iter().rfind(|entry| entry.names.gguf.contains(&name));
    found.ok_or_else(|| Error::UnknownArchitecture { name: name.into() })
}

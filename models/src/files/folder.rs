//! The files that transformers saves.

use std::path::Path;

use heapwise::formats::SafeTensors;

use super::no_model;
use super::sampling::Defaults;
use crate::settings::Settings;
use crate::{Config, Result};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const ADDED_TOKENS: &str = "added_tokens.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const WEIGHT_INDEX: &str = "model.safetensors.index.json";

pub(super) fn read(folder: &Path) -> Result<(Config, Defaults)> {
    if !folder.join(CONFIG).exists() {
        let mut names = folder.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        if let Some(file) = names.find(|file| file.extension().is_some_and(|end| end == "gguf")) {
            let problem =
                format!("it has no {CONFIG}; name a GGUF file, such as {}", file.display());
            return Err(no_model(folder, problem));
        }
    }
    let settings = Settings::read(&folder.join(CONFIG))?;
    let mut config = Config::from_settings(&settings)?;
    let generation = Settings::read_optional(&folder.join(GENERATION_CONFIG))?;
    config.eos_tokens.extend(generation.list::<u32>("eos_token_id")?);
    // An older folder has its generation settings in the config.
    let has_own = folder.join(GENERATION_CONFIG).exists();
    Ok((config, Defaults::from_json(if has_own { &generation } else { &settings })?))
}

/// Maps the weights: the single file if there is one, as transformers does, else the index.
pub(crate) fn weights(folder: &Path) -> Result<SafeTensors> {
    let has = |file: &str| folder.join(file).exists();
    if let Some(file) = [WEIGHTS, WEIGHT_INDEX].into_iter().find(|file| has(file)) {
        return Ok(SafeTensors::open(folder.join(file))?);
    }
    let mut problem = format!("the weights are missing: no {WEIGHTS} or {WEIGHT_INDEX}");
    if has("pytorch_model.bin") || has("pytorch_model.bin.index.json") {
        problem += "; convert the PyTorch checkpoint there to safetensors";
    }
    Err(no_model(folder, problem))
}

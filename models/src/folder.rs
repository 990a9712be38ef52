//! A model as transformers saves it.

use std::path::{Path, PathBuf};

use heapwise::formats::SafeTensors;

use crate::settings::Settings;
use crate::{Config, Error, Result};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const WEIGHT_INDEX: &str = "model.safetensors.index.json";

/// A folder with a `config.json` that describes a supported model.
#[derive(Clone, Debug)]
pub struct ModelFolder {
    path: PathBuf,
    config: Config,
}

impl ModelFolder {
    /// Reads the folder's `config.json`, and the end tokens of its `generation_config.json`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if !path.is_dir() {
            let problem = match path.extension() {
                _ if !path.exists() => {
                    "there is no such folder, and a hub id has the form OWNER/NAME"
                }
                Some(extension) if extension == "gguf" => {
                    "GGUF files are not supported; use the model's safetensors weights"
                }
                _ => "this is a file; name the folder that holds config.json and the weights",
            };
            return Err(no_model(path, problem));
        }
        let mut config = Config::from_settings(&Settings::read(&path.join(CONFIG))?)?;
        let generation = Settings::read_optional(&path.join(GENERATION_CONFIG))?;
        config.eos_tokens.extend(generation.list::<u32>("eos_token_id")?);
        config.eos_tokens.sort_unstable();
        config.eos_tokens.dedup();
        Ok(Self { path: path.into(), config })
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The model's shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether there is a `tokenizer.json`.
    pub fn has_tokenizer(&self) -> bool {
        self.has(TOKENIZER)
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    /// Maps the weights: the single file if there is one, as transformers does, else the index.
    pub(crate) fn weights(&self) -> Result<SafeTensors> {
        if let Some(file) = [WEIGHTS, WEIGHT_INDEX].into_iter().find(|file| self.has(file)) {
            return Ok(SafeTensors::open(self.path.join(file))?);
        }
        let mut problem = format!("the weights are missing: no {WEIGHTS} or {WEIGHT_INDEX}");
        if self.has("pytorch_model.bin") || self.has("pytorch_model.bin.index.json") {
            problem += "; convert the PyTorch checkpoint there to safetensors";
        }
        Err(no_model(&self.path, problem))
    }
}

fn no_model(path: &Path, problem: impl Into<String>) -> Error {
    Error::NoModel { name: path.display().to_string(), problem: problem.into() }
}

//! A model on disk: a folder as transformers saves it, or a GGUF file.

pub(crate) mod folder;
pub(crate) mod gguf;
mod sampling;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use heapwise::DType;
use heapwise::formats::Gguf;
use heapwise::nn::Sampling;

use crate::{Config, Error, Result};
use sampling::Defaults;
pub use sampling::SamplingChoices;

/// The files of a supported model.
#[derive(Clone, Debug)]
pub struct ModelFiles {
    path: PathBuf,
    config: Config,
    defaults: Defaults,
    /// `None` for a folder.
    pub(crate) gguf: Option<Arc<Gguf>>,
    pub(crate) quantize: Option<DType>,
}

impl ModelFiles {
    /// Reads the settings of a folder, or of a GGUF file, which may be any part of a split one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ends_in = |extension: &str| path.extension().is_some_and(|own| own == extension);
        if !path.exists() {
            let problem = "there is no such folder or file, and a hub id has the form OWNER/NAME";
            return Err(no_model(path, problem));
        }
        let ((mut config, defaults), gguf) = if path.is_dir() {
            (folder::read(path)?, None)
        } else if ends_in("safetensors") || ends_in("json") {
            return Err(no_model(path, "name the folder that holds config.json and the weights"));
        } else {
            let file = Gguf::open(path)?;
            (gguf::read(path, &file)?, Some(Arc::new(file)))
        };
        config.eos_tokens.sort_unstable();
        config.eos_tokens.dedup();
        Ok(Self { path: path.into(), config, defaults, gguf, quantize: None })
    }

    /// The same model, whose matrices of floats are packed as q8_0 or q4_0 while they load. The
    /// embedding and output tables always get q8_0. A matrix stays as it is if it is quantised
    /// already, or if its rows are no multiple of 32 long.
    pub fn quantized(self, dtype: DType) -> Result<Self> {
        if ![DType::Q8_0, DType::Q4_0].contains(&dtype) {
            return Err(no_model(&self.path, format!("it can be made q8_0 or q4_0, not {dtype}")));
        }
        Ok(Self { quantize: Some(dtype), ..self })
    }

    /// Where the folder or the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The model's shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How its makers draw tokens, from `generation_config.json` or GGUF's `general.sampling`.
    /// Greedy if they do not say.
    pub fn sampling(&self) -> Sampling {
        self.defaults.sampling
    }

    /// The other settings there that would change the draws, such as `no_repeat_ngram_size`. They are
    /// not implemented, and [`SamplingChoices::resolve`] refuses them.
    pub fn unapplied_settings(&self) -> Vec<&'static str> {
        self.defaults.unapplied(self.defaults.sampling.temperature)
    }

    /// Whether there is a `tokenizer.json`, or a vocabulary in the GGUF file.
    pub fn has_tokenizer(&self) -> bool {
        match &self.gguf {
            Some(file) => file.keys().any(|key| key == gguf::TOKENS),
            None => self.path.join(folder::TOKENIZER).exists(),
        }
    }
}

pub(crate) fn no_model(path: &Path, problem: impl Into<String>) -> Error {
    Error::NoModel { name: path.display().to_string(), problem: problem.into() }
}

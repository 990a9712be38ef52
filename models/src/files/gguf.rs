//! What a GGUF file says of a model beside its weights.

use std::path::Path;

use heapwise::formats::Gguf;

use super::sampling::Defaults;
use crate::settings::Settings;
use crate::text::SpecialTokens;
use crate::{Config, Result};

pub(crate) const ROPE_DIVISORS: &str = "rope_freqs.weight";
pub(crate) const TOKENS: &str = "tokenizer.ggml.tokens";

pub(super) fn read(path: &Path, gguf: &Gguf) -> Result<(Config, Defaults)> {
    let mut config = Config::from_gguf(path, gguf)?;
    let tokens: Vec<String> = gguf.metadata(TOKENS)?.unwrap_or_default();
    config.eos_tokens = SpecialTokens::read(gguf, &tokens)?.ends;
    Ok((config, Defaults::from_gguf(&Settings::of_gguf(path, gguf, "general.sampling.")?)?))
}

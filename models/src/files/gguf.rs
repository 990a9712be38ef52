//! The names that a GGUF file gives to a model's parts.

use std::path::Path;

use heapwise::formats::Gguf;

use super::sampling::Defaults;
use crate::decoder::split_name;
use crate::settings::Settings;
use crate::text::SpecialTokens;
use crate::{Config, Result};

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const OUTPUT: &str = "output.weight";
pub(crate) const ROPE_DIVISORS: &str = "rope_freqs.weight";
pub(crate) const TOKENS: &str = "tokenizer.ggml.tokens";

/// The start of a weight's name in a Hugging Face checkpoint, after its layer, and in GGUF.
const NAMES: [(&str, &str); 14] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub(super) fn read(path: &Path, gguf: &Gguf) -> Result<(Config, Defaults)> {
    let mut config = Config::from_gguf(path, gguf)?;
    let tokens: Vec<String> = gguf.metadata(TOKENS)?.unwrap_or_default();
    config.eos_tokens = SpecialTokens::read(gguf, &tokens)?.ends;
    Ok((config, Defaults::from_gguf(&Settings::of_gguf(path, gguf, "general.sampling.")?)?))
}

pub(crate) fn tensor_name(name: &str) -> String {
    let (layer, rest) = split_name(name);
    let renamed = NAMES.iter().find_map(|(from, to)| Some([to, rest.strip_prefix(from)?].concat()));
    let renamed = renamed.unwrap_or_else(|| rest.into());
    match layer {
        Some(layer) => format!("blk.{layer}.{renamed}"),
        None => renamed,
    }
}

//! The names that a GGUF file gives to a model's parts.

use std::path::Path;

use heapwise::formats::Gguf;

use super::sampling::Defaults;
use crate::decoder::split_name;
use crate::settings::Settings;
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

/// A file holds one end token, where its source may have listed several. These end a turn too.
const ENDS_OF_TURN: [&str; 5] =
    ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

pub(super) fn read(path: &Path, gguf: &Gguf) -> Result<(Config, Defaults)> {
    let mut config = Config::from_gguf(path, gguf)?;
    for kind in ["eos", "eot", "eom"] {
        config.eos_tokens.extend(special_token(gguf, kind)?);
    }
    let tokens: Vec<String> = gguf.metadata(TOKENS)?.unwrap_or_default();
    let ends = tokens.iter().zip(0..).filter(|(token, _)| ENDS_OF_TURN.contains(&token.as_str()));
    config.eos_tokens.extend(ends.map(|(_, id): (_, u32)| id));
    Ok((config, Defaults::from_gguf(&Settings::of_gguf(path, gguf, "general.sampling.")?)?))
}

/// The id of a token such as `bos`.
pub(crate) fn special_token(gguf: &Gguf, kind: &str) -> Result<Option<u32>> {
    let id: Option<i64> = gguf.metadata(&format!("tokenizer.ggml.{kind}_token_id"))?;
    Ok(id.and_then(|id| id.try_into().ok()))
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

//! The metadata of a GGUF file, as llama.cpp reads it. What has no key shows in the tensors.

use std::path::Path;

use heapwise::DType;
use heapwise::formats::Gguf;
use heapwise::nn::{Activation, RopeLayout};

use super::{Config, RopeScaling, Yarn};
use crate::files::gguf::{EMBEDDING, OUTPUT, ROPE_DIVISORS};
use crate::settings::Settings;
use crate::{Error, Result};

/// Keys that change the result, the number with which each does not, and what it asks for.
const UNIMPLEMENTED: [(&str, f64, &str); 13] = [
    ("expert_count", 0.0, "a mixture of experts"),
    ("attention.scale", 0.0, "another scale of attention"),
    ("attention.clamp_kqv", 0.0, "clamped projections"),
    ("attention.max_alibi_bias", 0.0, "ALiBi"),
    ("attention.temperature_scale", 0.0, "queries that grow with position"),
    ("attn_logit_softcapping", 0.0, "capped scores"),
    ("final_logit_softcapping", 0.0, "capped logits"),
    ("embedding_scale", 1.0, "scaled embeddings"),
    ("residual_scale", 1.0, "scaled residuals"),
    ("logit_scale", 1.0, "scaled logits"),
    ("rope.scaling.attn_factor", 1.0, "scaled queries and keys"),
    ("rope.scaling.yarn_ext_factor", 1.0, "a partial YaRN"),
    ("rope.scaling.yarn_log_multiplier", 0.0, "another sharpening in YaRN"),
];

impl Config {
    /// It has no end tokens yet.
    pub(crate) fn from_gguf(path: &Path, gguf: &Gguf) -> Result<Self> {
        let general = Settings::of_gguf(path, gguf, "general.")?;
        let name: &str = general.require("architecture")?;
        // Mistral's files say llama.
        let rope_layout = match name {
            "llama" => RopeLayout::Interleaved,
            "qwen2" | "qwen3" => RopeLayout::HalfSplit,
            _ => return Err(Error::UnknownArchitecture { name: name.into() }),
        };
        if general.get("type")? == Some("adapter") {
            return Err(general.unsupported("type", "a LoRA over another model"));
        }
        let settings = Settings::of_gguf(path, gguf, &format!("{name}."))?;
        let hidden_size: usize = settings.require("embedding_length")?;
        let heads: usize = settings.require("attention.head_count")?;
        let head_dim = settings.get("attention.key_length")?.unwrap_or(hidden_size / heads.max(1));
        refuse_unimplemented(&settings, head_dim)?;
        let positions = settings.require("context_length")?;
        let rope_scaling = rope_scaling(&settings, positions)?;
        let config = Self {
            vocab_size: gguf.get(EMBEDDING)?.shape.first().copied().unwrap_or(0),
            hidden_size,
            intermediate_size: settings.require("feed_forward_length")?,
            layers: settings.require("block_count")?,
            heads,
            kv_heads: settings.get("attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            max_positions: rope_scaling.reach(positions),
            sliding_window: settings.get("attention.sliding_window")?.filter(|&window| window > 0),
            norm_eps: settings.require("attention.layer_norm_rms_epsilon")?,
            activation: Activation::Silu,
            rope_theta: settings.get("rope.freq_base")?.unwrap_or(10_000.0),
            rope_scaling,
            rope_divisors: rope_divisors(gguf)?,
            rope_layout,
            qk_norm: name == "qwen3",
            qkv_bias: gguf.contains("blk.0.attn_q.bias"),
            attention_output_bias: gguf.contains("blk.0.attn_output.bias"),
            mlp_bias: gguf.contains("blk.0.ffn_up.bias"),
            tied_embeddings: !gguf.contains(OUTPUT),
            eos_tokens: Vec::new(),
        };
        config.validate(settings.file()).map(|()| config)
    }
}

fn refuse_unimplemented(settings: &Settings, head_dim: usize) -> Result<()> {
    let widths = [
        ("attention.value_length", head_dim as f64, "values of another width than keys"),
        ("rope.dimension_count", head_dim as f64, "rotating part of a head"),
    ];
    for (key, neutral, feature) in UNIMPLEMENTED.into_iter().chain(widths) {
        if settings.get(key)?.is_some_and(|value: f64| value != neutral) {
            return Err(settings.unsupported(key, feature));
        }
    }
    if settings.get("attention.causal")? == Some(false) {
        return Err(settings.unsupported("attention.causal", "attention in both directions"));
    }
    Ok(())
}

fn rope_scaling(settings: &Settings, positions: usize) -> Result<RopeScaling> {
    const TYPE: &str = "rope.scaling.type";
    let key = ["rope.scaling.factor", "rope.scale_linear"].into_iter().find(|key| {
        // A factor of 0 means that there is none.
        settings.value(key).is_some_and(|factor| factor.as_f64() != Some(0.0))
    });
    let factor = key.map(|key| settings.require_above(key, 0.0)).transpose()?;
    match (settings.get(TYPE)?.unwrap_or("linear"), factor) {
        ("none", _) | ("linear" | "yarn", None) => Ok(RopeScaling::None),
        ("linear", Some(factor)) => Ok(RopeScaling::Linear { factor }),
        ("yarn", Some(factor)) => {
            let original = settings.get("rope.scaling.original_context_length")?;
            let usual = Yarn::new(factor, original.unwrap_or(positions));
            let given = |key: &str| settings.above(&format!("rope.scaling.yarn_{key}"), 0.0);
            Ok(RopeScaling::Yarn(Yarn {
                beta_fast: given("beta_fast")?.unwrap_or(usual.beta_fast),
                beta_slow: given("beta_slow")?.unwrap_or(usual.beta_slow),
                attention_factor: given("attn_factor")?.unwrap_or(usual.attention_factor),
                ..usual
            }))
        }
        _ => Err(settings.unsupported(TYPE, "a scaling other than linear or yarn")),
    }
}

fn rope_divisors(gguf: &Gguf) -> Result<Vec<f32>> {
    if !gguf.contains(ROPE_DIVISORS) {
        return Ok(Vec::new());
    }
    let stored = gguf.get(ROPE_DIVISORS)?;
    // In any other type they are no positive numbers, which `validate` refuses.
    let floats = stored.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let divisors =
        if stored.dtype == DType::F32 { floats.take(super::MAX_SIZE).collect() } else { vec![0.0] };
    stored.verify()?;
    Ok(divisors)
}

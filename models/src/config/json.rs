//! `config.json`, as versions 4 and 5 of transformers write it. A setting that is left out takes
//! the default of the architecture there.

use heapwise::nn::{Activation, RopeLayout};

use super::{Config, rope};
use crate::settings::Settings;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Architecture {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}
use Architecture::{Llama, Mistral, Qwen2, Qwen3};

impl Architecture {
    /// Each with its `model_type` and its class.
    const ALL: [(Self, &str, &str); 4] = [
        (Llama, "llama", "LlamaForCausalLM"),
        (Mistral, "mistral", "MistralForCausalLM"),
        (Qwen2, "qwen2", "Qwen2ForCausalLM"),
        (Qwen3, "qwen3", "Qwen3ForCausalLM"),
    ];

    /// The architecture that `model_type` and `architectures` agree on, where each is given.
    fn of(settings: &Settings) -> Result<Self> {
        let classes: Vec<&str> = settings.list("architectures")?;
        let model_type: Option<&str> = settings.get("model_type")?;
        let name = match (classes.join(", "), model_type) {
            (classes, None) if classes.is_empty() => {
                return Err(settings.error("model_type", "is missing, and so is architectures"));
            }
            (classes, Some(model_type)) => format!("{classes} ({model_type})").trim().into(),
            (classes, None) => classes,
        };
        let found = Self::ALL.into_iter().find(|(_, known_type, class)| {
            let named = classes.iter().any(|given| given.eq_ignore_ascii_case(class));
            (named || classes.is_empty()) && model_type.is_none_or(|given| given == *known_type)
        });
        found.map(|(architecture, ..)| architecture).ok_or(Error::UnknownArchitecture { name })
    }
}

impl Config {
    /// Parses the text of a `config.json`. A setting that would change the result
    /// and is not implemented is an error that names it.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_settings(&Settings::parse("config", json)?)
    }

    pub(crate) fn from_settings(settings: &Settings) -> Result<Self> {
        let architecture = Architecture::of(settings)?;
        let hidden_size: usize = settings.require("hidden_size")?;
        let heads: usize = settings.require("num_attention_heads")?;
        let layers = settings.require("num_hidden_layers")?;
        let (default_positions, default_kv_heads, default_head_dim) = match architecture {
            Llama => (2048, heads, None),
            Mistral => (131_072, 8, None),
            Qwen2 => (32_768, heads, None),
            Qwen3 => (32_768, heads, Some(128)),
        };
        let positions = settings.get("max_position_embeddings")?.unwrap_or(default_positions);
        let (rope_theta, rope_scaling) = rope::parse(settings, positions)?;
        let head_dim = settings.get("head_dim")?.or(default_head_dim);
        let attention_bias =
            matches!(architecture, Llama | Qwen3) && settings.flag("attention_bias")?;
        let config = Self {
            vocab_size: settings.require("vocab_size")?,
            hidden_size,
            intermediate_size: settings.require("intermediate_size")?,
            layers,
            heads,
            kv_heads: settings.get("num_key_value_heads")?.unwrap_or(default_kv_heads),
            head_dim: head_dim.unwrap_or(hidden_size / heads.max(1)),
            max_positions: rope_scaling.reach(positions),
            sliding_window: sliding_window(settings, architecture, layers)?,
            norm_eps: settings.get("rms_norm_eps")?.unwrap_or(1e-6),
            activation: activation(settings)?,
            rope_theta,
            rope_scaling,
            rope_divisors: Vec::new(),
            rope_layout: RopeLayout::HalfSplit,
            qk_norm: architecture == Qwen3,
            qkv_bias: attention_bias || architecture == Qwen2,
            attention_output_bias: attention_bias,
            mlp_bias: architecture == Llama && settings.flag("mlp_bias")?,
            tied_embeddings: settings.flag("tie_word_embeddings")?,
            eos_tokens: settings.list("eos_token_id")?,
        };
        config.validate(settings.file())?;
        refuse_unimplemented(settings)?;
        Ok(config)
    }
}

fn activation(settings: &Settings) -> Result<Activation> {
    match settings.get("hidden_act")?.unwrap_or("silu") {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_pytorch_tanh" | "gelu_new" | "gelu_fast" => Ok(Activation::GeluTanh),
        _ => Err(settings.unsupported("hidden_act", "an activation other than SiLU or tanh GELU")),
    }
}

fn sliding_window(
    settings: &Settings,
    architecture: Architecture,
    layers: usize,
) -> Result<Option<usize>> {
    const FULL: &str = "full_attention";
    const SLIDING: &str = "sliding_attention";
    let layer_types: Vec<&str> = settings.list("layer_types")?;
    if let Some(other) = layer_types.iter().find(|kind| ![FULL, SLIDING].contains(kind)) {
        return Err(settings.unsupported("layer_types", other));
    }
    let slides = match architecture {
        _ if !layer_types.is_empty() => layer_types.contains(&SLIDING),
        Llama | Mistral => true,
        Qwen2 | Qwen3 => {
            let full_layers: usize = settings.get("max_window_layers")?.unwrap_or(28);
            settings.flag("use_sliding_window")? && full_layers < layers
        }
    };
    // Here null, which is no window, differs from absent.
    let is_absent = settings.keys().all(|key| key != "sliding_window");
    let default = (is_absent && architecture != Llama).then_some(4096);
    if slides { Ok(settings.get("sliding_window")?.or(default)) } else { Ok(None) }
}

fn refuse_unimplemented(settings: &Settings) -> Result<()> {
    if settings.object("quantization_config")?.is_some() {
        return Err(settings.unsupported("quantization_config", "quantisation other than GGUF's"));
    }
    if settings.object("dual_chunk_attention_config")?.is_some() {
        return Err(settings.unsupported("dual_chunk_attention_config", "dual chunk attention"));
    }
    if settings.get("is_causal")? == Some(false) {
        return Err(settings.unsupported("is_causal", "attention in both directions"));
    }
    Ok(())
}

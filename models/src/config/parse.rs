//! `config.json`, as versions 4 and 5 of transformers write it. A setting that is left out takes
//! the default of the architecture there.

use heapwise::nn::Activation;

use super::{Config, RopeScaling, rope};
use crate::settings::Settings;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Architecture {
    Llama,
    Qwen3,
}

impl Architecture {
    /// Each with its `model_type` and its class.
    const ALL: [(Self, &str, &str); 2] =
        [(Self::Llama, "llama", "LlamaForCausalLM"), (Self::Qwen3, "qwen3", "Qwen3ForCausalLM")];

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
    /// Parses the text of a Llama or Qwen3 `config.json`. A setting that would change the result
    /// and is not implemented is an error that names it.
    pub fn from_json(json: &str) -> Result<Self> {
        let values = serde_json::from_str(json).map_err(|error| Error::Setting {
            file: "config".into(),
            name: "the text".into(),
            problem: format!("is not a JSON object: {error}"),
        })?;
        Self::from_settings(&Settings::new("config", values))
    }

    pub(crate) fn from_settings(settings: &Settings) -> Result<Self> {
        let qwen3 = Architecture::of(settings)? == Architecture::Qwen3;
        let hidden_size: usize = settings.require("hidden_size")?;
        let heads: usize = settings.require("num_attention_heads")?;
        let default_head_dim = if qwen3 { 128 } else { hidden_size / heads.max(1) };
        let default_positions = if qwen3 { 32_768 } else { 2048 };
        let positions = settings.get("max_position_embeddings")?.unwrap_or(default_positions);
        let (rope_theta, rope_scaling) = rope::parse(settings, positions)?;
        let config = Self {
            vocab_size: settings.require("vocab_size")?,
            hidden_size,
            intermediate_size: settings.require("intermediate_size")?,
            layers: settings.require("num_hidden_layers")?,
            heads,
            kv_heads: settings.get("num_key_value_heads")?.unwrap_or(heads),
            head_dim: settings.get("head_dim")?.unwrap_or(default_head_dim),
            max_positions: match rope_scaling {
                // Such a config gives the length from before the scaling.
                RopeScaling::Linear { factor } => (positions as f64 * factor) as usize,
                _ => positions,
            },
            norm_eps: settings.get("rms_norm_eps")?.unwrap_or(1e-6),
            activation: activation(settings)?,
            rope_theta,
            rope_scaling,
            qk_norm: qwen3,
            attention_bias: settings.flag("attention_bias")?,
            mlp_bias: !qwen3 && settings.flag("mlp_bias")?,
            tied_embeddings: settings.flag("tie_word_embeddings")?,
            eos_tokens: settings.list("eos_token_id")?,
        };
        config.validate(settings.file())?;
        refuse_unimplemented(settings, &config, qwen3)?;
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

fn refuse_unimplemented(settings: &Settings, config: &Config, qwen3: bool) -> Result<()> {
    const WINDOW: &str = "sliding-window attention";
    if settings.object("quantization_config")?.is_some() {
        return Err(settings.unsupported("quantization_config", "quantised weights"));
    }
    if settings.get("is_causal")? == Some(false) {
        return Err(settings.unsupported("is_causal", "attention in both directions"));
    }
    let layer_types: Vec<&str> = settings.list("layer_types")?;
    if let Some(other) = layer_types.iter().find(|&&kind| kind != "full_attention") {
        return Err(settings.unsupported("layer_types", other));
    }
    if !layer_types.is_empty() {
        return Ok(());
    }
    if qwen3 {
        let full_layers: usize = settings.get("max_window_layers")?.unwrap_or(28);
        if settings.flag("use_sliding_window")? && full_layers < config.layers {
            return Err(settings.unsupported("use_sliding_window", WINDOW));
        }
    } else if settings.get("sliding_window")?.is_some_and(|n: usize| n < config.max_positions) {
        return Err(settings.unsupported("sliding_window", WINDOW));
    }
    Ok(())
}

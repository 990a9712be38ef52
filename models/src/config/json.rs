//! `config.json`, as versions 4 and 5 of transformers write it.

use heapwise::nn::{Activation, RopeLayout};
use serde_json::{Value, json};

use super::{Config, LayerType, Rope};
use crate::Result;
use crate::settings::Settings;

impl Config {
    /// Parses the text of a `config.json`. A setting that would change the result
    /// and is not implemented is an error that names it.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_settings(&Settings::parse("config", json)?)
    }

    pub(crate) fn from_settings(settings: &Settings) -> Result<Self> {
        // A multimodal model keeps a few settings of its text model outside that one's own.
        let outer = ["tie_word_embeddings", "quantization_config"];
        let outer: Value =
            outer.into_iter().filter_map(|key| Some((key, settings.value(key)?.clone()))).collect();
        let text = settings.object("text_config")?.map(|text| text.with(outer));
        let mut config = crate::architecture::of_json(settings, text.as_ref().unwrap_or(settings))?;
        if text.is_some() {
            config.eos_tokens.extend(settings.list::<u32>("eos_token_id")?);
        }
        config.validate(settings.file()).map(|()| config)
    }

    /// For an [`Architecture`](crate::architecture::Architecture): reads the settings that most have,
    /// with Llama's defaults, and refuses those that none implements. It gives a Llama.
    pub fn read_json(settings: &Settings) -> Result<Self> {
        let hidden_size: usize = settings.require("hidden_size")?;
        let heads: usize = settings.require("num_attention_heads")?;
        let positions = settings.get("max_position_embeddings")?.unwrap_or(2048);
        let attention_bias = settings.flag("attention_bias")?;
        let mut config = Self {
            vocab_size: settings.require("vocab_size")?,
            hidden_size,
            intermediate_size: settings.require("intermediate_size")?,
            layers: settings.require("num_hidden_layers")?,
            heads,
            kv_heads: settings.get("num_key_value_heads")?.unwrap_or(heads),
            head_dim: settings.get("head_dim")?.unwrap_or(hidden_size / heads.max(1)),
            max_positions: positions,
            sliding_window: settings.get("sliding_window")?.filter(|&window| window > 0),
            norm_eps: settings.get("rms_norm_eps")?.unwrap_or(1e-6),
            activation: activation(settings)?,
            rope_layout: RopeLayout::HalfSplit,
            qkv_bias: attention_bias,
            attention_output_bias: attention_bias,
            tied_embeddings: settings.flag("tie_word_embeddings")?,
            eos_tokens: settings.list("eos_token_id")?,
            ..Self::plain()
        };
        config.validate(settings.file())?;
        config.set_rope(Rope::read(settings, positions, config.head_dim)?);
        config.max_positions = config.rope_scaling.reach(positions);
        config.validate(settings.file())?;
        refuse_unimplemented(settings)?;
        Ok(config)
    }

    /// Reads `layer_types`, which may name full attention and one `other` type. If that is absent, `is_full`
    /// says which layers are which.
    pub fn read_layer_types(
        &mut self,
        settings: &Settings,
        other: LayerType,
        is_full: impl Fn(usize) -> bool,
    ) -> Result<()> {
        const KEY: &str = "layer_types";
        let (names, full): (Vec<&str>, _) = (settings.list(KEY)?, LayerType::Full.name());
        if let Some(name) = names.iter().find(|name| ![full, other.name()].contains(name)) {
            return Err(settings.unsupported(KEY, name));
        }
        if names.len() < self.layers && names.contains(&other.name()) {
            return Err(settings.error(KEY, format!("lists fewer than the {} layers", self.layers)));
        }
        self.set_layer_types(other, |layer| match names.is_empty() {
            true => is_full(layer),
            false => names.get(layer).is_none_or(|&name| name == full),
        });
        Ok(())
    }

    /// Refuses a partial rope and LongRoPE, for an architecture that transformers does not give them.
    pub fn require_plain_rope(&self, settings: &Settings) -> Result<()> {
        if self.long_rope.is_some() {
            let named = settings.with(json!({"rope_type": "longrope"}));
            return Err(named.unsupported("rope_type", "LongRoPE in this architecture"));
        }
        match self.rope_width {
            Some(_) => {
                Err(settings.unsupported("partial_rotary_factor", "rotating part of a head"))
            }
            None => Ok(()),
        }
    }
}

fn activation(settings: &Settings) -> Result<Activation> {
    match settings.get("hidden_act")?.unwrap_or("silu") {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_pytorch_tanh" | "gelu_new" | "gelu_fast" => Ok(Activation::GeluTanh),
        _ => Err(settings.unsupported("hidden_act", "an activation other than SiLU or tanh GELU")),
    }
}

fn refuse_unimplemented(settings: &Settings) -> Result<()> {
    if let Some(own) = settings.object("quantization_config")? {
        match own.require("quant_method")? {
            "mxfp4" => {}
            "fp8" if own.list::<usize>("weight_block_size")? == [128, 128] => {}
            "fp8" => return Err(own.unsupported("weight_block_size", "FP8 not in 128 by 128")),
            _ => return Err(own.unsupported("quant_method", "a method but mxfp4 and fp8")),
        }
    }
    if settings.object("dual_chunk_attention_config")?.is_some() {
        return Err(settings.unsupported("dual_chunk_attention_config", "dual chunk attention"));
    }
    if settings.get("is_causal")? == Some(false) {
        return Err(settings.unsupported("is_causal", "attention in both directions"));
    }
    Ok(())
}

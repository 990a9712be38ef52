//! Llama, Mistral, Qwen2 and Qwen3, which differ only in their settings.

use heapwise::formats::Gguf;
use heapwise::nn::RopeLayout;
use serde_json::json;

use crate::architecture::{Architecture, Blueprint, Names, Settings};
use crate::blocks::{
    self, ATTENTION_NORM, Attention, AttentionConfig, FEED_FORWARD_NORM, Mlp, Norm,
};
use crate::{Config, LayerType, Result};

#[derive(Debug)]
pub(crate) struct Llama;

impl Architecture for Llama {
    fn names() -> Names {
        let json = &[
            ("llama", "LlamaForCausalLM"),
            ("mistral", "MistralForCausalLM"),
            ("qwen2", "Qwen2ForCausalLM"),
            ("qwen3", "Qwen3ForCausalLM"),
        ];
        // Mistral's files say llama.
        Names { json, gguf: &["llama", "qwen2", "qwen3"] }
    }

    fn from_json(model_type: &str, settings: &Settings) -> Result<(Config, Self)> {
        let settings = &settings.with_defaults(match model_type {
            "llama" => json!({}),
            "mistral" => json!({
                "max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096,
            }),
            "qwen2" => json!({"max_position_embeddings": 32_768, "sliding_window": 4096}),
            _ => json!({"max_position_embeddings": 32_768, "sliding_window": 4096, "head_dim": 128}),
        });
        let mut config = Config::read_json(settings)?;
        config.require_plain_rope(settings)?;
        let has_bias = config.qkv_bias && ["llama", "qwen3"].contains(&model_type);
        (config.qkv_bias, config.attention_output_bias) =
            (has_bias || model_type == "qwen2", has_bias);
        config.mlp_bias = model_type == "llama" && settings.flag("mlp_bias")?;
        config.qk_norm = model_type == "qwen3";
        let full_layers = match model_type {
            // Programs differ on whether a Llama has a window, so it only limits the context.
            "llama" if settings.value("layer_types").is_none() => return Ok((config, Self)),
            "llama" | "mistral" => 0,
            _ if settings.flag("use_sliding_window")? => {
                settings.get("max_window_layers")?.unwrap_or(28)
            }
            _ => usize::MAX,
        };
        config.read_layer_types(settings, LayerType::Sliding, |layer| layer < full_layers)?;
        Ok((config, Self))
    }

    fn from_gguf(name: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        let mut config = Config::read_gguf(settings, file)?;
        config.qk_norm = name == "qwen3";
        if name == "llama" {
            config.rope_layout = RopeLayout::Interleaved;
        }
        Ok((config, Self))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        model.layers(|layer, index| {
            attention(layer, config, index);
            feed_forward(layer, config);
        });
        blocks::logits(model, config, embedding);
    }
}

/// Declares a layer's first block, and gives its attention.
pub(super) fn attention(layer: &mut Blueprint, config: &Config, index: usize) -> Attention {
    let norm = Norm::of_hidden(layer, config, ATTENTION_NORM);
    let attention = Attention::new(layer, config, AttentionConfig::new(config, index));
    attention.clone().into_block(layer, norm);
    attention
}

/// Declares its second, and gives its network.
pub(super) fn feed_forward(layer: &mut Blueprint, config: &Config) -> Mlp {
    let norm = Norm::of_hidden(layer, config, FEED_FORWARD_NORM);
    let mlp = Mlp::new(layer, config, config.intermediate_size);
    layer.feed_forward(move |x, cx| mlp.forward(&norm.forward(x, cx)?, cx));
    mlp
}

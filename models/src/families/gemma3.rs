//! Gemma 3: most layers have a sliding window and a rope of their own, and each half of a layer has a
//! norm after it too.

use heapwise::formats::Gguf;
use heapwise::nn::Activation;
use serde_json::{Value, json};

use crate::architecture::{Architecture, Blueprint, Names, Settings};
use crate::blocks::{
    self, ATTENTION_NORM, Attention, AttentionConfig, Mlp, Norm, POST_ATTENTION_NORM,
};
use crate::{Config, LayerType, Result, Rope};

pub(super) const BEFORE_FEED_FORWARD: [&str; 2] = ["pre_feedforward_layernorm", "ffn_norm"];
pub(super) const AFTER_FEED_FORWARD: [&str; 2] = ["post_feedforward_layernorm", "post_ffw_norm"];
const LOCAL_THETA: f64 = 10_000.0;
/// The layers of the one size that does not scale its scores by the width of a head.
const LAYERS_OF_27B: usize = 62;

#[derive(Debug)]
pub(crate) struct Gemma3 {
    /// That of the sliding layers.
    local_rope: Rope,
    /// The scores are divided by its root.
    query_scalar: f64,
}

impl Architecture for Gemma3 {
    fn names() -> Names {
        let json =
            &[("gemma3", "Gemma3ForConditionalGeneration"), ("gemma3_text", "Gemma3ForCausalLM")];
        Names { json, gguf: &["gemma3"] }
    }

    fn from_json(_: &str, settings: &Settings) -> Result<(Config, Self)> {
        let settings = &settings.with_defaults(json!({
            "vocab_size": 262_208, "sliding_window": 4096, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
        }));
        if settings.value("attn_logit_softcapping").is_some() {
            return Err(settings.unsupported("attn_logit_softcapping", "capped scores"));
        }
        let (mut config, local_rope) = read_json(settings, None)?;
        config.require_plain_rope(settings)?;
        config.zero_centered_norms = true;
        let query_scalar = settings.require_above("query_pre_attn_scalar", 0.0)?;
        Ok((config, Self { local_rope, query_scalar }))
    }

    fn from_gguf(_: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        let mut config = read_gguf(settings, file)?;
        config.zero_centered_norms = true;
        let query_scalar = match config.layers {
            LAYERS_OF_27B => config.hidden_size / config.heads,
            _ => config.head_dim,
        } as f64;
        let local_rope = local_rope_of_gguf(settings, config.head_dim)?;
        Ok((config, Self { local_rope, query_scalar }))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, (config.hidden_size as f32).sqrt());
        model.layers(|layer, index| {
            let mut own = AttentionConfig::new(config, index);
            own.scale = self.query_scalar.sqrt().recip();
            if config.layer_type(index) == LayerType::Sliding {
                own.rope = self.local_rope.clone();
            }
            attention(layer, config, own);
            let before = Norm::of_hidden(layer, config, BEFORE_FEED_FORWARD);
            let mlp = Mlp::new(layer, config, config.intermediate_size);
            let after = Norm::of_hidden(layer, config, AFTER_FEED_FORWARD);
            layer.block(move |x, cx| {
                after.forward(&mlp.forward(&before.forward(x, cx)?, cx)?, cx)?.add(x)
            });
        });
        blocks::logits(model, config, embedding);
    }
}

/// Declares a layer's first block, and gives its attention.
pub(super) fn attention(layer: &mut Blueprint, config: &Config, own: AttentionConfig) -> Attention {
    let before = Norm::of_hidden(layer, config, ATTENTION_NORM);
    let declared = Attention::new(layer, config, own);
    let (attention, after) =
        (declared.clone(), Norm::of_hidden(layer, config, POST_ATTENTION_NORM));
    layer.block(move |x, cx| {
        let attended = attention.forward(&before.forward(x, cx)?, cx)?;
        after.forward(&attended, cx)?.add(cx.needed(x)?)
    });
    declared
}

/// What every Gemma has: the config, which describes its full layers, and the rope of its sliding ones.
/// Those have heads of `local_width`, if that is another.
pub(super) fn read_json(settings: &Settings, local_width: Option<usize>) -> Result<(Config, Rope)> {
    let activation = settings.get("hidden_activation")?.unwrap_or("gelu_pytorch_tanh");
    let settings = settings.with(json!({"hidden_act": activation})).with_defaults(json!({
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "tie_word_embeddings": true, "sliding_window_pattern": 6,
    }));
    // With "vision" only the tokens of an image see each other.
    let both_ways = settings.value("use_bidirectional_attention");
    if both_ways.is_some_and(|value| *value != false && *value != "vision") {
        return Err(
            settings.unsupported("use_bidirectional_attention", "attention in both directions")
        );
    }
    let ropes = settings.value("rope_parameters").unwrap_or(&Value::Null);
    let full =
        ropes.get("full_attention").or(ropes.get("sliding_attention").is_none().then_some(ropes));
    let mut config = Config::read_json(&settings.with(json!({"rope_parameters": full})))?;
    let local = settings.with(json!({
        "rope_parameters": ropes.get("sliding_attention"), "rope_scaling": null,
        "rope_theta": settings.get("rope_local_base_freq")?.unwrap_or(LOCAL_THETA),
    }));
    // Its scaling is how it was trained, and reaches no further.
    config.max_positions = settings.require("max_position_embeddings")?;
    let local_rope =
        Rope::read(&local, config.max_positions, local_width.unwrap_or(config.head_dim))?;
    let period = settings.size("sliding_window_pattern")?;
    config.read_layer_types(&settings, LayerType::Sliding, |layer| {
        (layer + 1).is_multiple_of(period)
    })?;
    Ok((finish(config, &settings)?, local_rope))
}

pub(super) fn read_gguf(settings: &Settings, file: &Gguf) -> Result<Config> {
    let mut config = Config::read_gguf(&settings.without(&["final_logit_softcapping"]), file)?;
    (config.activation, config.max_positions) =
        (Activation::GeluTanh, settings.require("context_length")?);
    config.read_gguf_windows(settings, 6)?;
    finish(config, settings)
}

pub(super) fn local_rope_of_gguf(settings: &Settings, width: usize) -> Result<Rope> {
    Ok(Rope::new(settings.above("rope.freq_base_swa", 0.0)?.unwrap_or(LOCAL_THETA), width))
}

fn finish(mut config: Config, settings: &Settings) -> Result<Config> {
    config.logit_cap = settings.get("final_logit_softcapping")?.filter(|&cap| cap != 0.0);
    (config.qk_norm, config.overflows_f16) = (true, true);
    Ok(config)
}

//! Phi-3 and Phi-4: a Llama whose files join the projections that share an input, with LongRoPE, and
//! perhaps with only a part of each head rotated.

use heapwise::formats::Gguf;
use serde_json::json;

use super::llama;
use crate::architecture::{Architecture, Blueprint, Names, Settings, Stored};
use crate::blocks;
use crate::config::gguf_floats;
use crate::{Config, LayerType, LongRope, Result};

#[derive(Debug)]
pub(crate) struct Phi3;

impl Architecture for Phi3 {
    fn names() -> Names {
        Names { json: &[("phi3", "Phi3ForCausalLM")], gguf: &["phi3"] }
    }

    fn from_json(_: &str, settings: &Settings) -> Result<(Config, Self)> {
        let mut settings =
            settings.without(&["attention_bias", "layer_types"]).with_defaults(json!({
                "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                "rms_norm_eps": 1e-5,
            }));
        // The first checkpoints have other names for LongRoPE.
        if let Some(mut rope) = settings.value("rope_scaling").cloned()
            && rope.get("long_factor").is_some()
        {
            rope["rope_type"] = "longrope".into();
            settings = settings.with(json!({"rope_scaling": rope}));
        }
        let mut config = Config::read_json(&settings)?;
        config.set_layer_types(LayerType::Sliding, |_| false);
        Ok((config, Self))
    }

    fn from_gguf(_: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        let read = ["rope.dimension_count", "rope.scaling.attn_factor", "rope.scaling.type"];
        let mut config = Config::read_gguf(&settings.without(&read), file)?;
        config.rope_width = settings.get("rope.dimension_count")?;
        if file.contains("rope_factors_long.weight") {
            config.rope_divisors = gguf_floats(file, "rope_factors_short.weight")?;
            config.long_rope = Some(LongRope {
                divisors: gguf_floats(file, "rope_factors_long.weight")?,
                original_positions: settings.require("rope.scaling.original_context_length")?,
                attention_factor: settings.above("rope.scaling.attn_factor", 0.0)?.unwrap_or(1.0),
            });
        }
        config.set_layer_types(LayerType::Sliding, |_| false);
        Ok((config, Self))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        if config.long_rope.is_some() {
            model.ignore(["rope_factors_long.weight", "rope_factors_short.weight"]);
        }
        let (queries, keys) = (config.heads * config.head_dim, config.kv_heads * config.head_dim);
        let units = config.intermediate_size;
        model.layers(|layer, index| {
            let attention = llama::attention(layer, config, index);
            let mlp = llama::feed_forward(layer, config);
            let qkv = (["self_attn.qkv_proj.weight", "attn_qkv.weight"], queries + 2 * keys);
            let gate_up = (["mlp.gate_up_proj.weight", "ffn_up.weight"], 2 * units);
            for (part, ([safetensors, gguf], rows), first) in [
                (Some(attention.q), qkv, 0),
                (attention.k, qkv, queries),
                (attention.v, qkv, queries + keys),
                (Some(mlp.gate), gate_up, 0),
                (Some(mlp.up), gate_up, units),
            ] {
                let Some(part) = part else { continue };
                for stored in [Stored::safetensors(safetensors), Stored::gguf(gguf)] {
                    layer.stored_as(part.weight, stored.part(0, first, rows));
                }
            }
        });
        blocks::logits(model, config, embedding);
    }
}

//! Qwen3 with a mixture of experts in place of the feed-forward network.

use heapwise::formats::Gguf;
use serde_json::json;

use super::llama;
use crate::architecture::{Architecture, Blueprint, Names, Settings};
use crate::blocks::{self, Experts, ExpertsConfig, FEED_FORWARD_NORM, Norm};
use crate::{Config, LayerType, Result};

#[derive(Debug)]
pub(crate) struct Qwen3Moe {
    experts: ExpertsConfig,
    /// The layers that keep a plain network.
    dense_layers: Vec<usize>,
}

impl Architecture for Qwen3Moe {
    fn names() -> Names {
        Names { json: &[("qwen3_moe", "Qwen3MoeForCausalLM")], gguf: &["qwen3moe"] }
    }

    fn from_json(_: &str, settings: &Settings) -> Result<(Config, Self)> {
        let settings = &settings.with_defaults(json!({
            "max_position_embeddings": 32_768, "num_key_value_heads": 4, "intermediate_size": 6144,
            "sliding_window": 4096, "decoder_sparse_step": 1, "moe_intermediate_size": 768,
            "num_experts": settings.value("num_local_experts").unwrap_or(&128.into()),
            "num_experts_per_tok": 8,
        }));
        let mut config = Config::read_json(settings)?;
        config.require_plain_rope(settings)?;
        config.qk_norm = true;
        let slides = settings.flag("use_sliding_window")?;
        config.set_layer_types(LayerType::Sliding, |_| !slides);

        let keys = ["num_experts", "num_experts_per_tok", "moe_intermediate_size"];
        let mut experts = ExpertsConfig::read(settings, keys)?;
        experts.normalize = settings.flag("norm_topk_prob")?;
        let (listed, step) =
            (settings.list::<usize>("mlp_only_layers")?, settings.size("decoder_sparse_step")?);
        let is_dense = |layer: &usize| listed.contains(layer) || !(layer + 1).is_multiple_of(step);
        let dense_layers = (0..config.layers).filter(is_dense).collect();
        Ok((config, Self { experts, dense_layers }))
    }

    fn from_gguf(_: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        let mut config = Config::read_gguf(&settings.without(&["expert_count"]), file)?;
        config.qk_norm = true;
        let experts = ExpertsConfig::read(settings, ExpertsConfig::GGUF_KEYS)?;
        let is_dense = |layer: &usize| file.contains(&format!("blk.{layer}.ffn_up.weight"));
        let dense_layers = (0..config.layers).filter(is_dense).collect();
        Ok((config, Self { experts, dense_layers }))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let (embedding, own) = (blocks::embed(model, config, 1.0), self.experts);
        model.layers(|layer, index| {
            llama::attention(layer, config, index);
            if self.dense_layers.contains(&index) {
                llama::feed_forward(layer, config);
                return;
            }
            let norm = Norm::of_hidden(layer, config, FEED_FORWARD_NORM);
            let router = own.router(layer, config, "mlp.gate", false);
            let experts = Experts::new(layer, config, "mlp.experts", own);
            layer.feed_forward(move |x, cx| {
                let normed = norm.forward(x, cx)?;
                experts.forward(&normed, &own.route(router, &normed, cx)?, cx)
            });
        });
        blocks::logits(model, config, embedding);
    }
}

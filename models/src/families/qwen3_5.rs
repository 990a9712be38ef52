//! Qwen3.5: most layers are Gated DeltaNet, and the others gated attention. Each has a plain
//! feed-forward network, or a mixture of experts and one expert that every token shares.

use heapwise::formats::Gguf;
use heapwise::nn::Activation;
use serde_json::json;

use crate::architecture::{Architecture, Blueprint, Names, Role, Settings};
use crate::blocks::{
    self, ATTENTION_NORM, Attention, AttentionConfig, DeltaNet, DeltaNetConfig, Experts,
    ExpertsConfig, Mlp, Norm, POST_ATTENTION_NORM, Projection,
};
use crate::{Config, LayerType, Result};

/// The most heads of linear attention, their greatest width, and the most taps.
const MAX_LINEAR: usize = 1 << 12;

#[derive(Debug)]
pub(crate) struct Qwen3_5 {
    linear: DeltaNetConfig,
    /// With experts, the config's intermediate size is that of the shared one.
    experts: Option<ExpertsConfig>,
}

impl Architecture for Qwen3_5 {
    fn names() -> Names {
        let json = &[
            ("qwen3_5", "Qwen3_5ForConditionalGeneration"),
            ("qwen3_5_text", "Qwen3_5ForCausalLM"),
            ("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
            ("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"),
        ];
        Names { json, gguf: &["qwen35", "qwen35moe"] }
    }

    fn from_json(model_type: &str, settings: &Settings) -> Result<(Config, Self)> {
        let has_experts = model_type.contains("moe");
        let mut settings = settings.with_defaults(json!({
            "max_position_embeddings": 32_768, "head_dim": 256, "partial_rotary_factor": 0.25,
            "num_key_value_heads": if has_experts { 2 } else { 4 }, "full_attention_interval": 4,
            "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 32,
            "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "num_experts": 256,
            "num_experts_per_tok": 8, "moe_intermediate_size": 512,
            "shared_expert_intermediate_size": 512,
        }));
        if has_experts {
            let shared = settings.size("shared_expert_intermediate_size")?;
            settings = settings.with(json!({"intermediate_size": shared}));
        }
        let mut config = Config::read_json(&settings)?;
        if config.activation != Activation::Silu {
            return Err(settings.unsupported("hidden_act", "a convolution that ends in no SiLU"));
        }
        let interval = settings.size("full_attention_interval")?;
        config.read_layer_types(&settings, LayerType::Linear, |at| {
            (at + 1).is_multiple_of(interval)
        })?;
        let keys = ["linear_num_key_heads", "linear_key_head_dim", "linear_num_value_heads"];
        let value_dim = settings.size_up_to("linear_value_head_dim", MAX_LINEAR)?;
        let linear = linear(&settings, keys, "linear_conv_kernel_dim", value_dim)?;
        let keys = ["num_experts", "num_experts_per_tok", "moe_intermediate_size"];
        let experts = has_experts.then(|| ExpertsConfig::read(&settings, keys)).transpose()?;
        Ok(Self { linear, experts }.finish(config))
    }

    fn from_gguf(name: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        let has_experts = name == "qwen35moe";
        let drafting: usize = settings.get("nextn_predict_layers")?.unwrap_or(0);
        let layers = settings.size("block_count")?.saturating_sub(drafting);
        let units =
            if has_experts { "expert_shared_feed_forward_length" } else { "feed_forward_length" };
        let plain = settings.without(&["expert_count", "rope.dimension_count"]);
        let plain = plain
            .with(json!({"block_count": layers, "feed_forward_length": settings.size(units)?}));
        let mut config = Config::read_gguf(&plain, file)?;
        config.rope_width = settings.get("rope.dimension_count")?;
        let is_full = |layer| !file.contains(&format!("blk.{layer}.ssm_a"));
        config.set_layer_types(LayerType::Linear, is_full);
        let keys = ["ssm.group_count", "ssm.state_size", "ssm.time_step_rank"];
        let value_dim = settings.size("ssm.inner_size")? / settings.size(keys[2])?;
        let linear = DeltaNetConfig {
            tiles_heads: true,
            ..linear(settings, keys, "ssm.conv_kernel", value_dim)?
        };
        let experts = has_experts.then(|| ExpertsConfig::read(settings, ExpertsConfig::GGUF_KEYS));
        Ok(Self { linear, experts: experts.transpose()? }.finish(config))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        // A layer that drafts the token after the next, for speculative decoding.
        model.ignore(["mtp.", &format!("blk.{}.", config.layers)]);
        model.layers(|layer, index| {
            let norm = Norm::of_hidden(layer, config, ATTENTION_NORM);
            if config.layer_type(index) == LayerType::Linear {
                let net = DeltaNet::new(layer, config, self.linear);
                layer
                    .block(move |x, cx| net.forward(&norm.forward(x, cx)?, cx)?.add(cx.needed(x)?));
            } else {
                let own = AttentionConfig { has_gate: true, ..AttentionConfig::new(config, index) };
                Attention::new(layer, config, own).into_block(layer, norm);
            }
            let norm = Norm::of_hidden(layer, config, POST_ATTENTION_NORM);
            match self.experts {
                Some(own) => mixture(layer, config, norm, own),
                None => {
                    let mlp = Mlp::new(layer, config, config.intermediate_size);
                    layer.feed_forward(move |x, cx| mlp.forward(&norm.forward(x, cx)?, cx));
                }
            }
        });
        blocks::logits(model, config, embedding);
    }
}

impl Qwen3_5 {
    fn finish(self, mut config: Config) -> (Config, Self) {
        (config.qk_norm, config.zero_centered_norms) = (true, true);
        (config, self)
    }
}

/// The keys are those of the number of key heads, their width, and the number of value heads.
fn linear(
    settings: &Settings,
    keys: [&str; 3],
    taps: &str,
    value_dim: usize,
) -> Result<DeltaNetConfig> {
    let size = |key| settings.size_up_to(key, MAX_LINEAR);
    let (key_heads, key_dim, heads) = (size(keys[0])?, size(keys[1])?, size(keys[2])?);
    if !heads.is_multiple_of(key_heads) {
        let problem = format!("is {key_heads}, which does not divide the {heads} value heads");
        return Err(settings.error(keys[0], problem));
    }
    Ok(DeltaNetConfig {
        key_heads,
        key_dim,
        heads,
        value_dim,
        taps: size(taps)?,
        tiles_heads: false,
    })
}

fn mixture(layer: &mut Blueprint, config: &Config, norm: Norm, own: ExpertsConfig) {
    let router = own.router(layer, config, "mlp.gate", false);
    let experts = Experts::new(layer, config, "mlp.experts", own);
    let names = ["mlp.shared_expert.{}_proj", "ffn_{}_shexp"];
    let shared = Mlp::named(layer, config, names, config.intermediate_size);
    let names = ["mlp.shared_expert_gate", "ffn_gate_inp_shexp"];
    let gate = Projection::new(layer, Role::Small, names, [1, config.hidden_size], false);
    layer.feed_forward(move |x, cx| {
        let normed = norm.forward(x, cx)?;
        // In this order, the shared expert's kernels can run beside the router's.
        let weight = gate.forward_to_f32(&normed, cx)?;
        let inner = shared.inner(&normed, cx)?;
        let routes = own.route(router, &normed, cx)?;
        let common = shared.output(&inner, cx)?;
        let routed = experts.forward(&normed, &routes, cx)?;
        routed.add(common.multiply(weight.sigmoid()?.astype(x.dtype())?)?)
    });
}

//! gpt-oss: attention with sinks, in which every second layer has a sliding window, and experts with
//! biases and a clamped SwiGLU.

use heapwise::formats::Gguf;
use heapwise::{DType, Tensor};
use serde_json::json;

use crate::architecture::{Architecture, Blueprint, Names, Role, Settings, Stored};
use crate::blocks::{
    self, ATTENTION_NORM, Attention, AttentionConfig, Experts, ExpertsConfig, Norm,
    POST_ATTENTION_NORM,
};
use crate::{Config, LayerType, Result};

const ALPHA: f32 = 1.702;
const LIMIT: f32 = 7.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct GptOss {
    experts: ExpertsConfig,
    /// The slope of the gate's sigmoid.
    alpha: f32,
    /// What the gate and the up projection are clamped to.
    limit: f32,
}

impl Architecture for GptOss {
    fn names() -> Names {
        Names { json: &[("gpt_oss", "GptOssForCausalLM")], gguf: &["gpt-oss"] }
    }

    fn from_json(_: &str, settings: &Settings) -> Result<(Config, Self)> {
        let yarn = json!({
            "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096,
        });
        let settings = &settings.with_defaults(json!({
            "head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, "rms_norm_eps": 1e-5,
            "max_position_embeddings": 131_072, "attention_bias": true, "num_experts_per_tok": 4,
            "num_local_experts": settings.value("num_experts").unwrap_or(&128.into()),
            "rope_theta": 150_000, "rope_parameters": yarn, "swiglu_alpha": ALPHA, "swiglu_limit": LIMIT,
        }));
        let mut config = Config::read_json(settings)?;
        config.require_plain_rope(settings)?;
        config.read_layer_types(settings, LayerType::Sliding, |layer| layer % 2 == 1)?;
        config.overflows_f16 = true;
        let keys = ["num_local_experts", "num_experts_per_tok", "intermediate_size"];
        let (alpha, limit) =
            (settings.require("swiglu_alpha")?, settings.require_above("swiglu_limit", 0.0)?);
        let experts = ExpertsConfig::read(settings, keys)?;
        Ok((config, Self { experts, alpha, limit: limit as f32 }))
    }

    fn from_gguf(_: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        // The first files do not say so, but no model of the family truncates.
        let plain = settings.with_defaults(json!({"rope.scaling.yarn_truncate": false}));
        let mut config = Config::read_gguf(&plain.without(&["expert_count"]), file)?;
        config.read_gguf_windows(settings, 2)?;
        config.overflows_f16 = true;
        let experts = ExpertsConfig::read(settings, ExpertsConfig::GGUF_KEYS)?;
        Ok((config, Self { experts, alpha: ALPHA, limit: LIMIT }))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        model.layers(|layer, index| {
            let norm = Norm::of_hidden(layer, config, ATTENTION_NORM);
            let own = AttentionConfig { has_sinks: true, ..AttentionConfig::new(config, index) };
            Attention::new(layer, config, own).into_block(layer, norm);
            self.mixture(layer, config);
        });
        blocks::logits(model, config, embedding);
    }
}

impl GptOss {
    fn mixture(self, layer: &mut Blueprint, config: &Config) {
        let ExpertsConfig { count, units, .. } = self.experts;
        let norm = Norm::of_hidden(layer, config, POST_ATTENTION_NORM);
        let router = self.experts.router(layer, config, "mlp.router", true);
        let experts @ Experts { gate, up, down, .. } =
            Experts::new(layer, config, "mlp.experts", self.experts);
        let widths = [("gate", units), ("up", units), ("down", config.hidden_size)];
        let [gate_bias, up_bias, down_bias] = widths.map(|(part, width)| {
            let names = [format!("mlp.experts.{part}_proj_bias"), format!("ffn_{part}_exps.bias")];
            layer.weight(Role::Small, [&names[0], &names[1]], &[count, width])
        });
        // A checkpoint interleaves the gate and the up projection, and transposes floats but not MXFP4.
        let stored = |name: &str| Stored::safetensors(format!("mlp.experts.{name}"));
        for (first, (weight, bias)) in [(gate, gate_bias), (up, up_bias)].into_iter().enumerate() {
            let half = |both: Stored| both.alternate(1, first, 2 * units);
            layer.stored_as(weight, half(stored("gate_up_proj").transposed()));
            layer.stored_as(weight, half(stored("gate_up_proj_blocks")));
            layer.stored_as(bias, half(stored("gate_up_proj_bias")));
            layer.units_along(bias, 1);
        }
        layer.stored_as(down, stored("down_proj").transposed());
        layer.stored_as(down, stored("down_proj_blocks"));

        layer.feed_forward(move |x, cx| {
            let normed = norm.forward(x, cx)?;
            let routes = self.experts.route(router, &normed, cx)?;
            let biased = |product: Tensor, bias: &Tensor| {
                product.astype(DType::F32)?.add(routes.select(bias)?.astype(DType::F32)?)
            };
            let [gate_bias, up_bias] = [gate_bias, up_bias].map(|bias| cx[bias].clone());
            let results = experts.results(&normed, &routes, cx, |gate, up| {
                let gate = biased(gate, &gate_bias)?.minimum(self.limit)?;
                let up = biased(up, &up_bias)?.clip(-self.limit, self.limit)?;
                let swish = gate.multiply(gate.multiply(self.alpha)?.sigmoid()?)?;
                swish.multiply(up.add(1)?)?.astype(x.dtype())
            })?;
            let results = if cx.is_share() { results } else { biased(results, &cx[down_bias])? };
            routes.combine(&results)?.astype(x.dtype())
        });
    }
}

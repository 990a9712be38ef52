//! The settings of published models, for benchmarks on random weights.

use serde_json::{Value, json};

use super::Config;

impl Config {
    /// The settings of Qwen3-0.6B.
    pub fn qwen3_0_6b() -> Self {
        Self {
            vocab_size: 151_936,
            hidden_size: 1024,
            intermediate_size: 3072,
            layers: 28,
            heads: 16,
            kv_heads: 8,
            head_dim: 128,
            max_positions: 40_960,
            rope_theta: 1e6,
            qk_norm: true,
            tied_embeddings: true,
            eos_tokens: vec![151_645],
            ..Self::plain()
        }
    }

    /// The settings of Qwen3-8B.
    pub fn qwen3_8b() -> Self {
        Self {
            hidden_size: 4096,
            intermediate_size: 12_288,
            layers: 36,
            heads: 32,
            tied_embeddings: false,
            ..Self::qwen3_0_6b()
        }
    }

    /// The settings of Qwen3-30B-A3B, a mixture of 128 experts.
    pub fn qwen3_30b_a3b() -> Self {
        preset(json!({
            "model_type": "qwen3_moe", "vocab_size": 151_936, "hidden_size": 2048, "num_hidden_layers": 48,
            "num_attention_heads": 32, "head_dim": 128, "max_position_embeddings": 40_960,
            "rope_theta": 1e6, "norm_topk_prob": true, "eos_token_id": 151_645,
        }))
    }

    /// The settings of Qwen3.5-35B-A3B, a hybrid with 256 experts.
    pub fn qwen3_5_35b_a3b() -> Self {
        preset(json!({
            "model_type": "qwen3_5_moe_text", "vocab_size": 248_320, "hidden_size": 2048,
            "num_hidden_layers": 40, "num_attention_heads": 16, "max_position_embeddings": 262_144,
            "rope_theta": 1e7,
        }))
    }
}

fn preset(settings: Value) -> Config {
    Config::from_json(&settings.to_string()).expect("the architecture is built in")
}

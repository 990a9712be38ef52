use serde_json::{Value, json};

use super::*;

/// A small Llama, with `changes` laid over it.
fn parse(changes: Value) -> Result<Config> {
    let mut config = json!({
        "model_type": "llama", "vocab_size": 100, "hidden_size": 256, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Config::from_json(&config.to_string())
}

#[test]
fn absent_and_null_settings_take_the_defaults_of_the_architecture() {
    let nulls = json!({"head_dim": null, "num_key_value_heads": null, "rope_scaling": null});
    let llama = parse(nulls).unwrap();
    assert_eq!(llama, parse(json!({})).unwrap());
    assert_eq!((llama.head_dim, llama.kv_heads, llama.max_positions), (64, 4, 2048));
    assert_eq!((llama.rope_theta, llama.tied_embeddings, llama.qk_norm), (1e4, false, false));

    let qwen3 = parse(json!({"model_type": null, "architectures": ["Qwen3ForCausalLM"]})).unwrap();
    assert_eq!((qwen3.head_dim, qwen3.max_positions, qwen3.qk_norm), (128, 32_768, true));
}

#[test]
fn a_whole_number_may_have_a_point() {
    let config = parse(json!({"hidden_size": 256.0, "eos_token_id": [2.0]})).unwrap();
    assert_eq!(config, parse(json!({"eos_token_id": 2})).unwrap());
}

#[test]
fn eos_is_one_id_or_a_list() {
    assert_eq!(parse(json!({"eos_token_id": 2})).unwrap().eos_tokens, [2]);
    assert_eq!(parse(json!({"eos_token_id": [7, 9]})).unwrap().eos_tokens, [7, 9]);
}

#[test]
fn llama3_scaling_reads_the_same_in_both_spellings() {
    let mut rope = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    });
    let old = parse(json!({"rope_theta": 500_000, "rope_scaling": rope})).unwrap();
    rope["rope_theta"] = json!(5e5);
    assert_eq!(old, parse(json!({"rope_parameters": rope})).unwrap());
    let frequencies = old.rope_frequencies();
    for (pair, expected) in [(1, 0.66360), (16, 5.2485e-4), (31, 3.7673e-7)] {
        assert!((frequencies[pair] / expected - 1.0).abs() < 2e-5, "{pair}: {frequencies:?}");
    }
}

#[test]
fn linear_scaling_slows_every_pair_and_lengthens_the_context() {
    let config = parse(json!({"head_dim": 4, "rope_scaling": {"type": "linear", "factor": 4}}));
    let config = config.unwrap();
    assert_eq!((config.rope_frequencies(), config.max_positions), (vec![0.25, 0.0025], 8192));
}

#[test]
fn yarn_keeps_fast_pairs_slows_slow_ones_and_sharpens_attention() {
    let rope = json!({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 1024});
    let config = parse(json!({"rope_scaling": rope})).unwrap();
    // From transformers' `_compute_yarn_parameters`.
    let frequencies = config.rope_frequencies();
    for (pair, expected) in [(5, 2.37137e-01), (12, 1.88520e-02), (31, 3.33380e-05)] {
        assert!((frequencies[pair] / expected - 1.0).abs() < 2e-5, "{pair}: {frequencies:?}");
    }
    assert!((config.attention_scale() - 0.162_060).abs() < 1e-6);
    assert_eq!(config.max_positions, 4096);
}

#[test]
fn each_architecture_has_its_own_biases() {
    let biases = |model_type: &str| {
        let changes =
            json!({"model_type": model_type, "attention_bias": true, "num_key_value_heads": 2});
        let config = parse(changes).unwrap();
        (config.qkv_bias, config.attention_output_bias)
    };
    let expected = [(true, true), (false, false), (true, false), (true, true)];
    assert_eq!(["llama", "mistral", "qwen2", "qwen3"].map(biases), expected);
}

#[test]
fn a_window_applies_to_the_layers_that_its_family_says() {
    let qwen = |slides: bool| json!({"model_type": "qwen3", "sliding_window": 16, "use_sliding_window": slides, "max_window_layers": 1});
    let mistral = json!({"model_type": "mistral", "num_key_value_heads": 2});
    let mut later_mistral = mistral.clone();
    later_mistral["sliding_window"] = Value::Null;
    for (changes, slides) in [
        (qwen(false), [false, false]),
        (qwen(true), [false, true]),
        (mistral, [true, true]),
        (later_mistral, [false, false]),
    ] {
        let config = parse(changes).unwrap();
        assert_eq!([0, 1].map(|layer| config.layer_type(layer) == LayerType::Sliding), slides);
        assert_eq!(config.max_context(), config.max_positions);
    }
}

#[test]
fn the_window_of_a_llama_bounds_the_context() {
    let windowed = parse(json!({"sliding_window": 16})).unwrap();
    for (tokens, context) in [(1, 17), (16, 16)] {
        let message = windowed.check_prompt(&vec![0; tokens], context).unwrap_err().to_string();
        assert!(message.contains("sliding_window of 16"), "{message}");
    }
}

#[test]
fn refusals_name_the_setting() {
    let cases = [
        (json!({"model_type": "mamba"}), "unknown architecture (mamba)"),
        (json!({"architectures": ["LlamaModel"]}), "unknown architecture LlamaModel (llama)"),
        (json!({"model_type": null}), "model_type is missing"),
        (json!({"hidden_size": null}), "hidden_size is missing"),
        (json!({"hidden_size": "256"}), "hidden_size is malformed"),
        (json!({"hidden_size": 256.5}), "hidden_size is malformed"),
        (json!({"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json!({"num_hidden_layers": 1u64 << 40}), "num_hidden_layers is 1099511627776"),
        (json!({"num_key_value_heads": 3}), "num_key_value_heads is 3"),
        (json!({"head_dim": 7}), "head_dim is 7"),
        (json!({"rms_norm_eps": -1}), "rms_norm_eps is -1"),
        (json!({"rope_theta": 0}), "rope_theta is 0"),
        (json!({"hidden_act": "relu"}), "hidden_act = \"relu\""),
        (json!({"rope_scaling": {"type": "dynamic"}}), "rope_scaling.type = \"dynamic\""),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "long_factor is missing"),
        (json!({"rope_scaling": {"type": "linear"}}), "rope_scaling.factor is missing"),
        (json!({"rope_parameters": {"full_attention": {}}}), "rope_parameters.full_attention"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), "partial_rotary_factor"),
        (json!({"rope_interleaved": true}), "rope_interleaved"),
        (json!({"quantization_config": {"quant_method": "fp8"}}), "weight_block_size"),
        (json!({"quantization_config": {"quant_method": "awq"}}), "quant_method = \"awq\""),
        (json!({"is_causal": false}), "is_causal"),
        (json!({"layer_types": ["full_attention", "linear_attention"]}), "linear_attention"),
        (json!({"dual_chunk_attention_config": {"chunk_size": 8}}), "dual_chunk_attention_config"),
    ];
    for (changes, expected) in cases {
        let message = parse(changes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

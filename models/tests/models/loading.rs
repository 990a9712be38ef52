//! Checkpoints as they are saved, and as they go wrong.

use std::fs;

use heapwise::prelude::*;
use heapwise::{DType, Device, Tensor};
use heapwise_models::{Config, Decoder, Generator, GeneratorOptions, ModelFiles};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use tempfile::TempDir;

use crate::fixtures::{
    LLAMA, QWEN3, assert_error, copy, generate, load, load_on, path, sample_of, set,
};

const EMBEDDING: &str = "model.embed_tokens.weight";
const OUTPUT: &str = "lm_head.weight";
const TABLE_BYTES: u64 = 1000 * 96 * 2;

type Change = fn(&mut [u8]);

/// A copy of tiny-qwen3 whose embedding is replaced by `tables`, each a changed copy of it.
fn with_tables(tables: &[(&str, Change)]) -> TempDir {
    let folder = copy(QWEN3);
    let file = folder.path().join("model.safetensors");
    let bytes = fs::read(&file).unwrap();
    let original = SafeTensors::deserialize(&bytes).unwrap();
    let mut data = vec![original.tensor(EMBEDDING).unwrap().data().to_vec(); tables.len()];
    let mut tensors = original.tensors();
    tensors.retain(|(name, _)| name != EMBEDDING);
    for ((name, change), data) in tables.iter().zip(&mut data) {
        change(data);
        tensors
            .push((name.to_string(), TensorView::new(Dtype::BF16, vec![1000, 96], data).unwrap()));
    }
    fs::write(file, safetensors::serialize(tensors, None).unwrap()).unwrap();
    folder
}

fn same(_: &mut [u8]) {}

#[test]
fn tied_embeddings_are_stored_once_under_either_name_or_both() {
    let plain = load(path(QWEN3)).unwrap();
    let held = plain.device().memory().device.held();
    assert!(held < plain.weight_bytes().total() + TABLE_BYTES / 2);
    for folder in
        [with_tables(&[(EMBEDDING, same), (OUTPUT, same)]), with_tables(&[(OUTPUT, same)])]
    {
        let decoder = load(&folder).unwrap();
        assert_eq!(decoder.weight_bytes().total(), plain.weight_bytes().total());
        assert_eq!(decoder.device().memory().device.held(), held);
        assert_eq!(sample_of(&decoder).unwrap(), sample_of(&plain).unwrap());
    }
}

#[test]
fn an_output_projection_that_differs_is_used_though_the_config_ties_it() {
    let plain = load(path(QWEN3)).unwrap();
    let one_row_down = |table: &mut [u8]| table.rotate_right(96 * 2);
    let folder = with_tables(&[(EMBEDDING, same), (OUTPUT, one_row_down)]);
    let decoder = load(&folder).unwrap();
    assert_eq!(decoder.weight_bytes().total(), plain.weight_bytes().total() + TABLE_BYTES);
    assert_eq!(sample_of(&decoder).unwrap()[0].id, sample_of(&plain).unwrap()[0].id + 1);
}

/// A copy of tiny-qwen3 with one more tensor, of f32 values.
fn with_tensor(name: &str, shape: &[usize], values: &[u8]) -> TempDir {
    let folder = copy(QWEN3);
    let file = folder.path().join("model.safetensors");
    let bytes = fs::read(&file).unwrap();
    let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    tensors.push((name.into(), TensorView::new(Dtype::F32, shape.into(), values).unwrap()));
    fs::write(file, safetensors::serialize(tensors, None).unwrap()).unwrap();
    folder
}

#[test]
fn an_output_projection_of_another_dtype_or_shape_is_not_taken_for_the_embedding() {
    let bytes = fs::read(path(QWEN3).join("model.safetensors")).unwrap();
    let embedding = SafeTensors::deserialize(&bytes).unwrap().tensor(EMBEDDING).unwrap();
    let widened = embedding.data().chunks(2).flat_map(|bf16| [0, 0, bf16[0], bf16[1]]);
    let mut table = Vec::from_iter(widened);
    table.rotate_right(96 * 4);
    let [plain, shifted] =
        [load(path(QWEN3)), load(with_tensor(OUTPUT, &[1000, 96], &table).path())]
            .map(|decoder| sample_of(&decoder.unwrap()).unwrap()[0]);
    assert_eq!(shifted.id, plain.id + 1);
    assert_error(load(with_tensor(OUTPUT, &[96, 1000], &table).path()), &[OUTPUT, "[96, 1000]"]);
}

#[test]
fn a_tensor_that_the_config_leaves_unused_is_refused_by_name() {
    let unused = [
        "lm_head.bias",
        "model.norm.bias",
        "model.layers.2.self_attn.q_proj.bias",
        "model.layers.0.mlp.down_proj.weight_scale",
        "model.layers.1.post_feedforward_layernorm.weight",
        "model.layers.0.self_attn.rotary_emb.scale",
    ];
    for name in unused {
        assert_error(load(with_tensor(name, &[1], &[0; 4]).path()), &[name, "does not use"]);
    }
    let settings = [
        (QWEN3, "num_hidden_layers", json!(2), "model.layers.2."),
        (LLAMA, "attention_bias", json!(false), "self_attn.k_proj.bias"),
        (LLAMA, "mlp_bias", json!(false), "mlp.down_proj.bias"),
    ];
    for (model, key, value, name) in settings {
        let folder = copy(model);
        set(&folder, "config.json", key, value);
        assert_error(load(&folder), &[name, "does not use"]);
    }
}

#[test]
fn buffers_that_follow_from_the_config_are_passed_over() {
    let plain = sample_of(&load(path(QWEN3)).unwrap()).unwrap();
    for name in ["model.layers.1.self_attn.rotary_emb.inv_freq", "model.rotary_emb.cos_cached"] {
        assert_eq!(
            sample_of(&load(with_tensor(name, &[1], &[0; 4]).path()).unwrap()).unwrap(),
            plain
        );
    }
}

/// A Llama of one layer, whose config has these settings too.
fn small_llama(settings: &str) -> Config {
    let common = r#""model_type": "llama", "num_hidden_layers": 1, "intermediate_size": 2"#;
    Config::from_json(&format!("{{{common}, {settings}}}")).unwrap()
}

#[test]
fn a_tied_table_gives_the_logits() {
    let device = Device::cpu().unwrap();
    let config = small_llama(
        r#""hidden_size": 2, "num_attention_heads": 1, "vocab_size": 3, "rms_norm_eps": 0,
        "tie_word_embeddings": true"#,
    );
    // The layer adds nothing, so the last norm turns token 2 into [2, 3].
    let decoder = Decoder::new(&config, |name, shape| {
        Ok(match name {
            EMBEDDING => Tensor::from_slice(&device, &[1f32, 0.0, 0.0, 1.0, 1.0, 1.0], shape),
            "model.norm.weight" => Tensor::from_slice(&device, &[2f32, 3.0], shape),
            OUTPUT => panic!("a second table was asked for"),
            _ => Tensor::zeros(&device, DType::F32, shape),
        }?)
    });
    let mut generator = Generator::new(&decoder.unwrap(), &GeneratorOptions::new(2)).unwrap();
    let token = generate(&mut generator, &[2], 1).unwrap()[0];
    let expected = 5.0 - [2f32, 3.0, 5.0].map(f32::exp).iter().sum::<f32>().ln();
    assert!(token.id == 2 && (token.logprob - expected).abs() < 1e-5, "{token:?}");
}

#[test]
fn heads_may_be_wider_than_their_share_of_the_hidden_state() {
    let (device, mut shapes) = (Device::cpu().unwrap(), Vec::new());
    let config = small_llama(
        r#""hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
        "vocab_size": 8"#,
    );
    let decoder = Decoder::new(&config, |name, shape| {
        shapes.extend(name.contains("self_attn").then(|| shape.to_vec()));
        Ok(Tensor::full(&device, DType::F32, shape, 0.5)?)
    });
    assert_eq!(sample_of(&decoder.unwrap()).unwrap().len(), 8);
    assert_eq!(shapes, [[128, 64], [64, 64], [64, 64], [64, 128]]);
    assert_eq!(config.rope_frequencies().len(), 16);
    assert!((config.attention_scale() - 0.176_777).abs() < 1e-6);
}

#[test]
fn data_at_an_odd_address_gives_the_same_result() {
    let folder = copy(QWEN3);
    let file = folder.path().join("model.safetensors");
    let mut bytes = fs::read(&file).unwrap();
    let header = u64::from_le_bytes(*bytes.first_chunk().unwrap());
    bytes.insert(8 + header as usize, b' ');
    bytes[..8].copy_from_slice(&(header + 1).to_le_bytes());
    fs::write(file, bytes).unwrap();
    let [odd, plain] =
        [load(&folder), load(path(QWEN3))].map(|decoder| sample_of(&decoder.unwrap()));
    assert_eq!(odd.unwrap(), plain.unwrap());
}

#[test]
fn a_config_that_does_not_match_is_refused_before_any_upload() {
    let cases: [(&str, serde_json::Value, &[&str]); 5] = [
        (
            "intermediate_size",
            json!(128),
            &["layers.0.mlp.gate_proj.weight", "[160, 96]", "[128, 96]"],
        ),
        (
            "num_key_value_heads",
            json!(3),
            &["layers.0.self_attn.k_proj.weight", "[64, 96]", "[96, 96]"],
        ),
        ("num_hidden_layers", json!(4), &["no tensor named model.layers.3."]),
        ("tie_word_embeddings", json!(false), &["no tensor named lm_head.weight"]),
        ("model_type", json!("gpt2"), &["unknown architecture", "gpt2"]),
    ];
    let device = Device::cpu().unwrap();
    for (key, value, words) in cases {
        let folder = copy(QWEN3);
        set(&folder, "config.json", key, value);
        assert_error(load_on(&device, &folder), words);
    }
    assert_eq!(device.counters().uploads, 0);
}

#[test]
fn supplied_weights_are_checked() {
    let (device, folder) = (Device::cpu().unwrap(), ModelFiles::open(path(QWEN3)).unwrap());
    let supply = |dtype, axes| {
        Decoder::new(folder.config(), |_, shape| Ok(Tensor::zeros(&device, dtype, &shape[..axes])?))
    };
    assert_error(supply(DType::F32, 1), &[EMBEDDING, "[1000]", "[1000, 96]"]);
    assert_error(supply(DType::I32, 2), &[EMBEDDING, "i32"]);
}

#[test]
fn a_missing_file_is_named() {
    let shard = "model-00002-of-00002.safetensors";
    for (model, file) in [(QWEN3, "config.json"), (QWEN3, "model.safetensors"), (LLAMA, shard)] {
        let folder = copy(model);
        fs::remove_file(folder.path().join(file)).unwrap();
        assert_error(load(&folder), &[file, "missing"]);
    }
    assert_error(load(path("absent")), &["absent", "no such folder"]);
    assert_error(load(path(QWEN3).join("model.safetensors")), &["name the folder"]);
}

#[test]
fn end_tokens_come_from_both_configs() {
    let folder = copy(LLAMA);
    set(&folder, "generation_config.json", "eos_token_id", json!([9, 2, 4]));
    assert_eq!(ModelFiles::open(&folder).unwrap().config().eos_tokens, [2, 4, 9]);
}

#[test]
fn progress_runs_from_nothing_to_all_the_weights() {
    let (device, folder) = (Device::cpu().unwrap(), ModelFiles::open(path(LLAMA)).unwrap());
    let mut reports = Vec::new();
    let decoder = Decoder::load(&device, &folder, &GeneratorOptions::new(16), |report| {
        reports.push((report.done, report.total))
    });
    let total = decoder.unwrap().weight_bytes().total();
    assert!(reports.is_sorted() && reports.len() > 20);
    assert_eq!((reports[0], reports[reports.len() - 1]), ((0, total), (total, total)));
}

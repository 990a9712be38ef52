//! Folders with models of seeded weights, in the layouts that the examples read.
//!
//! They are as large as MiniLM and ResNet-50. A budget of only a few of the allocator's blocks is
//! passed by their unused part.

use std::fs;

use heapwise::formats::SafeTensors;
use heapwise::prelude::*;
use image::{Rgb, RgbImage};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A file in the ResNet's folder.
pub const PICTURE: &str = "picture.png";

struct Checkpoint {
    device: Device,
    tensors: Vec<(String, Tensor)>,
}

impl Checkpoint {
    fn new() -> Self {
        Self { device: Device::cpu().unwrap(), tensors: Vec::new() }
    }

    /// Adds a tensor whose values are within `spread` of `mean`.
    fn add(&mut self, name: String, shape: &[usize], mean: f32, spread: f32) {
        let seed = self.tensors.len() as u64;
        let uniform = Tensor::random_uniform(&self.device, DType::F32, shape, seed).unwrap();
        self.tensors.push((name, ((uniform * (2.0 * spread)).unwrap() + (mean - spread)).unwrap()));
    }

    fn weight(&mut self, layer: &str, shape: &[usize]) {
        let inputs: usize = shape[1..].iter().product();
        self.add(format!("{layer}.weight"), shape, 0.0, (3.0 / inputs as f32).sqrt());
    }

    fn linear(&mut self, layer: &str, outputs: usize, inputs: usize) {
        self.weight(layer, &[outputs, inputs]);
        self.add(format!("{layer}.bias"), &[outputs], 0.0, 0.1);
    }

    fn norm(&mut self, layer: &str, width: usize) {
        self.add(format!("{layer}.weight"), &[width], 1.0, 0.2);
        self.add(format!("{layer}.bias"), &[width], 0.0, 0.1);
    }

    /// A convolution and its batch norm.
    fn unit(&mut self, name: &str, outputs: usize, inputs: usize, side: usize) {
        self.weight(&format!("{name}.convolution"), &[outputs, inputs, side, side]);
        self.norm(&format!("{name}.normalization"), outputs);
        self.add(format!("{name}.normalization.running_mean"), &[outputs], 0.0, 0.1);
        self.add(format!("{name}.normalization.running_var"), &[outputs], 1.0, 0.2);
    }

    fn save(self, files: [(&str, Value); 2]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let tensors = self.tensors.iter().map(|(name, tensor)| (name, tensor));
        SafeTensors::save(folder.path().join("model.safetensors"), tensors).unwrap();
        for (name, json) in files {
            fs::write(folder.path().join(name), json.to_string()).unwrap();
        }
        folder
    }
}

/// Its words are a, b, c and d.
pub fn bert() -> TempDir {
    let (layers, width, inner) = (6, 384, 1536);
    let mut checkpoint = Checkpoint::new();
    for (table, rows) in [("word", 30_522), ("position", 16), ("token_type", 2)] {
        checkpoint.weight(&format!("embeddings.{table}_embeddings"), &[rows, width]);
    }
    checkpoint.norm("embeddings.LayerNorm", width);
    for layer in 0..layers {
        let name = |part: &str| format!("encoder.layer.{layer}.{part}");
        for part in ["self.query", "self.key", "self.value", "output.dense"] {
            checkpoint.linear(&name(&format!("attention.{part}")), width, width);
        }
        checkpoint.norm(&name("attention.output.LayerNorm"), width);
        checkpoint.linear(&name("intermediate.dense"), inner, width);
        checkpoint.linear(&name("output.dense"), width, inner);
        checkpoint.norm(&name("output.LayerNorm"), width);
    }
    let config = json!({
        "model_type": "bert",
        "hidden_act": "gelu",
        "num_hidden_layers": layers,
        "num_attention_heads": 12,
        "layer_norm_eps": 1e-12,
    });
    let vocabulary = json!({"[PAD]": 0, "a": 1, "b": 10_000, "c": 20_000, "d": 30_521});
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[PAD]"},
    });
    checkpoint.save([("config.json", config), ("tokenizer.json", tokenizer)])
}

pub fn resnet() -> TempDir {
    let (blocks, stem, narrow, wide) = (22, 16, 256, 1024);
    let mut checkpoint = Checkpoint::new();
    checkpoint.unit("resnet.embedder.embedder", stem, 3, 7);
    for block in 0..blocks {
        let name = |part: &str| format!("resnet.encoder.stages.0.layers.{block}.{part}");
        if block == 0 {
            checkpoint.unit(&name("shortcut"), wide, stem, 1);
        }
        checkpoint.unit(&name("layer.0"), narrow, if block == 0 { stem } else { wide }, 1);
        checkpoint.unit(&name("layer.1"), narrow, narrow, 3);
        checkpoint.unit(&name("layer.2"), wide, narrow, 1);
    }
    checkpoint.linear("classifier.1", 10, wide);
    let config =
        json!({"depths": [blocks], "hidden_act": "relu", "downsample_in_first_stage": true});
    let preprocessing = json!({
        "size": 32,
        "crop_pct": 0.875,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.25, 0.25, 0.25],
    });
    let folder =
        checkpoint.save([("config.json", config), ("preprocessor_config.json", preprocessing)]);
    let pixel = |x: u32, y: u32| Rgb([5 * x, 6 * y, x * y].map(|value| value as u8));
    RgbImage::from_fn(48, 40, pixel).save(folder.path().join(PICTURE)).unwrap();
    folder
}

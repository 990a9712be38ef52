//! An architecture that the crate does not know, and checkpoints as other programs save them.

use heapwise::formats::SafeTensors;
use heapwise::prelude::*;
use heapwise_models::architecture::*;
use heapwise_models::blocks::{self, Attention, AttentionConfig, Mlp, Norm};
use heapwise_models::{Config, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::{QWEN3, assert_error, copy, load, path, sample_of, set};

/// Qwen3 again, from the public blocks.
#[derive(Debug)]
struct Outside;

impl Architecture for Outside {
    fn names() -> Names {
        Names { json: &[("outside", "OutsideForCausalLM")], gguf: &[] }
    }

    fn from_json(_: &str, settings: &Settings) -> Result<(Config, Self)> {
        let mut config = Config::read_json(settings)?;
        config.qk_norm = true;
        Ok((config, Self))
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        model.layers(|layer, index| {
            let first = Norm::of_hidden(layer, config, blocks::ATTENTION_NORM);
            let attention = Attention::new(layer, config, AttentionConfig::new(config, index));
            let second = Norm::of_hidden(layer, config, blocks::FEED_FORWARD_NORM);
            let mlp = Mlp::new(layer, config, config.intermediate_size);
            layer.block(move |x, cx| {
                let x = attention.forward(&first.forward(x, cx)?, cx)?.add(cx.needed(x)?)?;
                mlp.forward(&second.forward(&x, cx)?, cx)?.add(&x)
            });
        });
        blocks::logits(model, config, embedding);
    }
}

#[test]
fn an_outside_architecture_runs_once_it_is_registered() {
    let folder = copy(QWEN3);
    set(&folder, "config.json", "model_type", "outside");
    set(&folder, "config.json", "architectures", Value::Null);
    assert_error(load(&folder), &["unknown architecture (outside)"]);
    register::<Outside>();
    let [outside, own] = [load(&folder), load(path(QWEN3))].map(Result::unwrap);
    assert_eq!(outside.config().architecture(), "Outside");
    assert_eq!(sample_of(&outside).unwrap(), sample_of(&own).unwrap());
}

/// A text model as part of a multimodal one, whose tensors start with `prefix`.
fn multimodal(model: &str, model_type: &str, prefix: &str) -> TempDir {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), Device::cpu().unwrap());
    let text: Value = heapwise::formats::read_json(path(model).join("config.json")).unwrap();
    let config = json!({"model_type": model_type, "text_config": text, "vision_config": {}});
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let file = SafeTensors::open(path(model).join("model.safetensors")).unwrap();
    let rename = |name: &str| match name.strip_prefix("model.") {
        Some(rest) => format!("{prefix}{rest}"),
        None if prefix.starts_with("model.") => name.into(),
        None => format!("language_model.{name}"),
    };
    let mut tensors =
        Vec::from_iter(file.names().map(|name| (rename(name), file.load(name, &cpu).unwrap())));
    tensors.push(("model.visual.pos_embed.weight".into(), tensors[0].1.clone()));
    let named = tensors.iter().map(|(name, tensor)| (name, tensor));
    SafeTensors::save(folder.path().join("model.safetensors"), named).unwrap();
    folder
}

#[test]
fn the_text_model_of_a_multimodal_checkpoint_runs() {
    for (model, model_type, prefix) in [
        ("families/qwen3_5-moe", "qwen3_5_moe", "model.language_model."),
        ("families/gemma3", "gemma3", "language_model.model."),
        ("families/gemma4", "gemma4", "model.language_model."),
    ] {
        let folder = multimodal(model, model_type, prefix);
        let [whole, text] = [load(&folder), load(path(model))];
        assert_eq!(sample_of(&whole.unwrap()).unwrap(), sample_of(&text.unwrap()).unwrap());
    }
}

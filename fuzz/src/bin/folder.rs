//! The text files of a model's folder, with a zero byte after each.
#![cfg_attr(fuzzing, no_main)]

use std::fs;
use std::path::Path;
use std::sync::Once;

use heapwise_fuzz::{folder, prepare_model, target};

const FILES: [&str; 5] = [
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer_config.json",
    "chat_template.jinja",
];

fn read(bytes: &[u8]) {
    static WEIGHTS: Once = Once::new();
    WEIGHTS.call_once(|| {
        let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/data/tiny-llama");
        for name in [1, 2].map(|shard| format!("model-0000{shard}-of-00002.safetensors")) {
            fs::copy(model.join(&name), folder().join(name)).unwrap();
        }
    });
    let mut texts = bytes.split(|&byte| byte == 0);
    for name in FILES {
        match texts.next() {
            Some(text) => fs::write(folder().join(name), text).unwrap(),
            None => _ = fs::remove_file(folder().join(name)),
        }
    }
    prepare_model(folder());
}

target!(read);

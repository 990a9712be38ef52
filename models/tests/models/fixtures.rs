//! The models in `data`, and copies of them to change.

#![allow(dead_code, reason = "two test binaries each use a part")]

use std::fs;
use std::path::{Path, PathBuf};

use heapwise::prelude::*;
use heapwise_models::{Decoder, Generator, GeneratorOptions, ModelFiles, Result, Token};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

pub const QWEN3: &str = "tiny-qwen3";
pub const LLAMA: &str = "tiny-llama";
pub const GGUF: &str = "tiny-bpe.gguf";

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// What transformers computes for one prompt.
#[derive(Deserialize)]
pub struct Case {
    pub prompt: Option<String>,
    pub prompt_tokens: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    pub margins: Vec<f32>,
}

pub fn cases(model: &str) -> Vec<Case> {
    let expected: Value = heapwise::formats::read_json(path(model).with_extension("json")).unwrap();
    Vec::deserialize(&expected["cases"]).unwrap()
}

pub fn copy(model: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(path(model)).unwrap().map(|entry| entry.unwrap()) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
}

/// Sets one key of a JSON file.
pub fn set(folder: &TempDir, file: &str, key: &str, value: impl Into<Value>) {
    let path = folder.path().join(file);
    let mut json: Value = heapwise::formats::read_json(&path).unwrap();
    json[key] = value.into();
    fs::write(path, json.to_string()).unwrap();
}

pub fn load_on(device: &Device, folder: impl AsRef<Path>) -> Result<Decoder> {
    Decoder::load(device, &ModelFiles::open(folder)?, &GeneratorOptions::new(16), |_| {})
}

pub fn load(folder: impl AsRef<Path>) -> Result<Decoder> {
    load_on(&Device::cpu()?, folder)
}

/// Options with which every row runs to its count, as the reference does.
pub fn endless(context: usize) -> GeneratorOptions {
    let mut options = GeneratorOptions::new(context);
    options.end_tokens = Some(Vec::new());
    options
}

pub fn generate(generator: &mut Generator, prompt: &[u32], count: usize) -> Result<Vec<Token>> {
    generator.generate(prompt, count)?.collect()
}

/// A short greedy continuation, to compare one decoder with another.
pub fn sample_of(decoder: &Decoder) -> Result<Vec<Token>> {
    generate(&mut Generator::new(decoder, &endless(16))?, &[5, 6, 7], 8)
}

#[track_caller]
pub fn assert_error<T>(result: Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("no error with {words:?}") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

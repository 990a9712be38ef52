//! A folder's tokenizer with the settings beside it, on streams and on long texts.

use std::fs;

use heapwise::formats::read_json;
use heapwise_models::{ChatTemplate, Message, ModelFiles, Tokenizer};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::{GGUF, LLAMA, assert_error, copy, path, set};

fn expected() -> Value {
    read_json(path("tokenizer-cases.json")).unwrap()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().unwrap().iter()
}

/// tiny-llama, with the changes of one case.
fn folder_of(expected: &Value, case: &Value) -> TempDir {
    let folder = copy(LLAMA);
    for (key, value) in entries(&expected["tokenizers"][case["tokenizer"].as_str().unwrap()]) {
        set(&folder, "tokenizer.json", key, value.clone());
    }
    for (file, json) in entries(&case["files"]) {
        if file == "config.json" {
            entries(json).for_each(|(key, value)| set(&folder, file, key, value.clone()));
        } else {
            fs::write(folder.path().join(file), json.to_string()).unwrap();
        }
    }
    let template = case["template"].as_str().unwrap();
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    folder
}

/// One of each way to cut text and to decode it.
fn every_kind() -> Vec<Tokenizer> {
    let expected = expected();
    let names = ["listed", "legacy", "generic", "gpt2, prefix", "qwen2", "clean up, unigram"];
    let open = |name| {
        let case = expected["cases"].as_array().unwrap().iter().find(|case| case["name"] == name);
        Tokenizer::open(&ModelFiles::open(folder_of(&expected, case.unwrap()).path()).unwrap())
            .unwrap()
    };
    let gguf = Tokenizer::open(&ModelFiles::open(path(GGUF)).unwrap()).unwrap();
    names.into_iter().map(open).chain([gguf]).collect()
}

#[test]
fn the_settings_beside_a_tokenizer_count_as_they_do_in_transformers() {
    let (expected, mut wrong) = (expected(), Vec::new());
    for case in expected["cases"].as_array().unwrap() {
        let folder = folder_of(&expected, case);
        let files = ModelFiles::open(&folder).unwrap();
        let tokenizer = Tokenizer::open(&files).unwrap();
        let texts = expected["texts"].as_array().unwrap().iter();
        let ids =
            Vec::from_iter(texts.map(|text| tokenizer.encode(text.as_str().unwrap()).unwrap()));
        let decoded = Vec::from_iter(ids.iter().map(|ids| tokenizer.decode(ids).unwrap()));
        let template = ChatTemplate::open(&files).unwrap().unwrap();
        let rendered = template.render(&[Message::new("user", "")]).unwrap();
        let found = json!({"ids": ids, "decoded": decoded, "rendered": rendered});
        let differing = entries(&found).filter(|&(key, value)| case[key] != *value);
        wrong.extend(differing.map(|(key, value)| format!("{} has {key} {value}", case["name"])));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_malformed_setting_of_a_tokenizer_is_named() {
    let cases = [
        ("added_tokens_decoder", json!({"first": {"content": "<x>"}})),
        ("added_tokens_decoder", json!({"300": {"special": true}})),
        ("additional_special_tokens", json!([7])),
        ("bos_token", json!(1)),
        ("split_special_tokens", json!("no")),
    ];
    for (key, value) in cases {
        let folder = copy(LLAMA);
        set(&folder, "tokenizer_config.json", key, value);
        let tokenizer = Tokenizer::open(&ModelFiles::open(&folder).unwrap());
        assert_error(tokenizer, &["tokenizer_config.json", key]);
    }
}

fn streamed(tokenizer: &Tokenizer, prompt: &[u32], ids: &[u32]) -> String {
    let mut stream = tokenizer.stream(prompt).unwrap();
    let pieces: String = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    pieces + &stream.finish().unwrap()
}

#[test]
fn the_pieces_of_a_stream_join_to_the_whole_decode() {
    let mut random = fastrand::Rng::with_seed(0);
    for tokenizer in every_kind() {
        let prompt = tokenizer.encode("the cat").unwrap();
        let usual = tokenizer.encode("🦀é\u{fffd}\n the</s> ,  a n't . ' 's<x>").unwrap();
        for _ in 0..500 {
            // Runs of real text, which may break off inside a character, among arbitrary ids.
            let mut ids = Vec::new();
            for _ in 0..random.usize(..6) {
                ids.extend(usual.iter().skip(random.usize(..usual.len())).take(random.usize(..9)));
                ids.extend(random.bool().then(|| random.u32(..305)));
            }
            assert_eq!(streamed(&tokenizer, &[], &ids), tokenizer.decode(&ids).unwrap(), "{ids:?}");
            let whole = tokenizer.decode(&[&prompt[..], &ids].concat()).unwrap();
            let joined = tokenizer.decode(&prompt).unwrap() + &streamed(&tokenizer, &prompt, &ids);
            assert_eq!(joined, whole, "{ids:?}");
        }
    }
}

#[test]
fn a_long_text_has_the_ids_that_the_library_gives_it_in_one_piece() {
    let (expected, mut random) = (expected(), fastrand::Rng::with_seed(0));
    let parts = ["the", " cat", " ", "  ", "\n", "at", "12", "é", "🦀", ",", "'s", "</s>", "<s>"];
    for (name, keys) in entries(&expected["tokenizers"]) {
        let mut json: Value = read_json(path(LLAMA).join("tokenizer.json")).unwrap();
        entries(keys).for_each(|(key, value)| json[key] = value.clone());
        let text: String = (0..60_000).map(|_| random.choice(parts).unwrap()).collect();
        let ids = Tokenizer::from_json(&json.to_string()).unwrap().encode(&text).unwrap();
        let library: tokenizers::Tokenizer = serde_json::from_value(json).unwrap();
        assert!(ids == library.encode_fast(text, true).unwrap().get_ids(), "{name}");
    }
}

#[test]
fn settings_given_as_text_count_too() {
    let json = fs::read_to_string(path(LLAMA).join("tokenizer.json")).unwrap();
    let settings = r#"{"additional_special_tokens": ["<x>"]}"#;
    let tokenizer = Tokenizer::from_json_with_settings(&json, settings, "{}").unwrap();
    assert_eq!(tokenizer.encode("<x>").unwrap(), [1, 300]);
    let sanitizes = r#"{"sanitize_control_tokens": true}"#;
    assert_error(ChatTemplate::from_json(sanitizes, Some("")), &["sanitize_control_tokens"]);
}

#[test]
fn a_text_past_the_limits_is_refused() {
    let tokenizer = Tokenizer::open(&ModelFiles::open(path(LLAMA)).unwrap()).unwrap();
    let word = "a".repeat((1 << 20) + 1);
    assert_error(tokenizer.encode(&word), &["1 MiB", "shorten"]);
    let prose = "the cat sat ".repeat(50_000_000 / 12);
    assert_error(tokenizer.encode(&prose), &["16 MiB", "shorten"]);
    assert_error(tokenizer.encode_chat(&prose), &["16 MiB", "shorten"]);
}

//! Models in GGUF files.

use std::fs;

use heapwise::nn::RopeLayout;
use heapwise_models::{ChatTemplate, Message, ModelFiles, RopeScaling, Tokenizer, Yarn};
use tempfile::NamedTempFile;

use crate::fixtures::{GGUF, assert_error, cases, load, path, sample_of};

/// Where the number of keys is, with the first key after it.
const KEY_COUNT: usize = 16;

enum Value {
    Number(f32),
    Text(&'static str),
}
use Value::{Number, Text};

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// Gives a key or a tensor another name of the same length.
fn rename(bytes: &mut [u8], from: &str, to: &str) {
    let from = string(from);
    if let Some(at) = bytes.windows(from.len()).position(|window| window == from) {
        bytes[at..][..from.len()].copy_from_slice(&string(to));
    }
}

/// The fixture with these keys set, and with the keys and tensors of the names in `hidden` gone.
fn changed(keys: &[(&str, Value)], hidden: &[&str]) -> NamedTempFile {
    let mut bytes = fs::read(path(GGUF)).unwrap();
    for name in keys.iter().map(|(key, _)| key).chain(hidden) {
        rename(&mut bytes, name, &name.to_uppercase());
    }
    let encode = |(key, value): &(&str, Value)| match value {
        Number(number) => [string(key), vec![6, 0, 0, 0], number.to_le_bytes().into()].concat(),
        Text(text) => [string(key), vec![8, 0, 0, 0], string(text)].concat(),
    };
    let mut added: Vec<u8> = keys.iter().flat_map(encode).collect();
    // One more key keeps the data aligned.
    added.extend(encode(&(&"x".repeat(48 - added.len() % 32), Number(0.0))));
    bytes[KEY_COUNT] += keys.len() as u8 + 1;
    bytes.splice(KEY_COUNT + 8..KEY_COUNT + 8, added);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn the_embedded_tokenizer_and_template_give_the_tokens_of_their_source() {
    let (files, cases) = (ModelFiles::open(path(GGUF)).unwrap(), cases(GGUF));
    let (tokenizer, template) = (Tokenizer::open(&files).unwrap(), ChatTemplate::open(&files));
    let [chat, raw] = [0, 1].map(|index| cases[index].prompt.as_deref().unwrap());
    let chat = template.unwrap().unwrap().render(&[Message::new("user", chat)]).unwrap();
    assert_eq!(tokenizer.encode_chat(&chat).unwrap(), cases[0].prompt_tokens);
    assert_eq!(tokenizer.encode(raw).unwrap(), cases[1].prompt_tokens);
    assert_eq!(tokenizer.decode(&cases[1].prompt_tokens).unwrap(), raw);
    assert_eq!(files.config().eos_tokens, [0, 2]);
}

#[test]
fn weights_take_the_room_that_they_take_in_the_file() {
    let file = heapwise::formats::Gguf::open(path(GGUF)).unwrap();
    let stored: usize = file.names().map(|name| file.get(name).unwrap().bytes.len()).sum();
    assert_eq!(load(path(GGUF)).unwrap().weight_bytes().total(), stored as u64);
}

#[test]
fn a_file_with_no_tokenizer_runs_on_ids() {
    let file = changed(&[], &["tokenizer.ggml.tokens"]);
    let files = ModelFiles::open(&file).unwrap();
    assert!(!files.has_tokenizer());
    assert_error(Tokenizer::open(&files), &["holds no tokenizer"]);
    let [bare, whole] = [load(&file), load(path(GGUF))].map(|model| sample_of(&model.unwrap()));
    assert_eq!(bare.unwrap(), whole.unwrap());
}

#[test]
fn rope_scaling_and_sampling_are_read() {
    let open = |keys: &[_]| ModelFiles::open(changed(keys, &[])).unwrap();
    let factor = || ("llama.rope.scaling.factor", Number(4.0));
    let linear = open(&[factor()]).config().clone();
    assert_eq!(linear.rope_scaling, RopeScaling::Linear { factor: 4.0 });
    assert_eq!(linear.rope_layout, RopeLayout::Interleaved);
    let yarn = open(&[factor(), ("llama.rope.scaling.type", Text("yarn"))]);
    assert_eq!(yarn.config().rope_scaling, RopeScaling::Yarn(Yarn::new(4.0, 256)));

    let keys = [("general.sampling.temp", Number(0.5)), ("general.sampling.min_p", Number(0.1))];
    let files = open(&keys);
    assert_eq!((files.sampling().temperature, files.unapplied_settings()), (0.5, &["min_p"][..]));
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let cases = [
        ("general.architecture", Text("gemma3"), "unknown architecture gemma3"),
        ("general.type", Text("adapter"), "LoRA"),
        ("llama.expert_count", Number(8.0), "llama.expert_count = 8"),
        ("llama.rope.dimension_count", Number(8.0), "llama.rope.dimension_count = 8"),
        ("llama.rope.scaling.type", Text("longrope"), "longrope"),
        ("llama.block_count", Number(3.0), "no tensor named blk.2."),
        ("llama.block_count", Number(1.0), "blk.1.attn_k.weight is a tensor of a part"),
        ("llama.feed_forward_length", Number(64.0), "blk.0.ffn_gate.weight has shape [96, 64]"),
    ];
    for (key, value, words) in cases {
        assert_error(load(changed(&[(key, value)], &[])), &[words]);
    }
    for key in ["tokenizer.ggml.model", "tokenizer.ggml.pre"] {
        let files = ModelFiles::open(changed(&[(key, Text("novel"))], &[])).unwrap();
        assert_error(Tokenizer::open(&files), &[key, "novel"]);
    }
}

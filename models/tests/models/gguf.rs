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
    Flag(bool),
    Id(u32),
    Texts(Vec<String>),
    Integers(Vec<i32>),
}
use Value::{Flag, Id, Integers, Number, Text, Texts};

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn array<T>(kind: u8, items: &[T], encode: impl Fn(&T) -> Vec<u8>) -> Vec<u8> {
    let head = [[9, 0, 0, 0, kind, 0, 0, 0], (items.len() as u64).to_le_bytes()];
    head.into_iter().flatten().chain(items.iter().flat_map(encode)).collect()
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
        Id(id) => [string(key), vec![4, 0, 0, 0], id.to_le_bytes().into()].concat(),
        Flag(flag) => [string(key), vec![7, 0, 0, 0, u8::from(*flag)]].concat(),
        Texts(texts) => [string(key), array(8, texts, |text| string(text))].concat(),
        Integers(numbers) => [string(key), array(5, numbers, |n| n.to_le_bytes().into())].concat(),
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

/// The fixture with a SentencePiece vocabulary, which has `pieces` from id 259 on, the best first.
/// It states no start or end token.
fn sentence_piece(
    pieces: &str,
    keys: impl IntoIterator<Item = (&'static str, Value)>,
) -> ModelFiles {
    let first = [("<unk>", 2), ("<s>", 3), ("</s>", 3)].map(|(text, kind)| (text.into(), kind));
    let bytes = (0..256).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let pieces = pieces.split(' ').map(|text| (text.into(), if text == "<tool>" { 4 } else { 1 }));
    let (tokens, kinds): (Vec<_>, _) = first.into_iter().chain(bytes).chain(pieces).unzip();
    let vocabulary = [
        ("tokenizer.ggml.model", Text("llama")),
        ("tokenizer.ggml.scores", Integers((0..tokens.len() as i32).map(|id| -id).collect())),
        ("tokenizer.ggml.tokens", Texts(tokens)),
        ("tokenizer.ggml.token_type", Integers(kinds)),
    ];
    let hidden = ["tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"];
    ModelFiles::open(changed(&Vec::from_iter(vocabulary.into_iter().chain(keys)), &hidden)).unwrap()
}

const PIECES: &str =
    "▁ t h e c a ▁t he ▁the at ▁c ▁cat ▁▁ th é é! <tool> <end_of_turn> <|fim_pad|> <|fim_prefix|>";

#[test]
fn a_sentence_piece_vocabulary_gives_the_ids_of_llama_cpp() {
    let bare = [
        ("tokenizer.ggml.add_space_prefix", Flag(false)),
        ("tokenizer.ggml.add_bos_token", Flag(false)),
    ];
    let [usual, bare] = [sentence_piece(PIECES, []), sentence_piece(PIECES, bare)]
        .map(|files| Tokenizer::open(&files).unwrap());
    // From llama-tokenize, of llama.cpp b9222.
    let cases: [(&str, &[u32], &[u32]); 5] = [
        ("the cat", &[1, 267, 270], &[260, 266, 270]),
        (
            "  that\n🦀",
            &[1, 271, 265, 261, 268, 13, 243, 162, 169, 131],
            &[259, 265, 261, 268, 13, 243, 162, 169, 131],
        ),
        (
            "<s>the<tool>cat </s>",
            &[1, 1, 267, 275, 270, 259, 2],
            &[1, 260, 266, 275, 263, 268, 259, 2],
        ),
        (
            "a<end_of_turn><|fim_prefix|>é!",
            &[1, 259, 264, 276, 278, 259, 274],
            &[264, 276, 278, 274],
        ),
        ("", &[1], &[]),
    ];
    for (text, with_both, with_neither) in cases {
        assert_eq!(usual.encode(text).unwrap(), with_both, "{text}");
        assert_eq!(bare.encode(text).unwrap(), with_neither, "{text}");
    }
    assert_eq!(usual.encode("é !").unwrap(), [1, 259, 273, 259, 36]);
    assert_eq!(usual.decode(cases[1].1).unwrap(), cases[1].0);
    assert_eq!(usual.decode(&[267, 275, 276]).unwrap(), "the<tool>");
}

#[test]
fn gemma_4_merges_in_the_order_of_its_list() {
    let merges = Texts(["a t", "t h", "▁ c", "h e", "▁c at"].map(String::from).into());
    let pieces = "▁ t h e c a he th at ▁c ▁cat".split(' ').map(String::from);
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    let keys = [
        ("tokenizer.ggml.model", Text("gemma4")),
        ("tokenizer.ggml.tokens", Texts(bytes.chain(pieces).collect())),
        ("tokenizer.ggml.merges", merges),
    ];
    let hidden = ["tokenizer.ggml.token_type", "tokenizer.ggml.add_bos_token"];
    let tokenizer = Tokenizer::open(&ModelFiles::open(changed(&keys, &hidden)).unwrap()).unwrap();
    let ids = [1, 263, 259, 266, 33];
    assert_eq!(tokenizer.encode("the cat!").unwrap(), ids);
    assert_eq!(tokenizer.decode(&ids[1..]).unwrap(), "the cat!");
}

#[test]
fn tokens_that_llama_cpp_knows_by_name_end_an_answer() {
    let ends = |pieces| sentence_piece(pieces, []).config().eos_tokens.clone();
    assert_eq!(ends(PIECES), [2, 276, 277]);
    assert_eq!(ends("<|end|> a <EOT> <｜end▁of▁sentence｜> <|file_sep|>"), [2, 259, 261, 262, 263]);
    // Where answers have channels, this one only ends a channel.
    assert_eq!(ends("<|end|> <|return|> <|call|>"), [2, 260, 261]);
    let stated = [("tokenizer.ggml.fim_pad_token_id", Id(260))];
    assert_eq!(sentence_piece("<PAD> a", stated).config().eos_tokens, [2, 260]);
}

#[test]
fn a_chat_begins_with_one_start_token_if_the_file_adds_one() {
    let chat = |template, adds| {
        let keys = [
            ("tokenizer.chat_template", Text(template)),
            ("tokenizer.ggml.add_bos_token", Flag(adds)),
        ];
        let files = sentence_piece(PIECES, keys);
        let text =
            ChatTemplate::open(&files).unwrap().unwrap().render(&[Message::new("user", "cat")]);
        Tokenizer::open(&files).unwrap().encode_chat(&text.unwrap()).unwrap()
    };
    let (without, with) = ("{{ messages[0].content }}", "{{ bos_token + messages[0].content }}");
    assert_eq!(chat(without, true), [1, 270]);
    assert_eq!(chat(with, true), [1, 270]);
    assert_eq!(chat(without, false), [270]);
    assert_eq!(chat(with, false), [1, 270]);

    let files = ModelFiles::open(changed(&[("tokenizer.ggml.add_bos_token", Flag(true))], &[]));
    assert_eq!(
        Tokenizer::open(&files.unwrap()).unwrap().encode_chat("<|im_end|>").unwrap(),
        [1, 2]
    );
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
    let own = files.sampling();
    assert_eq!((own.temperature, own.min_p, own.temperature_last), (0.5, Some(0.1), true));
    // The other cuts are llama.cpp's, whoever gives the temperature.
    let mut choices = heapwise_models::SamplingChoices::default();
    choices.temperature = Some(0.7);
    for sampling in [own, choices.resolve(Some(&open(&[]))).unwrap()] {
        assert_eq!((sampling.top_k.map(usize::from), sampling.top_p), (Some(40), Some(0.95)));
    }
    let penalised = open(&[("general.sampling.penalty_repeat", Number(1.1))]).sampling();
    assert_eq!((penalised.repetition_penalty, penalised.repetition_window), (Some(1.1), Some(64)));
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let cases = [
        ("general.architecture", Text("mamba"), "unknown architecture mamba"),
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

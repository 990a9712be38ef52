//! The tokenizer, streamed text and chat templates.

use std::fs;
use std::path::Path;

use heapwise_models::{ChatTemplate, Message, ModelFiles, Result, Tokenizer};
use serde_json::json;

use crate::fixtures::{LLAMA, QWEN3, assert_error, cases, copy, path, set};

const CRAB: [u8; 4] = [0xf0, 0x9f, 0xa6, 0x80];

fn tokenizer(folder: impl AsRef<Path>) -> Result<Tokenizer> {
    Tokenizer::open(&ModelFiles::open(folder)?)
}

fn byte_token(byte: u8) -> u32 {
    3 + u32::from(byte)
}

/// The piece that each token gives, and then what is left.
fn pieces(prompt: &[u32], ids: &[u32]) -> Vec<String> {
    let tokenizer = tokenizer(path(LLAMA)).unwrap();
    let mut stream = tokenizer.stream(prompt).unwrap();
    let mut pieces: Vec<_> = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    pieces.push(stream.finish().unwrap());
    pieces
}

fn render(folder: impl AsRef<Path>, role: &str, content: &str) -> Result<String> {
    let template = ChatTemplate::open(&ModelFiles::open(folder)?)?;
    template.expect("there is a template").render(&[Message::new(role, content)])
}

fn render_source(source: &str) -> Result<String> {
    let folder = copy(LLAMA);
    fs::write(folder.path().join("chat_template.jinja"), source).unwrap();
    render(&folder, "user", "<é>")
}

#[test]
fn prompts_have_the_tokens_that_transformers_gives_them() {
    let (tokenizer, cases) = (tokenizer(path(LLAMA)).unwrap(), cases(LLAMA));
    let [chat, raw] = [0, 1].map(|index| cases[index].prompt.as_deref().unwrap());
    let chat = render(path(LLAMA), "user", chat).unwrap();
    assert_eq!(tokenizer.encode_chat(&chat).unwrap(), cases[0].prompt_tokens);
    assert_eq!(tokenizer.encode(raw).unwrap(), cases[1].prompt_tokens);
    assert_eq!(tokenizer.decode(&cases[1].prompt_tokens).unwrap(), raw);
}

#[test]
fn saved_truncation_and_padding_are_ignored() {
    let (folder, case) = (copy(LLAMA), &cases(LLAMA)[1]);
    let truncation =
        json!({"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0});
    let padding = json!({
        "strategy": {"Fixed": 64}, "direction": "Right",
        "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>",
    });
    set(&folder, "tokenizer.json", "truncation", truncation);
    set(&folder, "tokenizer.json", "padding", padding);
    let ids = tokenizer(&folder).unwrap().encode(case.prompt.as_deref().unwrap());
    assert_eq!(ids.unwrap(), case.prompt_tokens);
}

#[test]
fn byte_tokens_are_held_until_their_run_ends() {
    let crab = CRAB.map(byte_token);
    let word = tokenizer(path(LLAMA)).unwrap().encode_chat("cat").unwrap();
    assert_eq!(pieces(&[], &[&crab[..], &word].concat()), ["", "", "", "", "🦀 cat", ""]);
    assert_eq!(pieces(&crab, &crab), ["", "", "", "", "🦀"]);
    assert_eq!(pieces(&[], &crab[..1]), ["", "\u{fffd}"]);
    assert_eq!(pieces(&crab[..1], &word), [" cat", ""]);
}

#[test]
fn a_byte_level_token_may_end_inside_a_character() {
    // The byte-level spellings of F0 9F, A6 and 80.
    let folder = copy(LLAMA);
    let json = json!({
        "model": {"type": "BPE", "vocab": {"ðŁ": 0, "¦": 1, "Ģ": 2}, "merges": []},
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
    });
    fs::write(folder.path().join("tokenizer.json"), json.to_string()).unwrap();
    let tokenizer = tokenizer(&folder).unwrap();
    let mut stream = tokenizer.stream(&[]).unwrap();
    assert_eq!([0, 1, 2].map(|id| stream.push(id).unwrap()), ["", "", "🦀"]);
}

#[test]
fn a_stray_byte_does_not_end_the_stream() {
    let word = tokenizer(path(LLAMA)).unwrap().encode_chat("cat").unwrap();
    let ids = [&CRAB.map(byte_token)[..], &[byte_token(0x80)], &word].concat();
    assert_eq!(pieces(&[], &ids).concat(), "\u{fffd}".repeat(5) + " cat");
}

#[test]
fn spaces_between_words_survive_streaming() {
    let ids = tokenizer(path(LLAMA)).unwrap().encode("the cat</s> sat").unwrap();
    assert_eq!(pieces(&[], &ids).concat(), "the cat sat");
    assert_eq!(pieces(&ids[..2], &ids[2..]).concat(), " cat sat");
    assert_eq!(pieces(&ids[..4], &ids[4..]).concat(), " sat");
}

#[test]
fn a_template_reads_the_same_wherever_and_however_it_is_saved() {
    let expected = "<s>\nuser → hi</s>\nassistant →\n";
    let folder = copy(LLAMA);
    let file = folder.path().join("chat_template.jinja");
    let source = fs::read_to_string(&file).unwrap();
    let rendered = || render(&folder, "user", " hi ").unwrap();

    set(&folder, "tokenizer_config.json", "chat_template", "an older one");
    fs::write(&file, format!("\u{feff}{}", source.replace('\n', "\r\n"))).unwrap();
    assert_eq!(rendered(), expected);

    fs::remove_file(file).unwrap();
    set(&folder, "tokenizer_config.json", "chat_template", &*source);
    set(&folder, "tokenizer_config.json", "bos_token", json!({"content": "<s>", "lstrip": false}));
    assert_eq!(rendered(), expected);

    let named =
        json!([{"name": "tool_use", "template": ""}, {"name": "default", "template": source}]);
    set(&folder, "tokenizer_config.json", "chat_template", named);
    set(&folder, "tokenizer_config.json", "eos_token", ());
    fs::write(folder.path().join("special_tokens_map.json"), r#"{"eos_token": "</s>"}"#).unwrap();
    assert_eq!(rendered(), expected);
}

#[test]
fn templates_find_what_python_offers() {
    let cases = [
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": "<é>"}]"#),
        ("{{ messages[0].content | tojson(ensure_ascii=true) }}", r#""<\u00e9>""#),
        ("{{ [1, 2] | tojson(indent=1) }}", "[\n 1,\n 2\n]"),
        (
            "{{ 'a,b'.split(',')[::-1] | join }}{{ 'ab'.startswith('a') and tools is none }}",
            "baTrue",
        ),
        ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
        ("{{ strftime_now('%Y-%m') | length }}", "7"),
        ("a {%- generation -%} b {% endgeneration %}c", "ab c"),
        ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
    ];
    for (source, expected) in cases {
        assert_eq!(render_source(source).unwrap(), expected);
    }
}

#[test]
fn failures_name_the_file_and_the_cause() {
    assert_error(tokenizer(path(QWEN3)), &["tokenizer.json is missing"]);
    let damaged = copy(LLAMA);
    fs::write(damaged.path().join("tokenizer.json"), r#"{"decoder": {"type": ?}}"#).unwrap();
    assert_error(tokenizer(&damaged), &["tokenizer.json is not valid JSON", "column 22"]);
    let damaged = copy(LLAMA);
    let start = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}]);
    let processor =
        json!({"type": "TemplateProcessing", "single": start, "pair": [], "special_tokens": {}});
    set(&damaged, "tokenizer.json", "post_processor", processor);
    assert_error(tokenizer(&damaged), &["tokenizer.json", "post_processor"]);
    assert_error(
        render(path(LLAMA), "pirate", ""),
        &["chat_template.jinja", "no role is called pirate"],
    );
    assert_error(render_source("{% if %}"), &["chat_template.jinja", "syntax error"]);
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert_error(render_source(endless), &["fuel"]);
    assert!(ChatTemplate::open(&ModelFiles::open(path(QWEN3)).unwrap()).unwrap().is_none());
}

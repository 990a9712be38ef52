//! The vocabulary in a GGUF file, restated as the `tokenizer.json` that tokenises as llama.cpp does.

use std::collections::HashMap;
use std::path::Path;

use heapwise::formats::Gguf;
use serde_json::{Value, json};

use super::class::sentence_piece_decoder;
use super::gguf_tokens::SpecialTokens;
use super::splitting::Splitting;
use crate::settings::Settings;
use crate::{Error, Result};

const NORMAL: i32 = 1;
/// The kinds of token that are found in text whole, before it is cut into words.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// SentencePiece's own limit is 16 characters, and it bounds the time to find a token's halves.
const MAX_PIECE_BYTES: usize = 256;

/// llama.cpp joins characters into a token even where one of them is no token by itself, which the
/// library's merges cannot. Such a character gets this id plus its code, until the merges are done.
const FIRST_LONE_ID: u32 = 1 << 31;

/// The character that `id` stands for, if it is no token and so must be spelled in bytes.
pub(super) fn lone_character(id: u32) -> Option<char> {
    char::from_u32(id.checked_sub(FIRST_LONE_ID)?)
}

struct Vocabulary<'a> {
    settings: &'a Settings,
    tokens: Vec<&'a str>,
    ids: HashMap<&'a str, u32>,
}

pub(super) fn as_json(path: &Path, gguf: &Gguf) -> Result<Value> {
    let settings = &Settings::of_gguf(path, gguf, "tokenizer.ggml.")?;
    let Some(tokens) = settings.get::<Vec<&str>>("tokens")? else {
        return Err(Error::Text { path: path.into(), problem: "it holds no tokenizer".into() });
    };
    let mut vocabulary =
        Vocabulary { settings, ids: tokens.iter().copied().zip(0..).collect(), tokens };
    let (mut json, starts_by_default) = match settings.require("model")? {
        "gpt2" => vocabulary.byte_level()?,
        "llama" => (vocabulary.sentence_piece()?, true),
        "gemma4" => (of_characters(vocabulary.listed_merges()?, false), true),
        _ => return Err(settings.unsupported("model", "a tokenizer but gpt2, llama and gemma4")),
    };
    json["model"]["type"] = "BPE".into();
    json["model"]["vocab"] = json!(vocabulary.ids);
    let SpecialTokens { bos, eos, controls, .. } = SpecialTokens::read(gguf, &vocabulary.tokens)?;
    json["added_tokens"] = vocabulary.added_tokens(&controls)?;

    let frame = |kind: &str, id: Option<u32>, by_default: bool| -> Result<Vec<u32>> {
        let is_added = settings.get(&format!("add_{kind}_token"))?.unwrap_or(by_default);
        Ok(Vec::from_iter(id.filter(|_| is_added)))
    };
    let special = |name: &str, ids: Vec<u32>| json!({"id": name, "tokens": vec![name; ids.len()], "ids": ids});
    let piece = |kind: &str, id: &str| json!({kind: {"id": id, "type_id": 0}});
    json["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [piece("SpecialToken", "bos"), piece("Sequence", "A"), piece("SpecialToken", "eos")],
        "pair": [piece("Sequence", "A"), piece("Sequence", "B")],
        "special_tokens": {
            "bos": special("bos", frame("bos", bos, starts_by_default)?),
            "eos": special("eos", frame("eos", eos, false)?),
        },
    });
    Ok(json)
}

/// A tokenizer that merges characters, with `▁` for a space, and spells in bytes what it lacks.
fn of_characters(merges: Vec<(&str, &str)>, adds_space: bool) -> Value {
    let mut normalizers =
        vec![json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})];
    if adds_space {
        normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
    }
    json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {"merges": merges, "byte_fallback": true},
        "decoder": sentence_piece_decoder(adds_space),
    })
}

impl Vocabulary<'_> {
    /// Also says whether a text begins with the start token by default.
    fn byte_level(&self) -> Result<(Value, bool)> {
        let Some(splitting) = Splitting::named(self.settings.get("pre")?.unwrap_or("default"))
        else {
            return Err(self.settings.unsupported("pre", "another way of cutting text into words"));
        };
        let bytes = json!({
            "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
        });
        let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let steps = Vec::from_iter(splitting.patterns.iter().map(split).chain([bytes.clone()]));
        let json = json!({
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "model": {"merges": self.listed_merges()?, "ignore_merges": splitting.takes_whole_words},
            "decoder": bytes,
        });
        Ok((json, splitting.takes_whole_words))
    }

    fn listed_merges(&self) -> Result<Vec<(&str, &str)>> {
        let merges = self.settings.require::<Vec<&str>>("merges")?.into_iter();
        let merges = merges.filter_map(|merge| merge.split_once(' ')).filter(|&(left, right)| {
            [left, right, &[left, right].concat()].iter().all(|&token| self.ids.contains_key(token))
        });
        Ok(merges.collect())
    }

    /// SentencePiece joins the neighbours that make the token with the best score.
    fn sentence_piece(&mut self) -> Result<Value> {
        for token in &self.tokens {
            for (at, character) in token.char_indices() {
                let text = &token[at..at + character.len_utf8()];
                self.ids.entry(text).or_insert(FIRST_LONE_ID + u32::from(character));
            }
        }
        let scores: Vec<Value> = self.settings.list("scores")?;
        let mut merges = Vec::new();
        for (id, token) in self.tokens.iter().enumerate() {
            let score = scores.get(id).map_or(0.0, |score| score.as_f64().unwrap_or(f64::MIN));
            let cuts = token.char_indices().skip(1).filter(|_| token.len() <= MAX_PIECE_BYTES);
            let halves = cuts.map(|(at, _)| token.split_at(at));
            let known =
                halves.filter(|(a, b)| self.ids.contains_key(a) && self.ids.contains_key(b));
            merges.extend(known.map(|halves| (score, halves)));
        }
        // Among equal scores the leftmost pair joins first, so a token grows from its left.
        merges.sort_by(|(x, a), (y, b)| y.total_cmp(x).then(b.0.len().cmp(&a.0.len())));

        let adds_space = self.settings.get("add_space_prefix")?.unwrap_or(true);
        Ok(of_characters(merges.into_iter().map(|(_, halves)| halves).collect(), adds_space))
    }

    fn added_tokens(&self, controls: &[u32]) -> Result<Value> {
        let mut kinds: Vec<i32> = self.settings.list("token_type")?;
        kinds.resize(self.tokens.len(), NORMAL);
        controls.iter().for_each(|&id| kinds[id as usize] = CONTROL);
        let added = self.tokens.iter().zip(kinds);
        let added = added.filter(|(_, kind)| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
        let describe = |(token, kind): (&&str, i32)| {
            json!({
                "id": self.ids[token], "content": token, "special": kind != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        };
        Ok(added.map(describe).collect())
    }
}

//! The vocabulary in a GGUF file, restated as the `tokenizer.json` that tokenises as llama.cpp does.

use std::collections::HashMap;
use std::path::Path;

use heapwise::formats::Gguf;
use serde_json::{Value, json};

use super::splitting::Splitting;
use crate::files::gguf::special_token;
use crate::settings::Settings;
use crate::{Error, Result};

/// The kinds of token that are found in text whole, before it is cut into words.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// SentencePiece's own limit is 16 characters, and it bounds the time to find a token's halves.
const MAX_PIECE_BYTES: usize = 256;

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
    let vocabulary =
        Vocabulary { settings, ids: tokens.iter().copied().zip(0..).collect(), tokens };
    let (mut json, starts_by_default) = match settings.require("model")? {
        "gpt2" => vocabulary.byte_level()?,
        "llama" => (vocabulary.sentence_piece()?, true),
        _ => return Err(settings.unsupported("model", "a tokenizer other than gpt2 or llama")),
    };
    json["model"]["type"] = "BPE".into();
    json["model"]["vocab"] = json!(vocabulary.ids);
    json["added_tokens"] = vocabulary.added_tokens()?;

    let frame = |kind: &str, by_default: bool| -> Result<Vec<u32>> {
        let is_added = settings.get(&format!("add_{kind}_token"))?.unwrap_or(by_default);
        Ok(Vec::from_iter(special_token(gguf, kind)?.filter(|_| is_added)))
    };
    let special = |name: &str, ids: Vec<u32>| json!({"id": name, "tokens": vec![name; ids.len()], "ids": ids});
    let piece = |kind: &str, id: &str| json!({kind: {"id": id, "type_id": 0}});
    json["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [piece("SpecialToken", "bos"), piece("Sequence", "A"), piece("SpecialToken", "eos")],
        "pair": [piece("Sequence", "A"), piece("Sequence", "B")],
        "special_tokens": {
            "bos": special("bos", frame("bos", starts_by_default)?),
            "eos": special("eos", frame("eos", false)?),
        },
    });
    Ok(json)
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
        let merges = self.settings.require::<Vec<&str>>("merges")?.into_iter();
        let merges = merges.filter_map(|merge| merge.split_once(' ')).filter(|&(left, right)| {
            [left, right, &[left, right].concat()].iter().all(|&token| self.ids.contains_key(token))
        });
        let json = json!({
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "model": {"merges": Vec::from_iter(merges), "ignore_merges": splitting.takes_whole_words},
            "decoder": bytes,
        });
        Ok((json, splitting.takes_whole_words))
    }

    /// SentencePiece joins the neighbours that make the token with the best score.
    fn sentence_piece(&self) -> Result<Value> {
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

        let replace =
            |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let mut normalizers = vec![replace(" ", "▁")];
        let mut decoders =
            vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        if self.settings.get("add_space_prefix")?.unwrap_or(true) {
            normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        let merges = Vec::from_iter(merges.into_iter().map(|(_, halves)| halves));
        Ok(json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "model": {"merges": merges, "byte_fallback": true},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }))
    }

    fn added_tokens(&self) -> Result<Value> {
        let kinds: Vec<i32> = self.settings.list("token_type")?;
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

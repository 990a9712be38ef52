//! The settings beside a `tokenizer.json`, as transformers 5 reads them. It passes over
//! `add_bos_token` and `add_eos_token`, since that file's post-processor holds both.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::class::{self, Class};
use crate::Result;
use crate::files::folder::{ADDED_TOKENS, CONFIG, SPECIAL_TOKENS, TOKENIZER_CONFIG};
use crate::settings::Settings;

const LISTED: &str = "added_tokens_decoder";
const EXTRA: &str = "extra_special_tokens";
const ADDITIONAL: &str = "additional_special_tokens";
/// In the order in which new ones get their ids.
const NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub(super) struct TokenizerConfig {
    pub settings: Settings,
    class: Class,
    /// `special_tokens_map.json`, which overrides the settings.
    map: Settings,
    /// `added_tokens.json`, which gives the id of each text.
    added: Settings,
}

/// An entry of `added_tokens` in a `tokenizer.json`.
#[derive(Deserialize)]
pub(super) struct SavedToken {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

impl TokenizerConfig {
    /// From `config.json` and `tokenizer_config.json` alone.
    pub fn new(model: &Settings, settings: Settings) -> Result<Self> {
        let [map, added] =
            [SPECIAL_TOKENS, ADDED_TOKENS].map(|file| Settings::new(file, Map::new()));
        Ok(Self { class: Class::of(model, &settings)?, settings, map, added })
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let read = |file| Settings::read_optional(&folder.join(file));
        let mut config = Self::new(&read(CONFIG)?, read(TOKENIZER_CONFIG)?)?;
        // The list took the place of both files.
        if config.settings.value(LISTED).is_none() {
            config.map = read(SPECIAL_TOKENS)?;
            config.added = read(ADDED_TOKENS)?;
        }
        Ok(config)
    }

    /// Whether [`named_tokens`](Self::named_tokens) may change with [`check_class`](Self::check_class).
    pub fn rests_on_class(&self) -> bool {
        let is_default =
            |name| self.class.default_token(name).is_some() && self.file_of(name).is_none();
        self.class.is_sentence_piece() && NAMES.into_iter().any(is_default)
    }

    /// Many folders name Llama's class for a `tokenizer.json` that is not SentencePiece.
    pub fn check_class(&mut self, json: &Map<String, Value>) {
        if self.class.is_sentence_piece() && class::is_byte_level(json) {
            self.class = Class::Generic;
        }
    }

    pub fn override_steps(&self, json: &mut Map<String, Value>) -> Result<()> {
        self.class.override_steps(&self.settings, json)
    }

    /// Here null, which is no token, differs from absent.
    fn file_of(&self, key: &str) -> Option<&Settings> {
        [&self.map, &self.settings].into_iter().find(|file| file.keys().any(|own| own == key))
    }

    /// Tokens such as `bos_token`, by the names that a chat template knows them by.
    pub fn named_tokens(&self) -> Result<Vec<(&str, AddedToken)>> {
        let mut named = Vec::new();
        for name in NAMES {
            let token = match self.file_of(name) {
                Some(file) => {
                    file.value(name).map(|token| special(file, name, token)).transpose()?
                }
                None => self.class.default_token(name).map(|text| AddedToken::from(text, true)),
            };
            named.extend(token.map(|token| (name, token)));
        }
        for file in [&self.settings, &self.map] {
            for key in file.keys().filter(|key| key.ends_with("_token") && !NAMES.contains(key)) {
                // Flags such as `add_bos_token` end so too.
                let token = file.value(key).and_then(|token| special(file, key, token).ok());
                named.extend(token.map(|token| (key, token)));
            }
            for (name, token) in file.value(EXTRA).and_then(Value::as_object).into_iter().flatten()
            {
                named.push((name, special(file, EXTRA, token)?));
            }
        }
        Ok(named)
    }

    /// What to add to the model's vocabulary, in order, given the file's own added tokens. A new
    /// token takes the next id, whatever id it is listed under, and a repeat changes its flags.
    pub fn added_tokens(&self, saved: Vec<SavedToken>) -> Result<Vec<AddedToken>> {
        let named = Vec::from_iter(self.named_tokens()?.into_iter().map(|(_, token)| token));
        let mut extra = special_list(&self.settings, EXTRA)?;
        if extra.is_empty() {
            extra = special_list(&self.settings, ADDITIONAL)?;
        }
        extra.extend(special_list(&self.map, EXTRA)?);
        let mut listed = self.listed_tokens(&texts(named.iter().chain(&extra)))?;
        if extra.is_empty() {
            extra = special_list(&self.map, ADDITIONAL)?;
        }

        let saved = saved.into_iter().map(|SavedToken { id, token }| (id, token));
        let mut saved = Vec::from_iter(saved);
        if self.settings.value(LISTED).is_none() {
            listed.extend(saved.iter().cloned());
        }
        if self.class != Class::Generic {
            // These classes go by the list. The file's other tokens stay, or later ids would shift.
            let in_list = texts(listed.values());
            for (id, token) in
                saved.drain(..).filter(|(_, token)| !in_list.contains(&token.content))
            {
                listed.entry(id).or_insert(token);
            }
        }
        let mut tokens = Vec::from_iter(saved.into_iter().map(|(_, token)| token));
        let unchanged: HashSet<_> = tokens.iter().cloned().collect();
        let names = texts(&named);
        for mut token in listed.into_values().filter(|token| !unchanged.contains(token)) {
            token.special |= names.contains(&token.content);
            tokens.push(token);
        }

        let known = texts(&tokens);
        for token in named.into_iter().chain(extra) {
            if self.class == Class::Qwen2 {
                tokens.push(AddedToken::from(token.content, true));
            } else if !known.contains(&token.content) {
                tokens.push(token);
            }
        }
        Ok(tokens)
    }

    /// The tokens that are given with an id.
    fn listed_tokens(&self, special: &HashSet<String>) -> Result<BTreeMap<u32, AddedToken>> {
        let mut listed = BTreeMap::new();
        if let Some(list) = self.settings.object(LISTED)? {
            for key in list.keys() {
                let id = key.parse().map_err(|_| list.error(key, "is not a token id"))?;
                listed.insert(id, list.require::<Described>(key)?.into());
            }
        }
        for text in self.added.keys() {
            listed
                .insert(self.added.require(text)?, AddedToken::from(text, special.contains(text)));
        }
        Ok(listed)
    }

    /// Whether decoding drops the space before punctuation, which by default it never does for BPE.
    pub fn cleans_up_spaces(&self, is_bpe: bool) -> Result<bool> {
        const FOR_BPE: &str =
            "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
        let may_clean_up = !is_bpe || self.settings.flag(FOR_BPE)?;
        Ok(may_clean_up && self.settings.flag("clean_up_tokenization_spaces")?)
    }
}

/// A token with any of its flags.
#[derive(Deserialize)]
struct Described {
    content: String,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    #[serde(default)]
    special: bool,
    normalized: Option<bool>,
}

impl From<Described> for AddedToken {
    fn from(token: Described) -> Self {
        let Described { content, single_word, lstrip, rstrip, special, normalized } = token;
        let normalized = normalized.unwrap_or(!special);
        Self { content, single_word, lstrip, rstrip, special, normalized }
    }
}

/// A special token that is found under `key`, as a string or as an object.
fn special(file: &Settings, key: &str, token: &Value) -> Result<AddedToken> {
    if let Some(text) = token.as_str() {
        return Ok(AddedToken::from(text, true));
    }
    let problem = "is malformed: a token is a string, or an object with its content";
    let described = Described::deserialize(token).map_err(|_| file.error(key, problem))?;
    Ok(Described { special: true, ..described }.into())
}

/// The tokens under `key`, unless they have names.
fn special_list(file: &Settings, key: &str) -> Result<Vec<AddedToken>> {
    if file.value(key).is_some_and(Value::is_object) {
        return Ok(Vec::new());
    }
    file.list::<Value>(key)?.iter().map(|token| special(file, key, token)).collect()
}

fn texts<'a>(tokens: impl IntoIterator<Item = &'a AddedToken>) -> HashSet<String> {
    tokens.into_iter().map(|token| token.content.clone()).collect()
}

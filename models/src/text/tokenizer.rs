//! From text to tokens and back.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::{Encoding, ModelWrapper, Token};

use super::stream::{Lead, TextStream};
use super::tokenizer_config::TokenizerConfig;
use super::{check_length, failure, segments, spaces, vocabulary};
use crate::files::folder::{CONFIG, TOKENIZER, TOKENIZER_CONFIG};
use crate::settings::Settings;
use crate::{ModelFiles, Result};

const READ: &str = "read the tokenizer";

/// A model's tokenizer. It takes texts of up to 16 MiB, with a break between words in every MiB.
#[derive(Debug)]
pub struct Tokenizer {
    path: PathBuf,
    inner: tokenizers::Tokenizer,
    /// llama.cpp puts the start and end tokens around a chat too. transformers does not.
    frames_chats: bool,
    pub(super) cleans_up_spaces: bool,
    pub(super) lead: Option<Lead>,
}

impl Tokenizer {
    /// Reads a folder's `tokenizer.json` with the settings beside it, as transformers does, or the
    /// vocabulary in a GGUF file, as llama.cpp does.
    pub fn open(files: &ModelFiles) -> Result<Self> {
        if let Some(gguf) = &files.gguf {
            let inner = build(files.path(), vocabulary::as_json(files.path(), gguf)?)?;
            return Ok(Self { frames_chats: true, ..Self::new(files.path().into(), inner) });
        }
        let path = files.path().join(TOKENIZER);
        let json = heapwise::formats::read_json(&path)?;
        Self::configured(path, json, TokenizerConfig::read(files.path())?)
    }

    /// Parses the text of a `tokenizer.json` that has no settings beside it.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_json_with_settings(json, "{}", "{}")
    }

    /// From the texts of a `tokenizer.json`, a `tokenizer_config.json` and a `config.json`.
    pub fn from_json_with_settings(json: &str, settings: &str, config: &str) -> Result<Self> {
        let path = PathBuf::from(TOKENIZER);
        let json = serde_json::from_str(json).map_err(|cause| failure(&path, "parse it", cause))?;
        let settings = Settings::parse(TOKENIZER_CONFIG, settings)?;
        Self::configured(
            path,
            json,
            TokenizerConfig::new(&Settings::parse(CONFIG, config)?, settings)?,
        )
    }

    fn configured(
        path: PathBuf,
        mut json: Map<String, Value>,
        mut config: TokenizerConfig,
    ) -> Result<Self> {
        config.check_class(&json);
        config.override_steps(&mut json)?;
        let saved = json.remove("added_tokens").map(Vec::deserialize).transpose();
        let saved = saved.map_err(|cause| failure(&path, READ, cause))?.unwrap_or_default();
        let mut inner = build(&path, json.into())?;
        inner
            .add_tokens(config.added_tokens(saved)?)
            .map_err(|cause| failure(&path, READ, cause))?;
        inner.set_encode_special_tokens(config.settings.flag("split_special_tokens")?);
        let is_bpe = matches!(inner.get_model(), ModelWrapper::BPE(_));
        Ok(Self { cleans_up_spaces: config.cleans_up_spaces(is_bpe)?, ..Self::new(path, inner) })
    }

    fn new(path: PathBuf, inner: tokenizers::Tokenizer) -> Self {
        let tokenizer =
            Self { path, inner, frames_chats: false, cleans_up_spaces: false, lead: None };
        Self { lead: Lead::find(&tokenizer, tokenizer.inner.get_vocab_size(false)), ..tokenizer }
    }

    /// The tokens of plain text, with those that the model expects around it, like a start token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let Frame { before, after } = self.frame()?;
        Ok([before, self.encode_bare(text)?, after].concat())
    }

    /// The tokens of a rendered [`ChatTemplate`](crate::ChatTemplate). Nothing is added to them,
    /// except a start or end token that a GGUF file asks for and its template leaves out.
    pub fn encode_chat(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode_bare(text)?;
        if !self.frames_chats {
            return Ok(ids);
        }
        let Frame { before, after } = self.frame()?;
        let ids = ids.strip_prefix(&*before).unwrap_or(&ids);
        Ok([&before, ids.strip_suffix(&*after).unwrap_or(ids), &after].concat())
    }

    fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        check_length(text.len())?;
        segments::encode(text, &|segment| {
            let encoding = self.inner.encode_fast(segment, false);
            let encoding = encoding.map_err(|cause| failure(&self.path, "encode", cause))?;
            let mut ids = Vec::with_capacity(encoding.len());
            for &id in encoding.get_ids() {
                match vocabulary::lone_character(id) {
                    Some(character) => ids.extend(self.byte_tokens(character)),
                    None => ids.push(id),
                }
            }
            Ok(ids)
        })
    }

    fn byte_tokens(&self, character: char) -> impl Iterator<Item = u32> {
        let bytes = character.to_string().into_bytes().into_iter();
        bytes.filter_map(|byte| self.inner.token_to_id(&format!("<0x{byte:02X}>")))
    }

    /// What the post-processor puts around a text, found by giving it one token that is in none.
    fn frame(&self) -> Result<Frame> {
        const TEXT: u32 = u32::MAX;
        let text = Encoding::from_tokens(vec![Token::new(TEXT, String::new(), (0, 0))], 0);
        let framed = self.inner.post_process(text, None, true);
        let framed = framed.map_err(|cause| failure(&self.path, "encode", cause))?;
        match Vec::from_iter(framed.get_ids().split(|&id| id == TEXT))[..] {
            [before, after] => Ok(Frame { before: before.into(), after: after.into() }),
            _ => Err(failure(&self.path, "encode", "the post_processor must hold the text once")),
        }
    }

    /// The text of these tokens, without the special ones.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let text = self.decode_raw(ids)?;
        Ok(if self.cleans_up_spaces { spaces::clean_up(&text) } else { text })
    }

    pub(super) fn decode_raw(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(|cause| failure(&self.path, "decode", cause))
    }

    /// A token as the vocabulary spells it, unless decoding leaves it out.
    pub(super) fn shown_token(&self, id: u32) -> Option<String> {
        let added = self.inner.get_added_vocabulary();
        self.inner.id_to_token(id).filter(|token| !added.is_special_token(token))
    }

    /// Starts to decode the tokens after `prompt`, on which the first one's spacing may depend.
    pub fn stream(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        Ok(TextStream::new(self, prompt))
    }
}

struct Frame {
    before: Vec<u32>,
    after: Vec<u32>,
}

/// Given the text, the library would panic on a syntax error inside its `decoder`.
fn build(path: &Path, json: Value) -> Result<tokenizers::Tokenizer> {
    if names_unknown_piece(&json["post_processor"]) {
        return Err(failure(
            path,
            READ,
            "its post_processor names a piece that it does not define",
        ));
    }
    let mut inner: tokenizers::Tokenizer =
        serde_json::from_value(json).map_err(|cause| failure(path, READ, cause))?;
    // Training leaves these settings in the file, and they would cut or pad a prompt unseen.
    inner.with_padding(None).with_truncation(None).map_err(|cause| failure(path, READ, cause))?;
    Ok(inner)
}

/// The library reads such a post-processor, and panics when it comes to apply it.
fn names_unknown_piece(processor: &Value) -> bool {
    let is_unknown = |piece: &Value| match piece["SpecialToken"]["id"].as_str() {
        Some(name) => processor["special_tokens"].get(name).is_none(),
        None => piece["Sequence"]["id"] != "A",
    };
    let items = |key| processor[key].as_array().into_iter().flatten();
    items("single").any(is_unknown) || items("processors").any(names_unknown_piece)
}

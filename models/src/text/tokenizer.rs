//! A tokenizer, and text that arrives token by token.

use std::path::PathBuf;

use super::{failure, vocabulary};
use crate::files::folder::TOKENIZER;
use crate::{ModelFiles, Result};

/// A model's tokenizer.
#[derive(Debug)]
pub struct Tokenizer {
    path: PathBuf,
    inner: tokenizers::Tokenizer,
}

impl Tokenizer {
    /// Reads a folder's `tokenizer.json`, or the vocabulary in a GGUF file.
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let path =
            if files.gguf.is_some() { files.path().into() } else { files.path().join(TOKENIZER) };
        let json = match &files.gguf {
            Some(gguf) => vocabulary::as_json(&path, gguf)?,
            None => heapwise::formats::read_json(&path)?,
        };
        Self::new(path, json)
    }

    /// Parses the text of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        let path = PathBuf::from(TOKENIZER);
        let json = serde_json::from_str(json).map_err(|cause| failure(&path, "parse it", cause))?;
        Self::new(path, json)
    }

    /// Given the text, the library would panic on a syntax error inside its `decoder`.
    fn new(path: PathBuf, json: serde_json::Value) -> Result<Self> {
        let unreadable = |cause| failure(&path, "read the tokenizer", cause);
        let mut inner: tokenizers::Tokenizer =
            serde_json::from_value(json).map_err(|cause| unreadable(cause.into()))?;
        // Training leaves these settings in the file, and they would cut or pad a prompt unseen.
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        Ok(Self { path, inner })
    }

    /// The tokens of plain text, with those that the model expects around it, like a start token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, true)
    }

    /// The tokens of a rendered [`ChatTemplate`](crate::ChatTemplate), to which nothing is added.
    pub fn encode_chat(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, false)
    }

    fn encode_with(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, add_special_tokens);
        Ok(encoding.map_err(|cause| failure(&self.path, "encode", cause))?.get_ids().into())
    }

    /// The text of these tokens, without the special ones.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(|cause| failure(&self.path, "decode", cause))
    }

    /// Starts to decode the tokens after `prompt`, on which the first one's spacing may depend.
    pub fn stream(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        // The shortest end of the prompt that holds whole characters, and not only special tokens.
        for seen in 1..=prompt.len().min(16) {
            let ids = prompt[prompt.len() - seen..].to_vec();
            let seen_text = self.decode(&ids)?;
            if !seen_text.is_empty() && !seen_text.contains(char::REPLACEMENT_CHARACTER) {
                return Ok(TextStream { tokenizer: self, ids, seen, seen_text });
            }
        }
        Ok(TextStream { tokenizer: self, ids: Vec::new(), seen: 0, seen_text: String::new() })
    }
}

/// Turns tokens into text as they come, in whole characters.
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens of the last piece of text, which are the first `seen`, and those held since.
    ids: Vec<u32>,
    seen: usize,
    seen_text: String,
}

impl TextStream<'_> {
    /// The text that this token completes. It is empty in the middle of a character.
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.ids.push(id);
        let text = self.held_text()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.ids.drain(..self.seen);
        self.seen = self.ids.len();
        self.seen_text = self.tokenizer.decode(&self.ids)?;
        Ok(text)
    }

    /// The text that is still held back, with U+FFFD for a character that was never completed.
    pub fn finish(self) -> Result<String> {
        self.held_text()
    }

    fn held_text(&self) -> Result<String> {
        match self.tokenizer.decode(&self.ids)?.strip_prefix(&self.seen_text) {
            Some(text) => Ok(text.into()),
            // With byte fallback, one stray byte spoils the characters before it too. The library's
            // own stream fails there, which would end a generation over one bad draw.
            None => self.tokenizer.decode(&self.ids[self.seen..]),
        }
    }
}

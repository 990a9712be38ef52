//! Text that arrives token by token.

use super::{Tokenizer, spaces};
use crate::Result;

/// Turns tokens into text as they come. The pieces join to what [`Tokenizer::decode`] gives.
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    state: Detokenizer,
}

/// The state of a [`TextStream`], for an owner that cannot borrow its tokenizer.
#[derive(Debug)]
pub(crate) struct Detokenizer {
    /// Whether any text comes before the held tokens. At the start, a decoder may drop a space.
    has_begun: bool,
    /// The tokens whose text a later one could change.
    held: Vec<u32>,
    /// Decoded text in which a later token could have a space cleaned up.
    unclean: String,
}

impl<'a> TextStream<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Self {
        Self { tokenizer, state: Detokenizer::new(tokenizer, prompt) }
    }

    /// The text that this token settles. It is empty in the middle of a character, and during a run
    /// of SentencePiece's byte tokens, all of which turn into U+FFFD if the run is not UTF-8.
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.state.push(self.tokenizer, id)
    }

    /// The text that is still held back, with U+FFFD for a character that was never completed.
    pub fn finish(self) -> Result<String> {
        self.state.rest(self.tokenizer)
    }
}

impl Detokenizer {
    pub fn new(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let has_begun = prompt.iter().any(|&id| tokenizer.shown_token(id).is_some());
        Self { has_begun, held: Vec::new(), unclean: String::new() }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> Result<String> {
        let Some(token) = tokenizer.shown_token(id) else { return Ok(String::new()) };
        self.held.push(id);
        if is_byte(&token) {
            return Ok(String::new());
        }
        let text = self.held_text(tokenizer)?;
        if !is_settled(&text) {
            return Ok(String::new());
        }
        self.held.clear();
        self.has_begun = true;
        if !tokenizer.cleans_up_spaces {
            return Ok(text);
        }
        self.unclean += &text;
        let settled = self.unclean.drain(..spaces::settled_length(&self.unclean));
        Ok(spaces::clean_up(settled.as_str()))
    }

    pub fn rest(&self, tokenizer: &Tokenizer) -> Result<String> {
        let text = self.held_text(tokenizer)?;
        Ok(if tokenizer.cleans_up_spaces {
            spaces::clean_up(&(self.unclean.clone() + &text))
        } else {
            text
        })
    }

    fn held_text(&self, tokenizer: &Tokenizer) -> Result<String> {
        if let Some(lead) = tokenizer.lead.as_ref().filter(|_| self.has_begun) {
            let text = tokenizer.decode_raw(&[&[lead.id], &*self.held].concat())?;
            if let Some(text) = text.strip_prefix(&lead.text) {
                return Ok(text.into());
            }
        }
        tokenizer.decode_raw(&self.held)
    }
}

/// A token that is decoded ahead of the held ones, to stand for all the text before them. The real
/// last token would not do, since it may be part of a character.
#[derive(Debug)]
pub(super) struct Lead {
    id: u32,
    text: String,
}

impl Lead {
    pub fn find(tokenizer: &Tokenizer, vocabulary_size: usize) -> Option<Self> {
        (0..).take(vocabulary_size).find_map(|id| {
            tokenizer.shown_token(id).filter(|token| !is_byte(token))?;
            let text = tokenizer.decode_raw(&[id]).ok().filter(|text| is_settled(text))?;
            Some(Self { id, text })
        })
    }
}

/// Whether it has the form `<0x0A>`.
fn is_byte(token: &str) -> bool {
    token.len() == 6 && token.starts_with("<0x") && token.ends_with('>')
}

fn is_settled(text: &str) -> bool {
    !text.is_empty() && !text.ends_with(char::REPLACEMENT_CHARACTER)
}

//! A request's answer while it is being made, with its text and stop strings.

use std::sync::Arc;

use crate::text::Detokenizer;
use crate::{Error, FinishReason, NewToken, Result, Tokenizer};

#[derive(Default)]
pub(super) struct Answer {
    pub tokens: Vec<NewToken>,
    pub end: Option<std::result::Result<FinishReason, Arc<Error>>>,
    pub cached_tokens: usize,
    pub text: Option<Text>,
}

pub(super) struct Text {
    tokenizer: Arc<Tokenizer>,
    detokenizer: Detokenizer,
    stops: Stops,
}

/// Holds back the text that may be the start of a stop string.
struct Stops {
    strings: Vec<String>,
    held: String,
}

impl Stops {
    /// The text that no stop string can cover, and whether one has come.
    fn push(&mut self, piece: &str) -> (String, bool) {
        self.held += piece;
        if let Some(start) = self.strings.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(start);
            return (std::mem::take(&mut self.held), true);
        }
        let may_start =
            |&at: &usize| self.strings.iter().any(|own| own.starts_with(&self.held[at..]));
        let free = self.held.char_indices().map(|(at, _)| at).find(may_start);
        (self.held.drain(..free.unwrap_or(self.held.len())).collect(), false)
    }
}

impl Text {
    /// `before` are the tokens that it runs on from.
    pub fn new(tokenizer: &Arc<Tokenizer>, before: &[u32], strings: Vec<String>) -> Self {
        let (detokenizer, held) = (Detokenizer::new(tokenizer, before), String::new());
        Self { tokenizer: tokenizer.clone(), detokenizer, stops: Stops { strings, held } }
    }

    /// The text that a token settles, and whether a stop string has come.
    fn push(&mut self, id: u32, finish: Option<FinishReason>) -> Result<(String, bool)> {
        let mut piece = match finish {
            // An end token is no part of the text, even if the tokenizer has text for it.
            Some(FinishReason::Eos) => String::new(),
            _ => self.detokenizer.push(&self.tokenizer, id)?,
        };
        if finish.is_some() {
            piece += &self.detokenizer.rest(&self.tokenizer)?;
        }
        let (text, stops) = self.stops.push(&piece);
        Ok((if finish.is_some() { text + &self.stops.held } else { text }, stops))
    }
}

impl Answer {
    pub fn push(&mut self, mut token: NewToken, mut finish: Option<FinishReason>) {
        if let Some(text) = &mut self.text {
            match text.push(token.id, finish) {
                Ok((piece, stops)) => {
                    (token.text, finish) = (piece, stops.then_some(FinishReason::Stop).or(finish));
                }
                Err(error) => return self.end = Some(Err(error.into())),
            }
        }
        self.tokens.push(token);
        self.end = finish.map(Ok);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(strings: &[&str], pushed: &[&str]) -> Vec<(String, bool)> {
        let strings = strings.iter().map(ToString::to_string).collect();
        let mut stops = Stops { strings, held: String::new() };
        pushed.iter().map(|piece| stops.push(piece)).collect()
    }

    #[test]
    fn text_waits_only_while_a_stop_string_may_cover_it() {
        let given = pieces(&["éé!", "aab"], &["xé", "é", "é?a", "aa", "bc"]);
        let texts = Vec::from_iter(given.iter().map(|(text, _)| text));
        assert_eq!(texts, ["x", "", "ééé?", "a", ""]);
        assert_eq!(given.iter().position(|&(_, stops)| stops), Some(4));
    }

    #[test]
    fn the_earliest_of_two_in_one_piece_wins() {
        assert_eq!(pieces(&["d", "bc"], &["abcd"]), [("a".into(), true)]);
    }
}

//! The caller's handle on a request.

use std::fmt;

use super::Session;
use super::answer::Answer;
use crate::{Error, FinishReason, NewToken, Result};

/// A request in a [`Session`]. Any thread may wait for it or cancel it, and dropping it cancels it.
pub struct Request {
    pub(super) session: Session,
    pub(super) id: u64,
    pub(super) prompt_tokens: usize,
}

/// A whole answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// The new tokens, with the end token or those of the stop string, if one came.
    pub tokens: Vec<u32>,
    /// Their text, less those. `None` if the session has no tokenizer.
    pub text: Option<String>,
    /// The [`NewToken::logprob`] of each.
    pub logprobs: Vec<f32>,
    /// The [`NewToken::top_logprobs`] of each.
    pub top_logprobs: Vec<Vec<(u32, f32)>>,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens were found in the cache.
    pub cached_tokens: usize,
}

impl Request {
    fn read<T>(&self, read: impl FnOnce(&Answer) -> T) -> T {
        read(&self.session.0.board.lock().answers[&self.id])
    }

    /// Whether it has ended, for any reason.
    pub fn is_finished(&self) -> bool {
        self.read(|answer| answer.end.is_some())
    }

    /// Whether [`token`](Self::token) would give its answer with no step.
    pub fn is_ready(&self, index: usize) -> bool {
        self.read(|answer| answer.end.is_some() || index < answer.tokens.len())
    }

    /// Steps the session until the answer has a token at this index, or has ended with none.
    pub fn token(&self, index: usize) -> Result<Option<NewToken>> {
        while !self.is_ready(index) {
            self.session.step()?;
        }
        self.read(|answer| match (answer.tokens.get(index), &answer.end) {
            (None, Some(Err(error))) => Err(Error::Failed(error.clone())),
            (token, _) => Ok(token.cloned()),
        })
    }

    /// The tokens from the first, each as it comes. An error is the last item.
    pub fn stream(&self) -> impl Iterator<Item = Result<NewToken>> {
        (0..).scan(false, |has_failed, index| {
            let token = (!*has_failed).then(|| self.token(index))?.transpose()?;
            *has_failed = token.is_err();
            Some(token)
        })
    }

    /// Steps the session until the answer has ended, and gives it.
    pub fn result(&self) -> Result<Completion> {
        self.token(usize::MAX)?;
        self.read(|Answer { tokens, end, cached_tokens, text }| {
            Ok(Completion {
                tokens: tokens.iter().map(|token| token.id).collect(),
                text: text.as_ref().map(|_| tokens.iter().map(|token| &*token.text).collect()),
                logprobs: tokens.iter().map(|token| token.logprob).collect(),
                top_logprobs: tokens.iter().map(|token| token.top_logprobs.clone()).collect(),
                finish_reason: end.clone().expect("it has ended").map_err(Error::Failed)?,
                prompt_tokens: self.prompt_tokens,
                cached_tokens: *cached_tokens,
            })
        })
    }

    /// Ends it with the tokens that it has, unless it has ended. It never waits for a step.
    pub fn cancel(&self) {
        self.session.0.change(|board| board.cancel(self.id));
        self.session.0.stepped.notify_all();
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let _answer = self.session.0.change(|board| {
            board.cancel(self.id);
            board.answers.remove(&self.id)
        });
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({} tokens so far)", self.read(|answer| answer.tokens.len()))
    }
}

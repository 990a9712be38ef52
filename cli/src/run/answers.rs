//! Gathers the rows of a batch, and prints them in order: the first unfinished one as it comes.

use std::io::Write;

use heapwise_models::{Generation, TextStream, Timings, Token};

use super::prompts::Prompts;
use super::report::{FinishReason, Output};
use crate::error::Result;
use crate::terminal;

pub struct Answers<'a> {
    pub prompts: &'a Prompts,
    pub max_tokens: usize,
    pub context: usize,
    out: &'a mut dyn Write,
    pub outputs: Vec<Output>,
    pub timings: Timings,
}

/// One answer while it is being made.
struct Draft<'a> {
    /// Without one, the text is the ids.
    stream: Option<TextStream<'a>>,
    tokens: Vec<Token>,
    text: String,
    /// The bytes of the text that are printed.
    shown: usize,
}

impl Draft<'_> {
    fn push(&mut self, token: Token) -> Result<()> {
        self.text += &match &mut self.stream {
            Some(_) if token.is_end => String::new(),
            Some(stream) => stream.push(token.id)?,
            None if self.tokens.is_empty() => token.id.to_string(),
            None => format!(",{}", token.id),
        };
        self.tokens.push(token);
        Ok(())
    }

    fn show(&mut self, out: &mut dyn Write) -> Result<()> {
        out.write_all(&self.text.as_bytes()[self.shown..])?;
        self.shown = self.text.len();
        Ok(out.flush()?)
    }
}

impl<'a> Answers<'a> {
    pub fn new(
        prompts: &'a Prompts,
        (max_tokens, context): (usize, usize),
        out: &'a mut dyn Write,
    ) -> Self {
        Self { prompts, max_tokens, context, out, outputs: Vec::new(), timings: Timings::default() }
    }

    /// Takes every token of the generation that continues `batch`.
    pub fn take(&mut self, batch: &[Vec<u32>], mut generation: Generation<'_>) -> Result<()> {
        let mut drafts =
            batch.iter().map(|prompt| self.draft(prompt)).collect::<Result<Vec<_>>>()?;
        for (row, prompt) in batch.iter().enumerate() {
            drafts[row].show(self.out)?;
            while !generation.has_ended(row)
                && let Some(token) = generation.next().transpose()?
            {
                drafts[token.row].push(token)?;
                drafts[row].show(self.out)?;
            }
            self.finish(prompt, &mut drafts[row])?;
        }
        self.timings += generation.timings();
        Ok(())
    }

    fn draft(&self, prompt: &[u32]) -> Result<Draft<'a>> {
        let continued = if self.prompts.template.is_some() { &[] } else { prompt };
        let tokenizer = self.prompts.tokenizer.as_ref();
        let stream = tokenizer.map(|tokenizer| tokenizer.stream(continued)).transpose()?;
        Ok(Draft { stream, tokens: Vec::new(), text: String::new(), shown: 0 })
    }

    fn finish(&mut self, prompt: &[u32], draft: &mut Draft<'_>) -> Result<()> {
        let rest = draft.stream.take().map(TextStream::finish).transpose()?;
        writeln!(self.out, "{}", rest.as_deref().unwrap_or_default())?;
        let finish_reason = match &draft.tokens[..] {
            [.., last] if last.is_end => FinishReason::Eos,
            tokens if tokens.len() == self.max_tokens => FinishReason::MaxTokens,
            _ => {
                terminal::note(format_args!(
                    "note: the context of {} tokens is full",
                    self.context
                ));
                FinishReason::Context
            }
        };
        let (tokens, logprobs) = draft.tokens.iter().map(|token| (token.id, token.logprob)).unzip();
        let text = rest.map(|rest| [&*draft.text, &rest].concat());
        self.outputs.push(Output {
            prompt_tokens: prompt.into(),
            tokens,
            logprobs,
            text,
            finish_reason,
        });
        Ok(())
    }
}

//! Submits prompts, and prints their answers in order: the first unfinished one as it comes.

use std::io::Write;

use heapwise::nn::Sampling;
use heapwise_models::{Completion, FinishReason, Request, RequestOptions, Session};

use super::prompts::Prompts;
use super::report::Output;
use crate::arguments::Run;
use crate::error::Result;
use crate::terminal;

pub struct Answers<'a> {
    pub session: &'a Session,
    pub arguments: &'a Run,
    pub prompts: &'a Prompts,
    pub sampling: Sampling,
    pub context: usize,
    pub out: &'a mut dyn Write,
    pub outputs: Vec<Output>,
}

impl Answers<'_> {
    pub fn answer(&mut self, prompts: &[Vec<u32>]) -> Result<()> {
        let submit = |(place, prompt): (usize, &Vec<u32>)| {
            let mut options = RequestOptions::new(self.arguments.max_tokens);
            (options.sampling, options.place) = (self.sampling, place as u32);
            options.ignore_eos = self.arguments.ignore_eos;
            options.stop.clone_from(&self.arguments.stop);
            options.continues_text = self.prompts.template.is_none();
            Ok(self.session.submit(prompt, options)?)
        };
        let requests =
            (self.outputs.len()..).zip(prompts).map(submit).collect::<Result<Vec<_>>>()?;
        for (number, (prompt, request)) in (1..).zip(prompts.iter().zip(requests)) {
            let Completion { tokens, logprobs, text, finish_reason, .. } = self.print(&request)?;
            if finish_reason == FinishReason::Context {
                terminal::note(format_args!(
                    "note: the context of {} tokens is full",
                    self.context
                ));
            }
            let (count, finish_reason) = (prompts.len(), finish_reason.name());
            // Ids take one line, but a text may take any number.
            if count > 1 && text.is_some() {
                writeln!(self.out, "[end of answer {number} of {count}: {finish_reason}]")?;
            }
            let prompt_tokens = prompt.clone();
            self.outputs.push(Output { prompt_tokens, tokens, logprobs, text, finish_reason });
        }
        Ok(())
    }

    /// With no tokenizer, it prints the ids.
    fn print(&mut self, request: &Request) -> Result<Completion> {
        for (index, token) in request.stream().enumerate() {
            match (token?, &self.prompts.tokenizer) {
                (token, Some(_)) => write!(self.out, "{}", token.text)?,
                (token, None) if index == 0 => write!(self.out, "{}", token.id)?,
                (token, None) => write!(self.out, ",{}", token.id)?,
            }
            self.out.flush()?;
        }
        writeln!(self.out)?;
        Ok(request.result()?)
    }
}

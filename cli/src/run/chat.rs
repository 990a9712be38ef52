//! A conversation, in which each line of standard input is a turn.

use std::io::{self, BufRead, IsTerminal, Write};

use heapwise_models::{Generator, Message};

use super::answers::Answers;
use crate::error::{Error, Result};
use crate::terminal;

pub fn converse(generator: &mut Generator, answers: &mut Answers<'_>) -> Result<()> {
    let mut turns = Vec::new();
    if io::stdin().is_terminal() {
        terminal::note("Type a message and press Enter. Ctrl-D ends the chat.");
    }
    while let Some(line) = read_turn()? {
        let mut asked = [&turns[..], &[Message::new("user", line)]].concat();
        let Some(prompt) = fit(&mut asked, answers)? else {
            let context = answers.context;
            terminal::note(format_args!(
                "that is longer than the context of {context} tokens; shorten it, or raise --context"
            ));
            continue;
        };
        let batch = [prompt];
        answers.take(&batch, generator.resume(&batch, answers.max_tokens)?)?;
        let answer = answers.outputs.last().and_then(|output| output.text.clone());
        asked.push(Message::new("assistant", answer.unwrap_or_default()));
        turns = asked;
    }
    Ok(())
}

/// The next line that is not blank.
fn read_turn() -> Result<Option<String>> {
    let mut lines = io::stdin().lock().lines();
    loop {
        if io::stdin().is_terminal() {
            _ = write!(io::stderr(), "\n> ");
        }
        let line = lines.next().transpose();
        match line.map_err(|cause| Error::Failed(format!("cannot read standard input: {cause}")))? {
            Some(line) if line.trim().is_empty() => {}
            line => return Ok(line),
        }
    }
}

/// Drops the oldest exchanges until the answer has room, and gives the tokens of what is left.
/// `None` if the last message is too long by itself.
fn fit(turns: &mut Vec<Message>, answers: &Answers<'_>) -> Result<Option<Vec<u32>>> {
    let (room, before) = (answers.max_tokens.clamp(1, (answers.context / 4).max(1)), turns.len());
    let mut prompt = answers.prompts.encode(turns)?;
    while prompt.len() + room > answers.context && turns.len() > 1 {
        turns.drain(..2);
        prompt = answers.prompts.encode(turns)?;
    }
    let fits = prompt.len() < answers.context;
    if fits && turns.len() < before {
        terminal::note("note: the context is full, so the oldest turns are forgotten");
    }
    Ok(fits.then_some(prompt))
}

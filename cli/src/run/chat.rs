//! A conversation, in which each line of standard input is a turn.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use heapwise_models::{Generator, Message};

use super::answers::Answers;
use crate::error::{Error, Result};
use crate::terminal;

/// No more of a line is held in memory.
const MAX_LINE_BYTES: usize = 4 << 20;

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
        generator.set_first_place(answers.outputs.len() as u32);
        answers.take(&batch, generator.resume(&batch, answers.max_tokens)?)?;
        let answer = answers.outputs.last().and_then(|output| output.text.clone());
        asked.push(Message::new("assistant", answer.unwrap_or_default()));
        turns = asked;
    }
    Ok(())
}

/// The next line that is not blank.
fn read_turn() -> Result<Option<String>> {
    let failed = |cause| Error::Failed(format!("cannot read standard input: {cause}"));
    loop {
        if io::stdin().is_terminal() {
            _ = write!(io::stderr(), "\n> ");
        }
        let (mut input, mut line) = (io::stdin().lock(), Vec::new());
        let most = MAX_LINE_BYTES as u64 + 1;
        if input.by_ref().take(most).read_until(b'\n', &mut line).map_err(failed)? == 0 {
            return Ok(None);
        }
        if line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n") {
            let limit = heapwise::Bytes(MAX_LINE_BYTES as u64);
            return Err(Error::Failed(format!(
                "a line of the chat is longer than {limit}; shorten it"
            )));
        }
        match line.lines().next().transpose().map_err(failed)? {
            Some(line) if line.trim().is_empty() => {}
            line => return Ok(line),
        }
    }
}

/// Drops the oldest exchanges until the answer has room, and gives the tokens of what is left.
/// `None` if the last message is too long by itself.
fn fit(turns: &mut Vec<Message>, answers: &Answers<'_>) -> Result<Option<Vec<u32>>> {
    let (room, before) = (answers.max_tokens.clamp(1, (answers.context / 4).max(1)), turns.len());
    let encode = |turns: &[Message]| match answers.prompts.encode(turns) {
        Err(Error::Model(heapwise_models::Error::TextTooLong { .. })) => Ok(None),
        encoded => encoded.map(Some),
    };
    let mut prompt = encode(turns)?;
    while prompt.as_ref().is_none_or(|own| own.len() + room > answers.context) && turns.len() > 1 {
        turns.drain(..2);
        prompt = encode(turns)?;
    }
    let prompt = prompt.filter(|own| own.len() < answers.context);
    if prompt.is_some() && turns.len() < before {
        terminal::note("note: the context is full, so the oldest turns are forgotten");
    }
    Ok(prompt)
}

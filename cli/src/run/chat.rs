//! A conversation, in which each line of standard input is a turn.

use std::io::{self, BufRead, IsTerminal, Read};

use heapwise_models::Message;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::answers::Answers;
use crate::error::{Error, Result};
use crate::terminal;

/// No more of a line is held in memory.
const MAX_LINE_BYTES: usize = 4 << 20;

pub fn converse(answers: &mut Answers<'_>) -> Result<()> {
    let (mut turns, mut editor) = (Vec::new(), None);
    if io::stdin().is_terminal() {
        terminal::note("Type a message and press Enter. Ctrl-D ends the chat.");
        // It draws on the terminal itself, so standard output holds only the answers.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true);
        editor = Some(DefaultEditor::with_config(config.build()).map_err(failed)?);
    }
    while let Some(line) = editor.as_mut().map_or_else(read_line, edit_line)? {
        if line.trim().is_empty() {
            continue;
        }
        let mut asked = [&turns[..], &[Message::new("user", line)]].concat();
        let Some(prompt) = fit(&mut asked, answers)? else {
            let context = answers.context;
            terminal::note(format_args!(
                "that is longer than the context of {context} tokens; shorten it, or raise --context"
            ));
            continue;
        };
        answers.answer(&[prompt])?;
        let answer = answers.outputs.last().and_then(|output| output.text.clone());
        asked.push(Message::new("assistant", answer.unwrap_or_default()));
        turns = asked;
    }
    Ok(())
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot read standard input: {cause}"))
}

fn edit_line(editor: &mut DefaultEditor) -> Result<Option<String>> {
    terminal::note("");
    match editor.readline("> ") {
        Err(ReadlineError::Eof | ReadlineError::Interrupted) => Ok(None),
        line => line.map(Some).map_err(failed),
    }
}

fn read_line() -> Result<Option<String>> {
    let (mut line, most) = (Vec::new(), MAX_LINE_BYTES as u64 + 1);
    io::stdin().lock().take(most).read_until(b'\n', &mut line).map_err(failed)?;
    if line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n") {
        let limit = heapwise::Bytes(MAX_LINE_BYTES as u64);
        return Err(Error::Failed(format!(
            "a line of the chat is longer than {limit}; shorten it"
        )));
    }
    line.lines().next().transpose().map_err(failed)
}

/// Drops the oldest exchanges until the answer has room, and gives the tokens of what is left.
/// `None` if the last message is too long by itself.
fn fit(turns: &mut Vec<Message>, answers: &Answers<'_>) -> Result<Option<Vec<u32>>> {
    let (room, before) =
        (answers.arguments.max_tokens.clamp(1, (answers.context / 4).max(1)), turns.len());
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

//! From `--prompt`, a file, `--tokens` or a conversation to token ids.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use heapwise::formats;
use heapwise_models::{ChatTemplate, Message, ModelFiles, Tokenizer};

use crate::arguments::Run;
use crate::error::{Error, Result};
use crate::terminal;

#[derive(Default)]
pub struct Prompts {
    /// None in a chat.
    pub ids: Vec<Vec<u32>>,
    /// Absent only with `--tokens`.
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// With one, each answer is a new turn, and not more of its prompt's text.
    pub template: Option<ChatTemplate>,
    system: Option<Message>,
    template_args: serde_json::Map<String, serde_json::Value>,
}

impl Prompts {
    pub fn new(arguments: &Run, files: Option<&ModelFiles>) -> Result<Self> {
        if !arguments.tokens.is_empty() {
            let tokenizer = files.filter(|f| f.has_tokenizer()).map(Tokenizer::open).transpose();
            let tokenizer = tokenizer.unwrap_or_else(|error| {
                terminal::note(format_args!("warning: giving ids but no text: {error}"));
                None
            });
            if tokenizer.is_none() && !arguments.stop.is_empty() {
                return Err(Error::Failed("--stop needs the model's tokenizer".into()));
            }
            let tokenizer = tokenizer.map(Arc::new);
            let ids = arguments.tokens.iter().map(|ids| ids.0.clone()).collect();
            return Ok(Self { ids, tokenizer, ..Self::default() });
        }
        let files = files.ok_or_else(|| {
            Error::Failed(
                "random weights have no tokenizer; give the prompt as ids with --tokens".into(),
            )
        })?;
        let tokenizer = Some(Tokenizer::open(files).map_err(Error::NoTokenizer)?.into());
        let template = if arguments.raw { None } else { ChatTemplate::open(files)? };
        let is_chat =
            arguments.chat || arguments.system.is_some() || arguments.template_args.is_some();
        if template.is_none() && is_chat {
            let problem = "the model has no chat template, so it can only continue a --prompt";
            return Err(Error::Failed(problem.into()));
        }
        if template.is_none() && !arguments.raw {
            terminal::note(
                "note: the model has no chat template, so it continues the prompt as it is",
            );
        }
        let system = arguments.system.as_ref().map(|text| Message::new("system", text));
        let template_args = arguments.template_args.clone().unwrap_or_default();
        let prompts = Self { ids: Vec::new(), tokenizer, template, system, template_args };
        let texts = arguments
            .prompt
            .iter()
            .cloned()
            .map(Ok)
            .chain(arguments.prompt_file.iter().map(|path| read(path)));
        let encode = |text: Result<String>| prompts.encode(&[Message::new("user", text?)]);
        Ok(Self { ids: texts.map(encode).collect::<Result<_>>()?, ..prompts })
    }

    /// The tokens of a conversation, or with no template those of its one message.
    pub fn encode(&self, turns: &[Message]) -> Result<Vec<u32>> {
        let tokenizer = self.tokenizer.as_ref().expect("only --tokens does without one");
        let messages = [self.system.as_slice(), turns].concat();
        Ok(match &self.template {
            Some(template) => {
                tokenizer.encode_chat(&template.render_with(&messages, &self.template_args)?)?
            }
            None => tokenizer.encode(&turns[0].content)?,
        })
    }
}

/// A file's lines, however they end, with no break after the last.
fn read(path: &Path) -> Result<String> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::Failed(format!("cannot read the prompt: {cause}"));
    let text = match path.to_str() {
        Some("-") => formats::read_text_from("standard input", io::stdin()),
        _ => {
            let file = File::open(path)
                .map_err(|cause| failed(&format!("{}: {cause}", path.display())))?;
            formats::read_text_from(path, file)
        }
    };
    Ok(Vec::from_iter(text.map_err(|cause| failed(&cause))?.lines()).join("\n"))
}

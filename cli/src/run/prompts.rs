//! From `--prompt` or `--tokens` to token ids.

use heapwise_models::{ChatTemplate, Message, ModelFolder, Tokenizer};

use crate::arguments::Run;
use crate::error::{Error, Result};
use crate::terminal;

pub struct Prompts {
    pub ids: Vec<Vec<u32>>,
    /// Absent only with `--tokens`.
    pub tokenizer: Option<Tokenizer>,
    /// Whether each answer is a new turn, and not more of its prompt's text.
    pub chat: bool,
}

impl Prompts {
    pub fn new(arguments: &Run, folder: Option<&ModelFolder>) -> Result<Self> {
        if arguments.prompt.is_empty() {
            let tokenizer = folder.filter(|f| f.has_tokenizer()).map(Tokenizer::open).transpose();
            let tokenizer = tokenizer.unwrap_or_else(|error| {
                terminal::note(format_args!("warning: giving ids but no text: {error}"));
                None
            });
            let ids = arguments.tokens.iter().map(|ids| ids.0.clone()).collect();
            return Ok(Self { ids, tokenizer, chat: false });
        }
        let folder = folder.ok_or_else(|| {
            Error::Failed(
                "random weights have no tokenizer; give the prompt as ids with --tokens".into(),
            )
        })?;
        let tokenizer = Tokenizer::open(folder).map_err(Error::NoTokenizer)?;
        let template = if arguments.raw { None } else { ChatTemplate::open(folder)? };
        if template.is_none() && !arguments.raw {
            terminal::note(
                "note: the model has no chat template, so it continues the prompt as it is",
            );
        }
        let encode = |text: &String| match &template {
            Some(template) => {
                tokenizer.encode_chat(&template.render(&[Message::new("user", text)])?)
            }
            None => tokenizer.encode(text),
        };
        let ids = arguments.prompt.iter().map(encode).collect::<heapwise_models::Result<_>>()?;
        Ok(Self { ids, tokenizer: Some(tokenizer), chat: template.is_some() })
    }
}

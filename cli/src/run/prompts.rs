//! From `--prompt`, `--tokens` or a conversation to token ids.

use heapwise_models::{ChatTemplate, Message, ModelFiles, Tokenizer};

use crate::arguments::Run;
use crate::error::{Error, Result};
use crate::terminal;

#[derive(Default)]
pub struct Prompts {
    /// None in a chat.
    pub ids: Vec<Vec<u32>>,
    /// Absent only with `--tokens`.
    pub tokenizer: Option<Tokenizer>,
    /// With one, each answer is a new turn, and not more of its prompt's text.
    pub template: Option<ChatTemplate>,
    system: Option<Message>,
}

impl Prompts {
    pub fn new(arguments: &Run, files: Option<&ModelFiles>) -> Result<Self> {
        if !arguments.tokens.is_empty() {
            let tokenizer = files.filter(|f| f.has_tokenizer()).map(Tokenizer::open).transpose();
            let tokenizer = tokenizer.unwrap_or_else(|error| {
                terminal::note(format_args!("warning: giving ids but no text: {error}"));
                None
            });
            let ids = arguments.tokens.iter().map(|ids| ids.0.clone()).collect();
            return Ok(Self { ids, tokenizer, ..Self::default() });
        }
        let files = files.ok_or_else(|| {
            Error::Failed(
                "random weights have no tokenizer; give the prompt as ids with --tokens".into(),
            )
        })?;
        let tokenizer = Some(Tokenizer::open(files).map_err(Error::NoTokenizer)?);
        let template = if arguments.raw { None } else { ChatTemplate::open(files)? };
        if template.is_none() && (arguments.chat || arguments.system.is_some()) {
            let problem = "the model has no chat template, so it can only continue a --prompt";
            return Err(Error::Failed(problem.into()));
        }
        if template.is_none() && !arguments.raw {
            terminal::note(
                "note: the model has no chat template, so it continues the prompt as it is",
            );
        }
        let system = arguments.system.as_ref().map(|text| Message::new("system", text));
        let prompts = Self { ids: Vec::new(), tokenizer, template, system };
        let encode = |text: &String| prompts.encode(&[Message::new("user", text)]);
        Ok(Self { ids: arguments.prompt.iter().map(encode).collect::<Result<_>>()?, ..prompts })
    }

    /// The tokens of a conversation, or with no template those of its one message.
    pub fn encode(&self, turns: &[Message]) -> Result<Vec<u32>> {
        let tokenizer = self.tokenizer.as_ref().expect("only --tokens does without one");
        let messages = [self.system.as_slice(), turns].concat();
        Ok(match &self.template {
            Some(template) => tokenizer.encode_chat(&template.render(&messages)?)?,
            None => tokenizer.encode(&turns[0].content)?,
        })
    }
}

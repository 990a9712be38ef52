//! Chat templates, rendered as transformers renders them.

use std::path::PathBuf;

use minijinja::{Environment, context};
use serde::{Deserialize, Serialize};

use super::{failure, python};
use crate::folder::{CHAT_TEMPLATE, SPECIAL_TOKENS, TOKENIZER_CONFIG};
use crate::settings::Settings;
use crate::{ModelFolder, Result};

const NAME: &str = "chat_template";
/// The instructions that one rendering may run. A message takes some hundreds.
const FUEL: u64 = 10_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// Makes a message.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// The Jinja template that lays a conversation out as the model was trained on it.
#[derive(Debug)]
pub struct ChatTemplate {
    path: PathBuf,
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Reads `chat_template.jinja`, or else the template in `tokenizer_config.json`. A base model
    /// has neither.
    pub fn open(folder: &ModelFolder) -> Result<Option<Self>> {
        let settings = Settings::read_optional(&folder.path().join(TOKENIZER_CONFIG))?;
        let (file, source) = if folder.has(CHAT_TEMPLATE) {
            (CHAT_TEMPLATE, heapwise::formats::read_text(folder.path().join(CHAT_TEMPLATE))?)
        } else if let Some(source) = embedded_source(&settings)? {
            (TOKENIZER_CONFIG, source)
        } else {
            return Ok(None);
        };
        let path = folder.path().join(file);

        let mut environment = python::environment();
        environment.set_fuel(Some(FUEL));
        let older = Settings::read_optional(&folder.path().join(SPECIAL_TOKENS))?;
        for (name, token) in special_tokens(&older).chain(special_tokens(&settings)) {
            environment.add_global(name.to_owned(), token);
        }
        environment
            .add_template_owned(NAME, python::portable_source(&source))
            .map_err(|cause| failure(&path, "parse the chat template", cause))?;
        Ok(Some(Self { path, environment }))
    }

    /// The text of `messages`, up to where the assistant's answer starts.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let variables =
            context! { messages, add_generation_prompt => true, tools => (), documents => () };
        let rendered = self.environment.get_template(NAME).and_then(|chat| chat.render(variables));
        rendered.map_err(|cause| failure(&self.path, "apply the chat template", cause))
    }
}

/// The template in a tokenizer's settings: the only one, or the default among several.
fn embedded_source(settings: &Settings) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    if !settings.value(NAME).is_some_and(|value| value.is_array()) {
        return settings.get(NAME);
    }
    let default = settings.list::<Named>(NAME)?.into_iter().find(|named| named.name == "default");
    let default = default.ok_or_else(|| settings.error(NAME, "lists none named default"))?;
    Ok(Some(default.template))
}

/// Settings such as `bos_token`, each of which is a string or an object with its `content`.
fn special_tokens(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    settings.keys().filter(|key| key.ends_with("_token")).filter_map(|key| {
        let token = settings.value(key)?;
        Some((key, token.get("content").unwrap_or(token).as_str()?))
    })
}

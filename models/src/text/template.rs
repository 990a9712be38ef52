//! Chat templates, rendered as transformers renders them.

use std::io;
use std::path::{Path, PathBuf};

use heapwise::formats::Gguf;
use minijinja::Environment;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::gguf_tokens::SpecialTokens;
use super::tokenizer_config::TokenizerConfig;
use super::{Message, check_length, failure, message, python, repr};
use crate::files::folder::{CHAT_TEMPLATE, CONFIG, TOKENIZER, TOKENIZER_CONFIG};
use crate::files::gguf::TOKENS;
use crate::settings::Settings;
use crate::{ModelFiles, Result};

const NAME: &str = "chat_template";
/// The instructions that one rendering may run. A message takes some hundreds.
const FUEL: u64 = 10_000_000;

/// The Jinja template that lays a conversation out as the model was trained on it.
#[derive(Debug)]
pub struct ChatTemplate {
    path: PathBuf,
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Reads `chat_template.jinja`, or else the template in `tokenizer_config.json` or in the GGUF
    /// file. A base model has none.
    pub fn open(files: &ModelFiles) -> Result<Option<Self>> {
        match &files.gguf {
            Some(gguf) => Self::from_gguf(files.path(), gguf),
            None => Self::from_folder(files.path()),
        }
    }

    /// From the texts of a `tokenizer_config.json`, and of `chat_template.jinja` if there is one.
    pub fn from_json(settings: &str, template: Option<&str>) -> Result<Option<Self>> {
        let settings = Settings::parse(TOKENIZER_CONFIG, settings)?;
        let config = TokenizerConfig::new(&Settings::parse(CONFIG, "{}")?, settings)?;
        let (file, source) = match template {
            Some(source) => (CHAT_TEMPLATE, Some(source.into())),
            None => (TOKENIZER_CONFIG, embedded_source(&config.settings)?),
        };
        source.map(|source| Self::configured(file.into(), &source, &config)).transpose()
    }

    fn from_folder(folder: &Path) -> Result<Option<Self>> {
        let mut config = TokenizerConfig::read(folder)?;
        let (file, source) = if folder.join(CHAT_TEMPLATE).exists() {
            (CHAT_TEMPLATE, heapwise::formats::read_text(folder.join(CHAT_TEMPLATE))?)
        } else if let Some(source) = embedded_source(&config.settings)? {
            (TOKENIZER_CONFIG, source)
        } else {
            return Ok(None);
        };
        if config.rests_on_class() && folder.join(TOKENIZER).exists() {
            config.check_class(&heapwise::formats::read_json(folder.join(TOKENIZER))?);
        }
        Self::configured(folder.join(file), &source, &config).map(Some)
    }

    fn configured(path: PathBuf, source: &str, config: &TokenizerConfig) -> Result<Self> {
        const SANITIZE: &str = "sanitize_control_tokens";
        if config.settings.flag(SANITIZE)? {
            return Err(config
                .settings
                .unsupported(SANITIZE, "a turn's control tokens as plain text"));
        }
        let tokens = config.named_tokens()?;
        Self::new(path, source, tokens.iter().map(|(name, token)| (*name, token.content.as_str())))
    }

    fn from_gguf(path: &Path, gguf: &Gguf) -> Result<Option<Self>> {
        let Some(source) = gguf.metadata::<String>("tokenizer.chat_template")? else {
            return Ok(None);
        };
        let vocabulary: Vec<String> = gguf.metadata(TOKENS)?.unwrap_or_default();
        let SpecialTokens { bos, eos, .. } = SpecialTokens::read(gguf, &vocabulary)?;
        let tokens = [("bos_token", bos), ("eos_token", eos)]
            .into_iter()
            .filter_map(|(name, id)| Some((name, vocabulary.get(id? as usize)?.as_str())));
        Self::new(path.into(), &source, tokens).map(Some)
    }

    fn new<'a>(
        path: PathBuf,
        source: &str,
        special_tokens: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let mut environment = python::environment();
        environment.set_fuel(Some(FUEL));
        for (name, token) in special_tokens {
            environment.add_global(name.to_owned(), token);
        }
        environment
            .add_template_owned(NAME, python::portable_source(source))
            .map_err(|cause| failure(&path, "parse the chat template", cause))?;
        Ok(Self { path, environment })
    }

    /// The text of `messages`, up to where the assistant's answer starts. Both they and the text
    /// may take up to 16 MiB.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        self.render_with(messages, &Map::new())
    }

    /// The same, with further variables for the template: `tools`, a list of JSON schemas; `documents`;
    /// `add_generation_prompt`, which is true unless it is given; and any of the template's own, such as
    /// `enable_thinking`. They count towards the limit.
    pub fn render_with(
        &self,
        messages: &[Message],
        variables: &Map<String, Value>,
    ) -> Result<String> {
        let size = message::size_of_variables(variables)?;
        check_length(size + messages.iter().map(Message::size).sum::<usize>())?;
        let mut all = Map::from_iter(["tools", "documents"].map(|name| (name.into(), Value::Null)));
        all.insert("add_generation_prompt".into(), true.into());
        all.extend(variables.clone());
        all.insert("messages".into(), messages.iter().map(Message::for_template).collect());
        let variables = repr::from_json(all.into());
        let mut text = BoundedText::default();
        let template = self.environment.get_template(NAME);
        let rendered = template.and_then(|chat| chat.render_captured_to(variables, &mut text));
        check_length(text.offered)?;
        rendered.map_err(|cause| failure(&self.path, "apply the chat template", cause))?;
        Ok(String::from_utf8_lossy(&text.bytes).into_owned())
    }
}

/// Ends a rendering as soon as it passes the limit.
#[derive(Default)]
struct BoundedText {
    bytes: Vec<u8>,
    offered: usize,
}

impl io::Write for BoundedText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.offered += bytes.len();
        check_length(self.offered).map_err(|_| io::ErrorKind::StorageFull)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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

//! Chat templates, rendered as transformers renders them.

use std::io;
use std::path::{Path, PathBuf};

use heapwise::formats::Gguf;
use minijinja::{Environment, context};
use serde::Deserialize;

use super::{Message, check_length, failure, python, repr};
use crate::files::folder::{CHAT_TEMPLATE, SPECIAL_TOKENS, TOKENIZER_CONFIG};
use crate::files::gguf::{TOKENS, special_token};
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
        let (file, source) = match template {
            Some(source) => (CHAT_TEMPLATE, Some(source.into())),
            None => (TOKENIZER_CONFIG, embedded_source(&settings)?),
        };
        source.map(|source| Self::new(file.into(), &source, special_tokens(&settings))).transpose()
    }

    fn from_folder(folder: &Path) -> Result<Option<Self>> {
        let settings = Settings::read_optional(&folder.join(TOKENIZER_CONFIG))?;
        let (file, source) = if folder.join(CHAT_TEMPLATE).exists() {
            (CHAT_TEMPLATE, heapwise::formats::read_text(folder.join(CHAT_TEMPLATE))?)
        } else if let Some(source) = embedded_source(&settings)? {
            (TOKENIZER_CONFIG, source)
        } else {
            return Ok(None);
        };
        let older = Settings::read_optional(&folder.join(SPECIAL_TOKENS))?;
        let tokens = special_tokens(&older).chain(special_tokens(&settings));
        Self::new(folder.join(file), &source, tokens).map(Some)
    }

    fn from_gguf(path: &Path, gguf: &Gguf) -> Result<Option<Self>> {
        let Some(source) = gguf.metadata::<String>("tokenizer.chat_template")? else {
            return Ok(None);
        };
        let (vocabulary, mut tokens) = (gguf.metadata::<Vec<String>>(TOKENS)?, Vec::new());
        for (name, kind) in [("bos_token", "bos"), ("eos_token", "eos")] {
            let text =
                special_token(gguf, kind)?.and_then(|id| vocabulary.as_ref()?.get(id as usize));
            tokens.extend(text.map(|text| (name, text.as_str())));
        }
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
        check_length(messages.iter().map(Message::size).sum())?;
        let messages = repr::from_json(messages.iter().map(Message::for_template).collect());
        let variables =
            context! { messages, add_generation_prompt => true, tools => (), documents => () };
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

/// Settings such as `bos_token`, each of which is a string or an object with its `content`.
fn special_tokens(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    settings.keys().filter(|key| key.ends_with("_token")).filter_map(|key| {
        let token = settings.value(key)?;
        Some((key, token.get("content").unwrap_or(token).as_str()?))
    })
}

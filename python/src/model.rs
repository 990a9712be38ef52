//! Language models.

use std::path::PathBuf;

use heapwise_models::{
    ChatTemplate, Decoder, Generator, GeneratorOptions, Hub, Message, ModelFiles, Tokenizer,
    overridden,
};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::Result;
use crate::tensor::dtype;

#[pyclass(module = "heapwise._native", frozen)]
pub struct Model {
    files: ModelFiles,
    decoder: Decoder,
    options: GeneratorOptions,
    tokenizer: std::sync::OnceLock<Tokenizer>,
}

/// What replaces the model's own sampling.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    max_tokens: usize,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    seed: u32,
    ignore_eos: bool,
}

impl Model {
    fn tokenizer(&self) -> Result<&Tokenizer> {
        if let Some(tokenizer) = self.tokenizer.get() {
            return Ok(tokenizer);
        }
        let opened = Tokenizer::open(&self.files)?;
        Ok(self.tokenizer.get_or_init(|| opened))
    }

    fn options(&self, prompt: &[u32], choices: &Choices) -> GeneratorOptions {
        let mut options = self.options.clone();
        let needed = prompt.len().saturating_add(choices.max_tokens.max(1));
        options.context = needed.clamp(2, self.decoder.config().max_context().max(2));
        options.end_tokens = choices.ignore_eos.then(Vec::new);
        options.sampling =
            overridden(self.files.sampling(), choices.temperature, choices.top_k, choices.top_p);
        options.sampling.seed = choices.seed;
        options
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        name: PathBuf,
        device: &Device,
        context: usize,
        kind: Option<&str>,
    ) -> Result<Self> {
        py.detach(|| {
            let files = Hub::from_env().open(name, |_| {})?;
            let mut options = GeneratorOptions::new(context.min(files.config().max_context()));
            options.dtype = kind.map(dtype).transpose()?;
            let decoder = Decoder::load(&device.0, &files, &options, |_| {})?;
            Ok(Self { files, decoder, options, tokenizer: Default::default() })
        })
    }

    fn encode(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        py.detach(|| Ok(self.tokenizer()?.encode(text)?))
    }

    /// `None` if the model has no chat template.
    fn encode_chat(
        &self,
        py: Python<'_>,
        turns: Vec<(String, String)>,
    ) -> Result<Option<Vec<u32>>> {
        let messages =
            Vec::from_iter(turns.into_iter().map(|(role, text)| Message::new(role, text)));
        py.detach(|| {
            let Some(template) = ChatTemplate::open(&self.files)? else { return Ok(None) };
            Ok(Some(self.tokenizer()?.encode_chat(&template.render(&messages)?)?))
        })
    }

    /// Calls `each` with every new token. Given the tokens that its text follows, it gets that too.
    fn generate(
        &self,
        py: Python<'_>,
        prompt: Vec<u32>,
        choices: Choices,
        text_after: Option<Vec<u32>>,
        each: Py<PyAny>,
    ) -> Result<()> {
        let report = |id: Option<u32>, text: String| {
            Python::attach(|py| {
                py.check_signals().and_then(|()| each.call1(py, (id, text)).map(drop))
            })
        };
        py.detach(|| {
            let mut text = match text_after {
                Some(before) => Some(self.tokenizer()?.stream(&before)?),
                None => None,
            };
            let mut generator = Generator::new(&self.decoder, &self.options(&prompt, &choices))?;
            for token in generator.generate(&prompt, choices.max_tokens)? {
                let id = token?.id;
                report(
                    Some(id),
                    text.as_mut().map(|text| text.push(id)).transpose()?.unwrap_or_default(),
                )?;
            }
            Ok(report(None, text.map(|text| text.finish()).transpose()?.unwrap_or_default())?)
        })
    }
}

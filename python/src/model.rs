//! Language models.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use heapwise_models::{
    ChatTemplate, Decoder, Generator, GeneratorOptions, Hub, Message, ModelFiles, SamplingChoices,
    Tokenizer,
};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{Raised, Result};
use crate::gil::{self, Unlock};
use crate::sampling::Choices;
use crate::tensor::dtype;

/// It reads all its files as it loads. One that token ids can do without fails only when text comes.
#[pyclass(module = "heapwise._native", frozen)]
pub struct Model {
    files: ModelFiles,
    decoder: Decoder,
    options: GeneratorOptions,
    tokenizer: heapwise_models::Result<Tokenizer>,
    template: heapwise_models::Result<Option<ChatTemplate>>,
    /// What the last call generated with. A call takes it, so one that overlaps makes its own.
    idle: Mutex<Option<Compiled>>,
}

/// A generator, and the options that it was made with.
struct Compiled {
    generator: Generator,
    options: GeneratorOptions,
}

impl Compiled {
    /// Whether it does for a request, once it has that one's seed.
    fn serves(&self, wanted: &GeneratorOptions) -> bool {
        let mut sampling = wanted.sampling;
        sampling.seed = self.options.sampling.seed;
        self.options.context >= wanted.context
            && self.options.sampling == sampling
            && self.options.end_tokens == wanted.end_tokens
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    max_tokens: usize,
    sampling: Choices,
    ignore_model_sampling: bool,
    ignore_eos: bool,
}

/// Finds a model's files on another thread, so that Ctrl-C need not wait for a download.
fn find(name: PathBuf) -> Result<ModelFiles> {
    let (sender, receiver) = mpsc::channel();
    let fetch = move || sender.send(Hub::from_env().open(name, |_| {})).is_ok();
    thread::Builder::new().spawn(fetch).map_err(PyErr::from)?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(100)) {
            Ok(files) => return Ok(files?),
            Err(RecvTimeoutError::Timeout) => gil::call_back(|py| py.check_signals())?,
            Err(ended) => return Err(PyRuntimeError::new_err(ended.to_string()).into()),
        }
    }
}

fn is_out_of_memory(error: &heapwise_models::Error) -> bool {
    use heapwise::Error::{NeverFits, OutOfMemory};
    use heapwise_models::Error::{DoesNotFit, Engine};
    matches!(error, DoesNotFit { .. } | Engine(NeverFits { .. } | OutOfMemory { .. }))
}

impl Model {
    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_ref().map_err(Raised::from)
    }

    fn options(&self, prompt: &[u32], request: Request) -> Result<GeneratorOptions> {
        let mut options = self.options.clone();
        let needed = prompt.len().saturating_add(request.max_tokens.max(1));
        options.context = needed.clamp(2, self.decoder.config().max_context().max(2));
        options.end_tokens = request.ignore_eos.then(Vec::new);
        let files = (!request.ignore_model_sampling).then_some(&self.files);
        options.sampling = SamplingChoices::from(request.sampling).resolve(files)?;
        Ok(options)
    }

    /// The idle generator if it serves, and else one with a context that later calls may need.
    fn compiled(&self, wanted: GeneratorOptions) -> Result<Compiled> {
        let idle = self.idle.lock().take();
        // A caller whose settings keep changing would pay for a warm-up each time.
        let warm_up = idle.is_none();
        // One that does not serve is dropped here, which frees its KV cache for the next.
        if let Some(mut compiled) = idle.filter(|own| own.serves(&wanted)) {
            compiled.generator.set_seed(wanted.sampling.seed);
            return Ok(compiled);
        }
        let mut roomy = wanted.clone();
        roomy.warm_up = warm_up;
        roomy.context = match wanted.context <= self.options.context {
            true => self.options.context,
            false => wanted.context.next_power_of_two().min(self.decoder.config().max_context()),
        };
        let compile = |options: GeneratorOptions| {
            Generator::new(&self.decoder, &options).map(|generator| Compiled { generator, options })
        };
        let has_spare = roomy.context > wanted.context;
        match compile(roomy) {
            Err(error) if has_spare && is_out_of_memory(&error) => Ok(compile(wanted)?),
            outcome => Ok(outcome?),
        }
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
        py.unlocked(|| {
            let files = find(name)?;
            let mut options = GeneratorOptions::new(context.min(files.config().max_context()));
            options.dtype = kind.map(dtype).transpose()?;
            // Room is left for what the model's own sampling takes.
            options.sampling = files.sampling();
            let (tokenizer, template) = (Tokenizer::open(&files), ChatTemplate::open(&files));
            let decoder = Decoder::load(&device.0, &files, &options, |_| {})?;
            Ok(Self { files, decoder, options, tokenizer, template, idle: Mutex::default() })
        })
    }

    fn encode(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        py.unlocked(|| Ok(self.tokenizer()?.encode(text)?))
    }

    /// `turns` is a list in JSON. `None` if the model has no chat template.
    fn encode_chat(&self, py: Python<'_>, turns: &str) -> Result<Option<Vec<u32>>> {
        py.unlocked(|| {
            let Some(template) = self.template.as_ref()? else { return Ok(None) };
            let turns: Vec<serde_json::Value> = serde_json::from_str(turns).map_err(|cause| {
                PyValueError::new_err(format!("the turns are not JSON: {cause}"))
            })?;
            let messages = turns.into_iter().map(Message::try_from);
            let messages = messages.collect::<heapwise_models::Result<Vec<_>>>()?;
            Ok(Some(self.tokenizer()?.encode_chat(&template.render(&messages)?)?))
        })
    }

    /// Calls `each` with every new token. Given the tokens that its text follows, it gets that too.
    fn generate(
        &self,
        py: Python<'_>,
        prompt: Vec<u32>,
        request: Request,
        text_after: Option<Vec<u32>>,
        each: Py<PyAny>,
    ) -> Result<()> {
        let report = |id: Option<u32>, text: String| {
            gil::call_back(|py| {
                py.check_signals().and_then(|()| each.call1(py, (id, text)).map(drop))
            })
        };
        py.unlocked(|| {
            let mut text = match text_after {
                Some(before) => Some(self.tokenizer()?.stream(&before)?),
                None => None,
            };
            let max_tokens = request.max_tokens;
            let mut compiled = self.compiled(self.options(&prompt, request)?)?;
            let mut stream_tokens = || -> Result<()> {
                for token in compiled.generator.generate(&prompt, max_tokens)? {
                    let token = token?;
                    // An end token is no part of the text, even if the tokenizer has text for it.
                    let stream = text.as_mut().filter(|_| !token.is_end);
                    let piece = stream.map(|text| text.push(token.id)).transpose()?;
                    report(Some(token.id), piece.unwrap_or_default())?;
                }
                Ok(())
            };
            let outcome = stream_tokens();
            // Dropping a generator may wait, so the lock is given up first.
            let displaced = self.idle.lock().replace(compiled);
            drop(displaced);
            outcome?;
            Ok(report(None, text.map(|text| text.finish()).transpose()?.unwrap_or_default())?)
        })
    }
}

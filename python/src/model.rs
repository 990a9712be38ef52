//! Language models.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use heapwise_models::{
    self as models, ChatTemplate, Decoder, GeneratorOptions, Hub, Message, ModelFiles, Tokenizer,
};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde_json::{Map, Value, json};

use crate::device::Device;
use crate::error::{Raised, Result};
use crate::gil::{self, Unlock};
use crate::session::Session;
use crate::tensor::{Tensor, dtype};

/// It reads all its files as it loads. One that token ids can do without fails only when text comes.
#[pyclass(module = "heapwise._native", frozen)]
pub struct Model {
    files: ModelFiles,
    decoder: Decoder,
    options: GeneratorOptions,
    tokenizer: models::Result<Arc<Tokenizer>>,
    template: models::Result<Option<ChatTemplate>>,
}

/// The sizes of a session, or of the one that a model leaves room for.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Sizes {
    context: usize,
    batch: NonZeroUsize,
    cache_tokens: Option<NonZeroUsize>,
    prefill_chunk: Option<NonZeroUsize>,
    max_queue: Option<usize>,
}

impl Sizes {
    fn apply(self, options: &mut GeneratorOptions) {
        (options.context, options.batch) = (self.context, self.batch);
        options.cache_tokens = self.cache_tokens;
        options.prefill_chunk = self.prefill_chunk.unwrap_or(options.prefill_chunk);
        options.max_queue = self.max_queue.unwrap_or(options.max_queue);
    }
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

impl Model {
    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_deref().map_err(Raised::from)
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        name: PathBuf,
        devices: Vec<PyRef<'_, Device>>,
        sizes: Sizes,
        kind: Option<&str>,
        quantize: Option<&str>,
        quantize_cache: bool,
    ) -> Result<Self> {
        let devices = Vec::from_iter(devices.iter().map(|device| device.0.clone()));
        py.unlocked(|| {
            let quantize = quantize.map(dtype).transpose()?;
            let files = quantize.into_iter().try_fold(find(name)?, ModelFiles::quantized)?;
            let mut options = GeneratorOptions::new(0);
            sizes.apply(&mut options);
            options.context = options.context.min(files.config().max_context());
            (options.dtype, options.quantize_cache) =
                (kind.map(dtype).transpose()?, quantize_cache);
            // Room is left for what the model's own sampling takes.
            options.sampling = files.sampling();
            let tokenizer = Tokenizer::open(&files).map(Arc::new);
            let template = ChatTemplate::open(&files);
            let decoder = Decoder::load(&devices, &files, &options, |_| {})?;
            Ok(Self { files, decoder, options, tokenizer, template })
        })
    }

    /// In JSON.
    fn config(&self) -> String {
        let config = self.decoder.config();
        let settings = json!({
            "architecture": config.architecture(),
            "vocab_size": config.vocab_size,
            "hidden_size": config.hidden_size,
            "intermediate_size": config.intermediate_size,
            "layers": config.layers,
            "heads": config.heads,
            "kv_heads": config.kv_heads,
            "head_dim": config.head_dim,
            "max_context": config.max_context(),
            "sliding_window": config.sliding_window,
            "eos_tokens": config.eos_tokens,
        });
        settings.to_string()
    }

    /// Raises what kept the tokenizer from loading, if anything did.
    fn check_tokenizer(&self) -> Result<()> {
        self.tokenizer().map(drop)
    }

    fn encode(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        py.unlocked(|| Ok(self.tokenizer()?.encode(text)?))
    }

    fn encode_chat(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        py.unlocked(|| Ok(self.tokenizer()?.encode_chat(text)?))
    }

    fn decode(&self, py: Python<'_>, ids: Vec<u32>) -> Result<String> {
        py.unlocked(|| Ok(self.tokenizer()?.decode(&ids)?))
    }

    /// `chat` is JSON: a list of the turns and the variables. `None` if the model has no chat template.
    fn render(&self, py: Python<'_>, chat: &str) -> Result<Option<String>> {
        py.unlocked(|| {
            let Some(template) = self.template.as_ref()? else { return Ok(None) };
            let (turns, variables): (Vec<Value>, Map<String, Value>) = serde_json::from_str(chat)
                .map_err(|cause| {
                PyValueError::new_err(format!("the turns are not JSON: {cause}"))
            })?;
            let messages = turns.into_iter().map(Message::try_from);
            let messages = messages.collect::<models::Result<Vec<_>>>()?;
            Ok(Some(template.render_with(&messages, &variables)?))
        })
    }

    /// The logits, or the hidden states after so many layers.
    fn outputs(&self, py: Python<'_>, ids: Vec<u32>, layers: Option<usize>) -> Result<Tensor> {
        let outputs = py.unlocked(|| match layers {
            Some(layers) => self.decoder.hidden_states(&ids, layers, self.options.dtype),
            None => self.decoder.logits(&ids, self.options.dtype),
        });
        Ok(outputs?.into())
    }

    /// The bytes, the hits and the misses.
    fn expert_cache(&self, py: Python<'_>) -> Result<[u64; 3]> {
        let stats = py.unlocked(|| self.decoder.expert_cache())?;
        Ok([stats.bytes, stats.hits, stats.misses])
    }

    fn session(&self, py: Python<'_>, sizes: Sizes, warm_up: bool) -> Result<Session> {
        let (mut options, tokenizer) =
            (self.options.clone(), self.tokenizer.as_ref().ok().cloned());
        sizes.apply(&mut options);
        options.warm_up = warm_up;
        let session = py.unlocked(|| models::Session::new(&self.decoder, &options, tokenizer))?;
        Ok(Session { session, files: self.files.clone() })
    }
}

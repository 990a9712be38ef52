//! Sessions and their requests.

use heapwise_models::{self as models, MaskHook, RequestOptions, SamplingChoices};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::Result;
use crate::gil::{self, Unlock};
use crate::sampling::Choices;

#[pyclass(module = "heapwise._native", frozen)]
pub struct Session {
    pub session: models::Session,
    pub files: models::ModelFiles,
}

#[pyclass(module = "heapwise._native", frozen)]
pub struct Request {
    request: models::Request,
    session: models::Session,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    max_tokens: usize,
    sampling: Choices,
    ignore_model_sampling: bool,
    ignore_eos: bool,
    place: u32,
    stop: Vec<String>,
    continues_text: bool,
    logit_bias: Vec<(u32, f32)>,
    /// From the new tokens to a byte for each id, or to `None` for no mask.
    mask: Option<Py<PyAny>>,
    top_logprobs: usize,
    reuse_cache: bool,
}

/// The id, the logprob, the top logprobs and the text.
type Token = (u32, f32, Vec<(u32, f32)>, String);

fn hook(mask: Py<PyAny>) -> MaskHook {
    Box::new(move |tokens, allowed| {
        let outcome = gil::call_back(|py| {
            let flags = mask.call1(py, (tokens,))?.extract::<Option<Bound<'_, PyBytes>>>(py)?;
            let flags = flags.iter().flat_map(|flags| flags.as_bytes());
            allowed.iter_mut().zip(flags).for_each(|(allowed, &flag)| *allowed = flag != 0);
            Ok(())
        });
        // The package keeps the exception, where the garbage collector can see its frames.
        outcome.map_err(|_| "it raised an exception".into())
    })
}

#[pymethods]
impl Session {
    fn submit(&self, py: Python<'_>, prompt: Vec<u32>, settings: Settings) -> Result<Request> {
        let files = (!settings.ignore_model_sampling).then_some(&self.files);
        let mut options = RequestOptions::new(settings.max_tokens);
        options.sampling = SamplingChoices::from(settings.sampling).resolve(files)?;
        options.place = settings.place;
        options.ignore_eos = settings.ignore_eos;
        options.stop = settings.stop;
        options.continues_text = settings.continues_text;
        options.logit_bias = settings.logit_bias;
        options.mask = settings.mask.map(hook);
        options.top_logprobs = settings.top_logprobs;
        options.reuses_cache = settings.reuse_cache;
        let request = py.unlocked(|| self.session.submit(&prompt, options))?;
        Ok(Request { request, session: self.session.clone() })
    }

    fn step(&self, py: Python<'_>) -> Result<bool> {
        Ok(py.unlocked(|| self.session.step())?)
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, all) = (py.unlocked(|| self.session.stats()), PyDict::new(py));
        let counts = [
            ("waiting", stats.waiting),
            ("running", stats.running),
            ("blocks", stats.blocks),
            ("free_blocks", stats.free_blocks),
            ("preemptions", stats.preemptions),
            ("prefilled_tokens", stats.timings.prompt_tokens),
            ("decoded_tokens", stats.timings.decoded_tokens),
        ];
        counts.into_iter().try_for_each(|(name, count)| all.set_item(name, count))?;
        Ok(all)
    }
}

impl Request {
    /// Steps the session with an ear for signals.
    fn wait_for(&self, py: Python<'_>, index: usize) -> Result<()> {
        py.unlocked(|| {
            while !self.request.is_ready(index) {
                gil::call_back(|py| py.check_signals())?;
                self.session.step()?;
            }
            Ok(())
        })
    }
}

#[pymethods]
impl Request {
    fn is_ready(&self, py: Python<'_>, index: Option<usize>) -> bool {
        py.unlocked(|| self.request.is_ready(index.unwrap_or(usize::MAX)))
    }

    fn token(&self, py: Python<'_>, index: usize) -> Result<Option<Token>> {
        self.wait_for(py, index)?;
        let token = py.unlocked(|| self.request.token(index))?;
        Ok(token.map(|own| (own.id, own.logprob, own.top_logprobs, own.text)))
    }

    fn result<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        self.wait_for(py, usize::MAX)?;
        let (result, all) = (py.unlocked(|| self.request.result())?, PyDict::new(py));
        all.set_item("tokens", result.tokens)?;
        all.set_item("text", result.text)?;
        all.set_item("logprobs", result.logprobs)?;
        all.set_item("top_logprobs", result.top_logprobs)?;
        all.set_item("finish_reason", result.finish_reason.name())?;
        all.set_item("prompt_tokens", result.prompt_tokens)?;
        all.set_item("cached_tokens", result.cached_tokens)?;
        Ok(all)
    }

    fn cancel(&self, py: Python<'_>) {
        py.unlocked(|| self.request.cancel());
    }
}

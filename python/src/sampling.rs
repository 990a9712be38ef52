//! How tokens are drawn.

use heapwise::nn::{self, History, Sampling};
use heapwise_models::SamplingChoices;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Result;
use crate::gil::Unlock;
use crate::nn::optional;
use crate::tensor::{Given, Tensor};

/// The keywords that `generate` and `nn.sample` share.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Choices {
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    seed: u64,
}

impl From<Choices> for SamplingChoices {
    fn from(given: Choices) -> Self {
        let mut choices = Self::default();
        choices.temperature = given.temperature;
        choices.top_k = given.top_k;
        choices.top_p = given.top_p;
        choices.min_p = given.min_p;
        choices.repetition_penalty = given.repetition_penalty;
        choices.presence_penalty = given.presence_penalty;
        choices.frequency_penalty = given.frequency_penalty;
        choices.seed = given.seed;
        choices
    }
}

/// `settings` are the choices, the repetition window and whether the temperature comes last: of each
/// row, or else once for all.
#[pyfunction]
pub fn sample(
    py: Python<'_>,
    operands: [Given; 2],
    settings: Vec<(Choices, Option<usize>, bool)>,
    is_per_row: bool,
    tables: [Option<Given>; 4],
) -> Result<(Tensor, Tensor)> {
    let rows = settings.into_iter().map(|(choices, repetition_window, temperature_last)| {
        let mut sampling = SamplingChoices::from(choices).resolve(None)?;
        (sampling.repetition_window, sampling.temperature_last) =
            (repetition_window, temperature_last);
        Ok(sampling)
    });
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let mut history = History::default();
    [history.streams, history.last_seen, history.counts, history.key] =
        tables.each_ref().map(optional);
    let [Given(logits), Given(counter)] = &operands;
    let (tokens, logprobs) = py.unlocked(|| -> Result<_> {
        if let ([sampling], false) = (&rows[..], is_per_row) {
            return Ok(nn::sample_with_history(logits, counter, sampling, history)?);
        }
        rows.iter().try_for_each(Sampling::check).map_err(PyValueError::new_err)?;
        let words = Vec::from_iter(rows.iter().flat_map(Sampling::words));
        let shape = [rows.len(), Sampling::WORDS];
        let words = heapwise::Tensor::from_slice(logits.device(), &words, &shape)?;
        let mut history = history;
        history.settings = Some(&words);
        Ok(nn::sample_with_history(logits, counter, &Sampling::covering(&rows), history)?)
    })?;
    Ok((tokens.into(), logprobs.into()))
}

//! How a model's makers draw its tokens, and what a user chooses in place of that.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

use heapwise::nn::Sampling;
use serde_json::Value;

use crate::settings::Settings;
use crate::{Error, ModelFiles, Result};

/// Settings that are not implemented, each with the numbers at which it does nothing.
type Lacking = [(&'static str, &'static [f64])];

const ALWAYS: &Lacking = &[
    ("no_repeat_ngram_size", &[0.0]),
    ("encoder_no_repeat_ngram_size", &[0.0]),
    ("encoder_repetition_penalty", &[1.0]),
    ("num_beams", &[1.0]),
    ("min_length", &[0.0, 1.0]),
    ("min_new_tokens", &[0.0]),
    ("penalty_alpha", &[0.0]),
    ("guidance_scale", &[1.0]),
    ("suppress_tokens", &[]),
    ("begin_suppress_tokens", &[]),
    ("bad_words_ids", &[]),
    ("force_words_ids", &[]),
    ("forced_bos_token_id", &[]),
    ("forced_eos_token_id", &[]),
    ("sequence_bias", &[]),
    ("stop_strings", &[]),
    ("exponential_decay_length_penalty", &[]),
    ("dola_layers", &[]),
    ("token_healing", &[]),
    ("watermarking_config", &[]),
];
const WHEN_SAMPLING: &Lacking =
    &[("typical_p", &[1.0]), ("epsilon_cutoff", &[0.0]), ("eta_cutoff", &[0.0]), ("top_h", &[])];
const WHEN_SAMPLING_GGUF: &Lacking =
    &[("xtc_probability", &[0.0]), ("mirostat", &[0.0]), ("sequence", &[])];

const SHARE: (RangeInclusive<f32>, &str) = (0.0..=1.0, "from 0 to 1");
const NOT_NEGATIVE: (RangeInclusive<f32>, &str) = (0.0..=f32::MAX, "0 or more");
const POSITIVE: (RangeInclusive<f32>, &str) = (f32::MIN_POSITIVE..=f32::MAX, "above 0");
const FINITE: (RangeInclusive<f32>, &str) = (f32::MIN..=f32::MAX, "finite");

#[derive(Clone, Debug, Default)]
pub(super) struct Defaults {
    /// A greedy model has its cuts too, for a user who gives a temperature.
    pub sampling: Sampling,
    lacking: Vec<&'static str>,
    lacking_when_sampling: Vec<&'static str>,
}

impl Defaults {
    /// As transformers reads `generation_config.json`.
    pub fn from_json(settings: &Settings) -> Result<Self> {
        let samples = settings.flag("do_sample")?;
        let mut sampling = cuts(settings, if samples { 50 } else { 0 })?;
        if samples {
            sampling.temperature = number(settings, "temperature", NOT_NEGATIVE)?.unwrap_or(1.0);
        }
        sampling.repetition_penalty = number(settings, "repetition_penalty", POSITIVE)?;
        sampling.presence_penalty = number(settings, "presence_penalty", FINITE)?.unwrap_or(0.0);
        sampling.frequency_penalty = number(settings, "frequency_penalty", FINITE)?.unwrap_or(0.0);
        let lacking = active(settings, ALWAYS);
        Ok(Self { sampling, lacking, lacking_when_sampling: active(settings, WHEN_SAMPLING) })
    }

    /// As llama.cpp reads `general.sampling`, with its cuts where the file gives none.
    pub fn from_gguf(settings: &Settings) -> Result<Self> {
        let mut sampling = cuts(settings, 40)?;
        sampling.top_p.get_or_insert(0.95);
        sampling.min_p.get_or_insert(0.05);
        sampling.temperature = number(settings, "temp", NOT_NEGATIVE)?.unwrap_or(0.0);
        sampling.temperature_last = true;
        sampling.repetition_penalty = number(settings, "penalty_repeat", POSITIVE)?;
        let window = settings.get("penalty_last_n")?.or(sampling.needs_last_seen().then_some(64));
        // -1 stands for the whole context.
        sampling.repetition_window = window.and_then(|window: i64| window.try_into().ok());
        let lacking_when_sampling = active(settings, WHEN_SAMPLING_GGUF);
        Ok(Self { sampling, lacking: Vec::new(), lacking_when_sampling })
    }

    /// The settings that are not implemented, and would change the tokens at this temperature.
    pub fn unapplied(&self, temperature: f32) -> Vec<&'static str> {
        let more = if temperature > 0.0 { &self.lacking_when_sampling[..] } else { &[] };
        [&self.lacking[..], more].concat()
    }
}

fn number(
    settings: &Settings,
    key: &str,
    (range, words): (RangeInclusive<f32>, &str),
) -> Result<Option<f32>> {
    match settings.get::<f32>(key)? {
        Some(value) if !range.contains(&value) => {
            Err(settings.error(key, format!("is {value}, but must be {words}")))
        }
        value => Ok(value),
    }
}

fn cuts(settings: &Settings, top_k: i64) -> Result<Sampling> {
    let mut sampling = Sampling::default();
    sampling.top_p = number(settings, "top_p", SHARE)?;
    sampling.min_p = number(settings, "min_p", SHARE)?;
    // Servers write -1 for no limit.
    let top_k = settings.get("top_k")?.unwrap_or(top_k);
    sampling.top_k = usize::try_from(top_k).ok().and_then(NonZeroUsize::new);
    Ok(sampling)
}

fn active(settings: &Settings, keys: &Lacking) -> Vec<&'static str> {
    let acts = |value: &Value, neutral: &[f64]| match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        Value::Bool(flag) => *flag,
        _ => value.as_f64().is_none_or(|number| !neutral.contains(&number)),
    };
    let is_active =
        |(key, neutral): &&(&str, &[f64])| settings.value(key).is_some_and(|v| acts(v, neutral));
    keys.iter().filter(is_active).map(|&(key, _)| key).collect()
}

/// The settings of [`Sampling`] that a user gives in place of a model's own.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SamplingChoices {
    pub temperature: Option<f32>,
    /// 0 is no limit.
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub seed: u64,
}

impl SamplingChoices {
    /// The model's sampling, or with no model the greedy one, with each choice in its place. It is an
    /// error if the model's files ask for something that is not implemented and would change a token.
    pub fn resolve(&self, model: Option<&ModelFiles>) -> Result<Sampling> {
        let mut sampling = model.map(ModelFiles::sampling).unwrap_or_default();
        // A cut would mean nothing to a greedy choice.
        let cuts = self.top_k.is_some_and(|k| k > 0)
            || self.top_p.is_some_and(|share| share != 1.0)
            || self.min_p.is_some_and(|share| share != 0.0);
        if cuts && sampling.temperature == 0.0 {
            sampling.temperature = 1.0;
        }
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.top_k = self.top_k.map_or(sampling.top_k, NonZeroUsize::new);
        sampling.top_p = self.top_p.or(sampling.top_p);
        sampling.min_p = self.min_p.or(sampling.min_p);
        sampling.repetition_penalty = self.repetition_penalty.or(sampling.repetition_penalty);
        sampling.presence_penalty = self.presence_penalty.unwrap_or(sampling.presence_penalty);
        sampling.frequency_penalty = self.frequency_penalty.unwrap_or(sampling.frequency_penalty);
        sampling.seed = self.seed;
        let Some(files) = model else { return Ok(sampling) };
        match &files.defaults.unapplied(sampling.temperature)[..] {
            [] => Ok(sampling),
            names => Err(Error::LackingSampling {
                model: files.path().display().to_string(),
                names: names.join(", "),
            }),
        }
    }
}

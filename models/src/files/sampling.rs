//! How a model's makers draw its tokens.

use std::num::NonZeroUsize;

use heapwise::nn::Sampling;
use serde_json::Value;

use crate::Result;
use crate::settings::Settings;

/// Settings that are not implemented, each with the number at which it does nothing.
type Neutral = [(&'static str, f64)];

const ALWAYS: &Neutral = &[
    ("repetition_penalty", 1.0),
    ("no_repeat_ngram_size", 0.0),
    ("num_beams", 1.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("penalty_alpha", 0.0),
    ("suppress_tokens", 0.0),
    ("begin_suppress_tokens", 0.0),
    ("bad_words_ids", 0.0),
    ("sequence_bias", 0.0),
    ("stop_strings", 0.0),
];
const WHEN_SAMPLING: &Neutral =
    &[("min_p", 0.0), ("typical_p", 1.0), ("epsilon_cutoff", 0.0), ("eta_cutoff", 0.0)];
const IN_GGUF: &Neutral =
    &[("penalty_repeat", 1.0), ("min_p", 0.0), ("xtc_probability", 0.0), ("mirostat", 0.0)];

#[derive(Clone, Debug, Default)]
pub(super) struct Defaults {
    pub sampling: Sampling,
    pub unapplied: Vec<&'static str>,
}

impl Defaults {
    /// As transformers reads `generation_config.json`, where top-k is 50 unless it is given.
    pub fn from_json(settings: &Settings) -> Result<Self> {
        let mut defaults = Self { unapplied: active(settings, ALWAYS), ..Self::default() };
        if settings.flag("do_sample")? {
            defaults.sampling = sampling(settings, "temperature", 50)?;
            defaults.unapplied.extend(active(settings, WHEN_SAMPLING));
        }
        Ok(defaults)
    }

    pub fn from_gguf(settings: &Settings) -> Result<Self> {
        let mut defaults = Self { unapplied: active(settings, IN_GGUF), ..Self::default() };
        if settings.value("temp").is_some() {
            defaults.sampling = sampling(settings, "temp", 0)?;
        }
        Ok(defaults)
    }
}

fn sampling(settings: &Settings, temperature: &str, top_k: i64) -> Result<Sampling> {
    let within = |key: &str, most: f32, range: &str| match settings.get::<f32>(key)? {
        Some(value) if !(0.0..=most).contains(&value) => {
            Err(settings.error(key, format!("is {value}, but must be {range}")))
        }
        value => Ok(value),
    };
    let mut sampling = Sampling::default();
    sampling.temperature = within(temperature, f32::MAX, "0 or more")?.unwrap_or(1.0);
    sampling.top_p = within("top_p", 1.0, "from 0 to 1")?;
    // Servers write -1 for no limit.
    let top_k = settings.get("top_k")?.unwrap_or(top_k);
    sampling.top_k = usize::try_from(top_k).ok().and_then(NonZeroUsize::new);
    Ok(sampling)
}

fn active(settings: &Settings, keys: &Neutral) -> Vec<&'static str> {
    let acts = |value: &Value, neutral| match value {
        Value::Array(items) => !items.is_empty(),
        _ => value.as_f64() != Some(neutral),
    };
    let is_active =
        |(key, neutral): &&(&str, f64)| settings.value(key).is_some_and(|v| acts(v, *neutral));
    keys.iter().filter(is_active).map(|&(key, _)| key).collect()
}

/// A model's sampling, with each setting that a user gives in place of its own. A `top_k` of 0 is none.
#[doc(hidden)]
pub fn overridden(
    mut sampling: Sampling,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
) -> Sampling {
    // A cut would mean nothing to a greedy choice.
    if sampling.temperature == 0.0 && (top_k.is_some() || top_p.is_some()) {
        sampling.temperature = 1.0;
    }
    sampling.temperature = temperature.unwrap_or(sampling.temperature);
    sampling.top_k = top_k.map_or(sampling.top_k, NonZeroUsize::new);
    sampling.top_p = top_p.or(sampling.top_p);
    if sampling.temperature == 0.0 { Sampling::default() } else { sampling }
}

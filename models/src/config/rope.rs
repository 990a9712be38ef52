//! The settings of rotary position embedding.

use std::f64::consts::TAU;

use crate::Result;
use crate::settings::Settings;

/// How rotary frequencies are slowed to reach a longer context.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// They are not.
    None,
    /// All are slowed alike.
    Linear {
        /// Divides each frequency.
        factor: f64,
    },
    /// Slow pairs are slowed, fast ones are kept, and those between are blended.
    Llama3 {
        /// Divides the frequency of a slow pair.
        factor: f64,
        /// A pair is slow if it makes fewer turns than this in `original_positions`.
        low_freq_factor: f64,
        /// A pair is fast if it makes more turns than this.
        high_freq_factor: f64,
        /// The context before scaling.
        original_positions: usize,
    },
    /// The same by YaRN's rule, which also sharpens attention.
    Yarn(Yarn),
}

/// The settings of [`RopeScaling::Yarn`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Yarn {
    /// Divides the frequency of a slow pair.
    pub factor: f64,
    /// The context before scaling.
    pub original_positions: usize,
    /// A pair is fast if it makes more turns than this in `original_positions`.
    pub beta_fast: f64,
    /// A pair is slow if it makes fewer turns than this.
    pub beta_slow: f64,
    /// Whether the pairs that are blended begin and end at whole numbers.
    pub truncate: bool,
    /// Multiplies queries and keys.
    pub attention_factor: f64,
}

impl Yarn {
    /// The usual settings for stretching a context by `factor`.
    pub fn new(factor: f64, original_positions: usize) -> Self {
        let (beta_fast, beta_slow, attention_factor) = (32.0, 1.0, sharpening(factor, 1.0));
        Self { factor, original_positions, beta_fast, beta_slow, truncate: true, attention_factor }
    }

    /// The share of a pair's frequency that is not slowed.
    fn kept(&self, theta: f64, width: f64, pair: f64) -> f64 {
        let pair_with = |turns: f64| {
            width / 2.0 * (self.original_positions as f64 / (TAU * turns)).ln() / theta.ln()
        };
        let (mut first, mut last) = (pair_with(self.beta_fast), pair_with(self.beta_slow));
        if self.truncate {
            (first, last) = (first.floor(), last.ceil());
        }
        // The bound on `last` is the width, not the number of pairs, as in the models' training.
        let (first, last) = (first.max(0.0), last.min(width - 1.0));
        let span = if first == last { 1e-3 } else { last - first };
        1.0 - ((pair - first) / span).clamp(0.0, 1.0)
    }
}

fn sharpening(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

impl RopeScaling {
    pub(super) fn frequency(self, theta: f64, width: usize, pair: usize) -> f64 {
        let plain = theta.powf(-2.0 * pair as f64 / width as f64);
        let (factor, kept) = match self {
            Self::None => return plain,
            Self::Linear { factor } => (factor, 0.0),
            Self::Llama3 { factor, low_freq_factor, high_freq_factor, original_positions } => {
                let turns = plain * original_positions as f64 / TAU;
                let kept = (turns - low_freq_factor) / (high_freq_factor - low_freq_factor);
                (factor, kept.clamp(0.0, 1.0))
            }
            Self::Yarn(yarn) => (yarn.factor, yarn.kept(theta, width as f64, pair as f64)),
        };
        plain * (kept + (1.0 - kept) / factor)
    }

    pub(super) fn amplitude(self) -> f64 {
        if let Self::Yarn(yarn) = self { yarn.attention_factor } else { 1.0 }
    }

    /// The longest context, where a file gives `positions`, which may be from before the scaling.
    pub(super) fn reach(self, positions: usize) -> usize {
        let stretched = match self {
            Self::Linear { factor } => positions as f64 * factor,
            Self::Yarn(yarn) => yarn.original_positions as f64 * yarn.factor,
            _ => 0.0,
        };
        positions.max(stretched as usize)
    }
}

/// The base and the scaling: from `rope_theta` and `rope_scaling`, or from `rope_parameters`.
pub(super) fn parse(config: &Settings, positions: usize) -> Result<(f64, RopeScaling)> {
    let (old, new) = (config.object("rope_scaling")?, config.object("rope_parameters")?);
    let mut theta = None;
    for settings in [old.as_ref(), new.as_ref(), Some(config)].into_iter().flatten() {
        theta = theta.or(settings.get("rope_theta")?);
        if settings.get("partial_rotary_factor")?.is_some_and(|part: f64| part != 1.0) {
            return Err(settings.unsupported("partial_rotary_factor", "rotating part of a head"));
        }
    }
    if config.flag("rope_interleaved")? {
        return Err(config.unsupported("rope_interleaved", "another order of Q and K's rows"));
    }
    let scaling = match old.or(new) {
        Some(rope) => scaling(&rope, config, positions)?,
        None => RopeScaling::None,
    };
    Ok((theta.unwrap_or(10_000.0), scaling))
}

fn scaling(rope: &Settings, config: &Settings, positions: usize) -> Result<RopeScaling> {
    if let Some(kind) = rope.keys().find(|key| key.ends_with("_attention")) {
        return Err(rope.unsupported(kind, "rotation that depends on the layer"));
    }
    let original = || -> Result<usize> {
        const KEY: &str = "original_max_position_embeddings";
        Ok(config.get(KEY)?.or(rope.get(KEY)?).unwrap_or(positions))
    };
    let type_key = if rope.value("rope_type").is_some() { "rope_type" } else { "type" };
    match rope.get(type_key)?.unwrap_or("default") {
        "default" => Ok(RopeScaling::None),
        "linear" => Ok(RopeScaling::Linear { factor: rope.require_above("factor", 0.0)? }),
        "llama3" => {
            let low_freq_factor = rope.require_above("low_freq_factor", 0.0)?;
            Ok(RopeScaling::Llama3 {
                factor: rope.require_above("factor", 0.0)?,
                low_freq_factor,
                high_freq_factor: rope.require_above("high_freq_factor", low_freq_factor)?,
                original_positions: original()?,
            })
        }
        "yarn" => yarn(rope, original()?).map(RopeScaling::Yarn),
        _ => Err(rope.unsupported(type_key, "a scaling other than linear, llama3 or yarn")),
    }
}

fn yarn(rope: &Settings, original_positions: usize) -> Result<Yarn> {
    if rope.value("llama_4_scaling_beta").is_some() {
        return Err(rope.unsupported("llama_4_scaling_beta", "queries that grow with position"));
    }
    let usual = Yarn::new(rope.require_above("factor", 0.0)?, original_positions);
    let strength =
        |key| rope.get(key).map(|given: Option<f64>| given.filter(|&given| given != 0.0));
    let implied = match (strength("mscale")?, strength("mscale_all_dim")?) {
        (Some(over), Some(under)) => {
            sharpening(usual.factor, over) / sharpening(usual.factor, under)
        }
        _ => usual.attention_factor,
    };
    Ok(Yarn {
        beta_fast: rope.above("beta_fast", 0.0)?.unwrap_or(usual.beta_fast),
        beta_slow: rope.above("beta_slow", 0.0)?.unwrap_or(usual.beta_slow),
        truncate: rope.get("truncate")?.unwrap_or(usual.truncate),
        attention_factor: rope.above("attention_factor", 0.0)?.unwrap_or(implied),
        ..usual
    })
}

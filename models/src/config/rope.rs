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
}

impl RopeScaling {
    pub(super) fn apply(self, frequency: f64) -> f64 {
        match self {
            Self::None => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, low_freq_factor, high_freq_factor, original_positions } => {
                let turns = frequency * original_positions as f64 / TAU;
                let kept = (turns - low_freq_factor) / (high_freq_factor - low_freq_factor);
                let kept = kept.clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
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
        Some(rope) => scaling(&rope, positions)?,
        None => RopeScaling::None,
    };
    Ok((theta.unwrap_or(10_000.0), scaling))
}

fn scaling(rope: &Settings, positions: usize) -> Result<RopeScaling> {
    if let Some(kind) = rope.keys().find(|key| key.ends_with("_attention")) {
        return Err(rope.unsupported(kind, "rotation that depends on the layer"));
    }
    let above = |key: &str, least: f64| match rope.require(key)? {
        value if value > least => Ok(value),
        value => Err(rope.error(key, format!("is {value}, but must be above {least}"))),
    };
    let type_key = if rope.value("rope_type").is_some() { "rope_type" } else { "type" };
    match rope.get(type_key)?.unwrap_or("default") {
        "default" => Ok(RopeScaling::None),
        "linear" => Ok(RopeScaling::Linear { factor: above("factor", 0.0)? }),
        "llama3" => {
            let low_freq_factor = above("low_freq_factor", 0.0)?;
            let original_positions = rope.get("original_max_position_embeddings")?;
            Ok(RopeScaling::Llama3 {
                factor: above("factor", 0.0)?,
                low_freq_factor,
                high_freq_factor: above("high_freq_factor", low_freq_factor)?,
                original_positions: original_positions.unwrap_or(positions),
            })
        }
        _ => Err(rope.unsupported(type_key, "a scaling other than linear or llama3")),
    }
}

//! The settings of rotary position embedding.

use std::f64::consts::TAU;

use heapwise::nn::RopeLayout;

use crate::Result;
use crate::settings::Settings;

/// How the queries and keys of a layer turn with their positions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// The base of the frequencies.
    pub theta: f64,
    /// How many of the first elements of a head turn, which is even.
    pub width: usize,
    /// How the frequencies are stretched.
    pub scaling: RopeScaling,
    /// What each is then divided by, or nothing.
    pub divisors: Vec<f32>,
    /// Other divisors for a long context.
    pub long: Option<LongRope>,
    /// Which elements make a pair.
    pub layout: RopeLayout,
}

/// LongRoPE. The generator's context chooses the divisors, so that a cache never needs turning again.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LongRope {
    /// Those for a context past `original_positions`.
    pub divisors: Vec<f32>,
    /// The context before scaling.
    pub original_positions: usize,
    /// Multiplies the part of queries and keys that turns, in any context.
    pub attention_factor: f64,
}

impl Rope {
    /// With no scaling, and pairs half a width apart.
    pub fn new(theta: f64, width: usize) -> Self {
        let (scaling, layout) = (RopeScaling::None, RopeLayout::HalfSplit);
        Self { theta, width, scaling, divisors: Vec::new(), long: None, layout }
    }

    /// The angle in radians by which each pair turns from one position to the next, in a context.
    pub fn frequencies(&self, context: usize) -> Vec<f32> {
        let long = self.long.as_ref().filter(|long| context > long.original_positions);
        let divisors = long.map_or(&self.divisors, |long| &long.divisors);
        let frequency = |pair: usize| {
            let divisor = divisors.get(pair).map_or(1.0, |&divisor| f64::from(divisor));
            (self.scaling.frequency(self.theta, self.width, pair) / divisor) as f32
        };
        (0..self.width / 2).map(frequency).collect()
    }

    /// What the part of a query or a key that turns is multiplied by.
    pub fn amplitude(&self) -> f64 {
        match (&self.long, self.scaling) {
            (Some(long), _) => long.attention_factor,
            (_, RopeScaling::Yarn(yarn)) => yarn.attention_factor,
            _ => 1.0,
        }
    }

    /// Reads `rope_theta` and `rope_scaling`, or `rope_parameters`, for a model of so many positions.
    pub fn read(config: &Settings, positions: usize, head_dim: usize) -> Result<Self> {
        let (old, new) = (config.object("rope_scaling")?, config.object("rope_parameters")?);
        let (mut theta, mut share) = (None, None);
        for settings in [old.as_ref(), new.as_ref(), Some(config)].into_iter().flatten() {
            theta = theta.or(settings.above("rope_theta", 0.0)?);
            share = share.or(settings.above("partial_rotary_factor", 0.0)?);
        }
        if config.flag("rope_interleaved")? {
            return Err(config.unsupported("rope_interleaved", "another order of Q and K's rows"));
        }
        let width = share.map_or(head_dim, |share| (head_dim as f64 * share) as usize);
        let mut rope = Self::new(theta.unwrap_or(10_000.0), width);
        old.or(new).map_or(Ok(()), |own| rope.read_scaling(&own, config, positions, head_dim))?;
        Ok(rope)
    }

    fn read_scaling(
        &mut self,
        rope: &Settings,
        config: &Settings,
        positions: usize,
        head_dim: usize,
    ) -> Result<()> {
        if let Some(kind) = rope.keys().find(|key| key.ends_with("_attention")) {
            return Err(rope.unsupported(kind, "rotation that depends on the layer"));
        }
        let original = || -> Result<usize> {
            const KEY: &str = "original_max_position_embeddings";
            Ok(config.get(KEY)?.or(rope.get(KEY)?).unwrap_or(positions))
        };
        let type_key = if rope.value("rope_type").is_some() { "rope_type" } else { "type" };
        match rope.get(type_key)?.unwrap_or("default") {
            "default" => {}
            "linear" => {
                self.scaling = RopeScaling::Linear { factor: rope.require_above("factor", 0.0)? }
            }
            "llama3" => {
                let low_freq_factor = rope.require_above("low_freq_factor", 0.0)?;
                self.scaling = RopeScaling::Llama3 {
                    factor: rope.require_above("factor", 0.0)?,
                    low_freq_factor,
                    high_freq_factor: rope.require_above("high_freq_factor", low_freq_factor)?,
                    original_positions: original()?,
                };
            }
            "yarn" => self.scaling = RopeScaling::Yarn(yarn(rope, original()?)?),
            "longrope" => {
                self.long = Some(long_rope(rope, original()?, positions)?);
                self.divisors = rope.require("short_factor")?;
            }
            // The pairs are those of a whole head, and the slower ones stand still.
            "proportional" => {
                let factor = rope.above("factor", 0.0)?.unwrap_or(1.0) as f32;
                self.divisors = vec![factor; self.width.min(head_dim) / 2];
                self.divisors.resize(head_dim / 2, f32::INFINITY);
                self.width = head_dim;
            }
            _ => {
                let feature = "a scaling other than linear, llama3, yarn, longrope or proportional";
                return Err(rope.unsupported(type_key, feature));
            }
        }
        Ok(())
    }
}

fn long_rope(rope: &Settings, original_positions: usize, positions: usize) -> Result<LongRope> {
    let original = original_positions.max(2) as f64;
    let factor = rope.above("factor", 0.0)?.unwrap_or(positions as f64 / original);
    let implied = (1.0 + factor.max(1.0).ln() / original.ln()).sqrt();
    let attention_factor = rope.above("attention_factor", 0.0)?.unwrap_or(implied);
    Ok(LongRope { divisors: rope.require("long_factor")?, original_positions, attention_factor })
}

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
    fn frequency(self, theta: f64, width: usize, pair: usize) -> f64 {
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

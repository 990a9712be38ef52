//! The shape and settings of a decoder.

mod gguf;
mod json;
mod presets;
mod rope;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use heapwise::nn::{Activation, RopeLayout};

use crate::architecture::Architecture;
use crate::families::Llama;
use crate::{Error, Result};
pub(crate) use gguf::floats as gguf_floats;
pub use rope::{LongRope, Rope, RopeScaling, Yarn};

/// The longest axis of a weight, and the most columns that sampling takes.
pub(crate) const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1 << 12;

/// How a layer mixes its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LayerType {
    /// Attention to every earlier token.
    Full,
    /// Attention within the sliding window.
    Sliding,
    /// A recurrent state.
    Linear,
}

impl LayerType {
    /// Its name in `layer_types`.
    fn name(self) -> &'static str {
        match self {
            Self::Full => "full_attention",
            Self::Sliding => "sliding_attention",
            Self::Linear => "linear_attention",
        }
    }
}

/// An architecture with its own settings. Two are equal if they print alike.
#[derive(Clone, Debug)]
pub(crate) struct Family(pub Arc<dyn Architecture>, &'static str);

impl Family {
    fn new<A: Architecture>(architecture: A) -> Self {
        let path = std::any::type_name::<A>();
        Self(Arc::new(architecture), path.rsplit_once("::").map_or(path, |(_, name)| name))
    }

    /// Says what is wrong with the model that it describes.
    pub fn error(&self, problem: &str) -> Error {
        Error::Setting { file: "config".into(), name: self.1.into(), problem: problem.into() }
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

/// Everything about a decoder but its weights.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The number of token ids.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The width inside each feed-forward block.
    pub intermediate_size: usize,
    /// The number of layers.
    pub layers: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads, which divides `heads`.
    pub kv_heads: usize,
    /// The width of a head, which is even.
    pub head_dim: usize,
    /// The longest context that the model was made for.
    pub max_positions: usize,
    /// The most tokens that a sliding layer's attention sees.
    pub sliding_window: Option<usize>,
    /// The type of each layer, or nothing if all have full attention. A window that no list goes with
    /// limits the context.
    pub layer_types: Vec<LayerType>,
    /// Added to the mean square in every norm.
    pub norm_eps: f32,
    /// Whether a norm multiplies by its weight plus 1.
    pub zero_centered_norms: bool,
    /// The gate's function.
    pub activation: Activation,
    /// The base of the rotary frequencies.
    pub rope_theta: f64,
    /// How those frequencies are stretched.
    pub rope_scaling: RopeScaling,
    /// What each frequency is then divided by, or nothing. GGUF stores Llama 3's scaling so.
    pub rope_divisors: Vec<f32>,
    /// How many elements of a head turn, if not all.
    pub rope_width: Option<usize>,
    /// What takes the place of the divisors in a long context.
    pub long_rope: Option<LongRope>,
    /// The order of the rows of Q and K in a head. Llama's GGUF files interleave them.
    pub rope_layout: RopeLayout,
    /// Whether each head of Q and K is normalised, as in Qwen3.
    pub qk_norm: bool,
    /// Whether the projections to Q, K and V have biases.
    pub qkv_bias: bool,
    /// Whether the projection after attention has one.
    pub attention_output_bias: bool,
    /// Whether the feed-forward projections have biases.
    pub mlp_bias: bool,
    /// Whether the embedding table is also the output projection.
    pub tied_embeddings: bool,
    /// Turns each logit into `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
    /// Whether its activations may pass the range of f16, which is then never the default dtype.
    pub overflows_f16: bool,
    /// The tokens that end an answer.
    pub eos_tokens: Vec<u32>,
    pub(crate) family: Family,
}

impl Config {
    /// A Llama with no option, whose sizes are still to be given.
    fn plain() -> Self {
        Self {
            vocab_size: 0,
            hidden_size: 0,
            intermediate_size: 0,
            layers: 0,
            heads: 0,
            kv_heads: 0,
            head_dim: 0,
            max_positions: 0,
            sliding_window: None,
            layer_types: Vec::new(),
            norm_eps: 1e-6,
            zero_centered_norms: false,
            activation: Activation::Silu,
            rope_theta: 10_000.0,
            rope_scaling: RopeScaling::None,
            rope_divisors: Vec::new(),
            rope_width: None,
            long_rope: None,
            rope_layout: RopeLayout::HalfSplit,
            qk_norm: false,
            qkv_bias: false,
            attention_output_bias: false,
            mlp_bias: false,
            tied_embeddings: false,
            logit_cap: None,
            overflows_f16: false,
            eos_tokens: Vec::new(),
            family: Family::new(Llama),
        }
    }

    /// The same settings, for the model that this architecture describes.
    #[must_use]
    pub fn with_architecture(self, architecture: impl Architecture) -> Self {
        Self { family: Family::new(architecture), ..self }
    }

    /// The name of its architecture's type. Mistral, Qwen2 and the dense Qwen3 are each a `Llama`.
    pub fn architecture(&self) -> &'static str {
        self.family.1
    }

    /// How a layer mixes its tokens.
    pub fn layer_type(&self, layer: usize) -> LayerType {
        self.layer_types.get(layer).copied().unwrap_or(LayerType::Full)
    }

    /// Makes each layer that is not full of one `other` type. With no window, none slides.
    pub fn set_layer_types(&mut self, other: LayerType, is_full: impl Fn(usize) -> bool) {
        let has_window = other == LayerType::Sliding && self.sliding_window.is_some();
        let kind = |layer| if is_full(layer) { LayerType::Full } else { other };
        self.layer_types = (0..self.layers).map(kind).collect();
        if !self.layer_types.contains(&other) || other == LayerType::Sliding && !has_window {
            self.layer_types.clear();
        }
        if !self.layer_types.contains(&LayerType::Sliding) {
            self.sliding_window = None;
        }
    }

    /// Its settings of rope, together.
    pub fn rope(&self) -> Rope {
        Rope {
            theta: self.rope_theta,
            width: self.rope_width.unwrap_or(self.head_dim),
            scaling: self.rope_scaling,
            divisors: self.rope_divisors.clone(),
            long: self.long_rope.clone(),
            layout: self.rope_layout,
        }
    }

    /// Changes them all.
    pub fn set_rope(&mut self, Rope { theta, width, scaling, divisors, long, layout }: Rope) {
        (self.rope_theta, self.rope_scaling, self.rope_layout) = (theta, scaling, layout);
        (self.rope_divisors, self.long_rope) = (divisors, long);
        self.rope_width = (width != self.head_dim).then_some(width);
    }

    /// The angle in radians by which each pair of a head turns from one position to the next.
    pub fn rope_frequencies(&self) -> Vec<f32> {
        self.rope().frequencies(0)
    }

    /// What the product of a query and a key is multiplied by, in a Llama.
    pub fn attention_scale(&self) -> f32 {
        (self.rope().amplitude().powi(2) / (self.head_dim as f64).sqrt()) as f32
    }

    /// The longest context that a generator may have.
    pub fn max_context(&self) -> usize {
        self.limiting_window().map_or(self.max_positions, |window| window.min(self.max_positions))
    }

    fn limiting_window(&self) -> Option<usize> {
        self.sliding_window.filter(|_| self.layer_types.is_empty())
    }

    /// Checks that the model can continue `prompt` within `context` tokens. It needs no weights, so
    /// a bad request can be refused before they are loaded.
    pub fn check_prompt(&self, prompt: &[u32], context: usize) -> Result<()> {
        self.check_ids(prompt)?;
        let max_positions = self.max_positions;
        if prompt.len() >= context {
            if context == self.max_context() && context < max_positions {
                self.check_context(prompt.len() + 1)?;
            }
            return Err(Error::PromptPastContext { tokens: prompt.len(), context, max_positions });
        }
        self.check_context(context)
    }

    pub(crate) fn check_ids(&self, ids: &[u32]) -> Result<()> {
        let vocab_size = self.vocab_size;
        match ids.iter().position(|&id| id as usize >= vocab_size) {
            Some(position) => {
                Err(Error::TokenPastVocabulary { id: ids[position], position, vocab_size })
            }
            None if ids.is_empty() => Err(Error::EmptyPrompt),
            None => Ok(()),
        }
    }

    pub(crate) fn check_context(&self, context: usize) -> Result<()> {
        if !(2..=self.max_positions).contains(&context) {
            return Err(Error::ContextOutOfRange { context, max_positions: self.max_positions });
        }
        match self.limiting_window() {
            Some(window) if context > window => Err(Error::ContextPastWindow { context, window }),
            _ => Ok(()),
        }
    }

    /// Checks that the settings fit together. Errors use the names of `config.json`.
    pub(crate) fn validate(&self, file: &str) -> Result<()> {
        let refuse = |name: &str, problem: String| {
            Err(Error::Setting { file: file.into(), name: name.into(), problem })
        };
        let sizes = [
            ("vocab_size", self.vocab_size, MAX_SIZE),
            ("hidden_size", self.hidden_size, MAX_SIZE),
            ("intermediate_size", self.intermediate_size, MAX_SIZE),
            ("num_hidden_layers", self.layers, MAX_LAYERS),
            ("num_attention_heads", self.heads, MAX_SIZE),
            ("num_key_value_heads", self.kv_heads, MAX_SIZE),
            ("head_dim", self.head_dim, MAX_SIZE / self.heads.max(1)),
            ("max_position_embeddings", self.max_positions, i32::MAX as usize),
            ("sliding_window", self.sliding_window.unwrap_or(1), usize::MAX),
        ];
        for (name, size, limit) in sizes {
            if !(1..=limit).contains(&size) {
                return refuse(name, format!("is {size}, but must be from 1 to {limit}"));
            }
        }
        let Self { heads, kv_heads, head_dim, norm_eps, rope_theta, .. } = *self;
        if !heads.is_multiple_of(kv_heads) {
            let problem = format!("is {kv_heads}, which does not divide the {heads} query heads");
            return refuse("num_key_value_heads", problem);
        }
        if !head_dim.is_multiple_of(2) {
            return refuse("head_dim", format!("is {head_dim}, but rotation needs an even width"));
        }
        if !(norm_eps >= 0.0 && norm_eps.is_finite()) {
            return refuse("rms_norm_eps", format!("is {norm_eps}, but must be 0 or more"));
        }
        if !(rope_theta > 0.0 && rope_theta.is_finite()) {
            return refuse("rope_theta", format!("is {rope_theta}, but must be above 0"));
        }
        let turned = self.rope_width.unwrap_or(head_dim);
        if turned > head_dim || !turned.is_multiple_of(2) {
            let problem = format!(
                "rotates {turned} of {head_dim} elements, but must take whole pairs of them"
            );
            return refuse("partial_rotary_factor", problem);
        }
        let long = self.long_rope.iter().map(|long| ("long_factor", &long.divisors));
        for (name, divisors) in long.chain([("rope_freqs", &self.rope_divisors)]) {
            let are_positive = divisors.iter().all(|&divisor| divisor > 0.0);
            if !are_positive || ![0, turned / 2].contains(&divisors.len()) {
                return refuse(name, format!("must hold {} positive numbers", turned / 2));
            }
        }
        if let Some(cap) = self.logit_cap.filter(|cap| !(*cap > 0.0 && cap.is_finite())) {
            return refuse("final_logit_softcapping", format!("is {cap}, but must be above 0"));
        }
        Ok(())
    }
}

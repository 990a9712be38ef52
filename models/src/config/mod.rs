//! The shape and settings of a decoder.

mod gguf;
mod json;
mod rope;
#[cfg(test)]
mod tests;

use heapwise::nn::{Activation, RopeLayout};

use crate::{Error, Result};
pub use rope::{RopeScaling, Yarn};

/// The longest axis of a weight, and the most columns that sampling takes.
const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1 << 12;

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
    /// The most tokens that some layer's attention sees. A longer context is refused.
    pub sliding_window: Option<usize>,
    /// Added to the mean square in every norm.
    pub norm_eps: f32,
    /// The gate's function.
    pub activation: Activation,
    /// The base of the rotary frequencies.
    pub rope_theta: f64,
    /// How those frequencies are stretched.
    pub rope_scaling: RopeScaling,
    /// What each frequency is then divided by, or nothing. GGUF stores Llama 3's scaling so.
    pub rope_divisors: Vec<f32>,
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
    /// The tokens that end an answer.
    pub eos_tokens: Vec<u32>,
}

impl Config {
    /// The settings of Qwen3-0.6B, for benchmarks on random weights.
    pub fn qwen3_0_6b() -> Self {
        Self {
            vocab_size: 151_936,
            hidden_size: 1024,
            intermediate_size: 3072,
            layers: 28,
            heads: 16,
            kv_heads: 8,
            head_dim: 128,
            max_positions: 40_960,
            sliding_window: None,
            norm_eps: 1e-6,
            activation: Activation::Silu,
            rope_theta: 1e6,
            rope_scaling: RopeScaling::None,
            rope_divisors: Vec::new(),
            rope_layout: RopeLayout::HalfSplit,
            qk_norm: true,
            qkv_bias: false,
            attention_output_bias: false,
            mlp_bias: false,
            tied_embeddings: true,
            eos_tokens: vec![151_645],
        }
    }

    /// The settings of Qwen3-8B, for benchmarks on random weights.
    pub fn qwen3_8b() -> Self {
        Self {
            hidden_size: 4096,
            intermediate_size: 12_288,
            layers: 36,
            heads: 32,
            tied_embeddings: false,
            ..Self::qwen3_0_6b()
        }
    }

    /// The angle in radians by which each pair of a head turns from one position to the next.
    pub fn rope_frequencies(&self) -> Vec<f32> {
        let frequency = |pair: usize| {
            let divisor = self.rope_divisors.get(pair).map_or(1.0, |&divisor| f64::from(divisor));
            (self.rope_scaling.frequency(self.rope_theta, self.head_dim, pair) / divisor) as f32
        };
        (0..self.head_dim / 2).map(frequency).collect()
    }

    /// What the product of a query and a key is multiplied by.
    pub fn attention_scale(&self) -> f32 {
        (self.rope_scaling.amplitude().powi(2) / (self.head_dim as f64).sqrt()) as f32
    }

    /// The longest context that a generator may have.
    pub fn max_context(&self) -> usize {
        self.sliding_window.map_or(self.max_positions, |window| window.min(self.max_positions))
    }

    /// Checks that the model can continue `prompt` within `context` tokens. It needs no weights, so
    /// a bad request can be refused before they are loaded.
    pub fn check_prompt(&self, prompt: &[u32], context: usize) -> Result<()> {
        if prompt.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        let Self { vocab_size, max_positions, .. } = *self;
        if let Some(position) = prompt.iter().position(|&id| id as usize >= vocab_size) {
            return Err(Error::TokenPastVocabulary { id: prompt[position], position, vocab_size });
        }
        if prompt.len() >= context {
            if context == self.max_context() && context < max_positions {
                self.check_context(prompt.len() + 1)?;
            }
            return Err(Error::PromptPastContext { tokens: prompt.len(), context, max_positions });
        }
        self.check_context(context)
    }

    pub(crate) fn check_context(&self, context: usize) -> Result<()> {
        if !(2..=self.max_positions).contains(&context) {
            return Err(Error::ContextOutOfRange { context, max_positions: self.max_positions });
        }
        match self.sliding_window {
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
        let are_positive = self.rope_divisors.iter().all(|&divisor| divisor > 0.0);
        if !are_positive || ![0, head_dim / 2].contains(&self.rope_divisors.len()) {
            return refuse("rope_freqs", format!("must hold {} positive numbers", head_dim / 2));
        }
        Ok(())
    }
}

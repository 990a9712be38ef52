//! The BERT encoder.

use heapwise::prelude::*;
use heapwise_examples::{Result, Weights};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    num_hidden_layers: usize,
    num_attention_heads: std::num::NonZeroUsize,
    layer_norm_eps: f32,
}

/// A weight and a bias.
type Pair = [Tensor; 2];

struct Layer {
    query_key_value: [Pair; 3],
    mixed: Pair,
    mixed_norm: Pair,
    up: Pair,
    down: Pair,
    down_norm: Pair,
}

pub struct Bert {
    config: Config,
    words: Tensor,
    positions: Tensor,
    segments: Tensor,
    norm: Pair,
    layers: Vec<Layer>,
}

fn linear(x: &Tensor, [weight, bias]: &Pair) -> heapwise::Result<Tensor> {
    nn::linear_with_bias(x, weight, bias)
}

impl Bert {
    pub fn load(config: Config, weights: &Weights) -> Result<Self> {
        let Config { model_type, hidden_act, .. } = &config;
        if model_type != "bert" || hidden_act != "gelu" {
            return Err(
                format!("this runs bert with gelu, not {model_type} with {hidden_act}").into()
            );
        }
        let layer = |index| -> Result<Layer> {
            let pair = |name: &str| weights.pair(&format!("encoder.layer.{index}.{name}"));
            let projection = |name| pair(&format!("attention.self.{name}"));
            Ok(Layer {
                query_key_value: [projection("query")?, projection("key")?, projection("value")?],
                mixed: pair("attention.output.dense")?,
                mixed_norm: pair("attention.output.LayerNorm")?,
                up: pair("intermediate.dense")?,
                down: pair("output.dense")?,
                down_norm: pair("output.LayerNorm")?,
            })
        };
        Ok(Self {
            words: weights.get("embeddings.word_embeddings.weight")?,
            positions: weights.get("embeddings.position_embeddings.weight")?,
            segments: weights.get("embeddings.token_type_embeddings.weight")?,
            norm: weights.pair("embeddings.LayerNorm")?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            config,
        })
    }

    /// From `[batch, tokens]` ids, and bools that are false for padding, to `[batch, tokens, width]`.
    pub fn forward(&self, ids: &Tensor, is_token: &Tensor) -> heapwise::Result<Tensor> {
        let norm = |x: heapwise::Result<Tensor>, [weight, bias]: &Pair| {
            nn::layer_norm(&x?, Some(weight), Some(bias), self.config.layer_norm_eps)
        };
        let (batch, tokens) = (ids.shape()[0], ids.shape()[1]);
        let words = nn::embedding(&self.words, ids)?;
        let mut x = norm(
            words + self.segments.slice(0)? + self.positions.narrow(0, 0, tokens)?,
            &self.norm,
        )?;

        let (heads, seen) =
            (self.config.num_attention_heads.get(), is_token.reshape(&[batch, 1, 1, tokens])?);
        let width = x.shape()[2] / heads;
        for layer in &self.layers {
            let project = |pair| linear(&x, pair)?.reshape(&[batch, tokens, heads, width]);
            let [q, k, v] = layer.query_key_value.each_ref().map(project);
            let scale = (width as f32).sqrt().recip();
            let mixed = nn::attention(&q?, &k?, &v?, nn::Mask::Tensor(&seen), scale)?;
            x = norm(linear(&mixed.reshape(x.shape())?, &layer.mixed) + &x, &layer.mixed_norm)?;
            x = norm(linear(&linear(&x, &layer.up)?.gelu()?, &layer.down) + &x, &layer.down_norm)?;
        }
        Ok(x)
    }
}

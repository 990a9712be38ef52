//! A Llama or Qwen decoder whose projections each have a LoRA adapter.

use std::collections::BTreeMap;

use heapwise::Result;
use heapwise::nn::{Mask, Positions, RopeLayout};
use heapwise::prelude::*;
use heapwise_models::Config;

const EMBEDDING: &str = "model.embed_tokens.weight";

/// For each projection, the matrices A and B of what is added to its weight: `scale * B × A`.
pub struct Lora {
    pub pairs: BTreeMap<String, [Tensor; 2]>,
    pub scale: f32,
}

pub struct Model {
    config: Config,
    weights: BTreeMap<String, Tensor>,
    frequencies: Tensor,
    dtype: DType,
}

impl Model {
    pub fn new(config: &Config, weights: BTreeMap<String, Tensor>, dtype: DType) -> Result<Self> {
        let frequencies = config.rope_frequencies();
        let frequencies =
            Tensor::from_slice(weights[EMBEDDING].device(), &frequencies, &[frequencies.len()])?;
        Ok(Self { config: config.clone(), weights, frequencies, dtype })
    }

    /// The name and the weight of each projection.
    pub fn projections(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let named = self
            .weights
            .iter()
            .filter_map(|(name, weight)| Some((name.strip_suffix(".weight")?, weight)));
        named.filter(|(name, _)| name.ends_with("_proj"))
    }

    fn project(&self, lora: &Lora, name: &str, x: &Tensor) -> Result<Tensor> {
        let [a, mut b] = lora.pairs[name].clone();
        // Llama's GGUF files interleave the rows of Q and K in each head, and PEFT's adapter does not.
        if self.config.rope_layout == RopeLayout::Interleaved
            && (name.ends_with("q_proj") || name.ends_with("k_proj"))
        {
            let (shape, width) = (b.shape().to_vec(), self.config.head_dim);
            b = b
                .reshape(&[shape[0] / width, 2, width / 2, shape[1]])?
                .transpose(1, 2)?
                .reshape(&shape)?;
        }
        let (a, b) = (a.astype(self.dtype)?, b.multiply(lora.scale)?.astype(self.dtype)?);
        let weight = &self.weights[&format!("{name}.weight")];
        let frozen = match self.weights.get(&format!("{name}.bias")) {
            Some(bias) => nn::linear_with_bias(x, weight, bias)?,
            None => nn::linear(x, weight)?,
        };
        nn::linear(&nn::linear(x, &a)?, &b)?.add(frozen)
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        nn::rms_norm(x, &self.weights[&format!("{name}.weight")], self.config.norm_eps)
    }

    fn attend(&self, lora: &Lora, layer: &str, x: &Tensor, past: &Tensor) -> Result<Tensor> {
        let Config { heads, kv_heads, head_dim, qk_norm, rope_layout, .. } = self.config;
        let (batch, tokens) = (x.shape()[0], x.shape()[1]);
        let split = |name: &str, heads| {
            let projected = self.project(lora, &format!("{layer}.{name}_proj"), x)?;
            let split = projected.reshape(&[batch, tokens, heads, head_dim])?;
            if qk_norm && name != "v" {
                self.norm(&format!("{layer}.{name}_norm"), &split)
            } else {
                Ok(split)
            }
        };
        let (q, k, v) = (split("q", heads)?, split("k", kv_heads)?, split("v", kv_heads)?);
        let (q, k) = nn::rope(&q, &k, &self.frequencies, Positions::After(past), rope_layout)?;
        let attended = nn::attention(&q, &k, &v, Mask::Causal, self.config.attention_scale())?;
        self.project(
            lora,
            &format!("{layer}.o_proj"),
            &attended.reshape(&[batch, tokens, heads * head_dim])?,
        )
    }

    /// The last hidden states of `[batch, tokens]` ids.
    fn hidden(&self, lora: &Lora, ids: &Tensor) -> Result<Tensor> {
        let past = Tensor::zeros(ids.device(), DType::I32, &ids.shape()[..1])?;
        let mut x = nn::embedding(&self.weights[EMBEDDING], ids)?.astype(self.dtype)?;
        for layer in (0..self.config.layers).map(|index| format!("model.layers.{index}")) {
            let normed = self.norm(&format!("{layer}.input_layernorm"), &x)?;
            x = self.attend(lora, &format!("{layer}.self_attn"), &normed, &past)?.add(x)?;
            let normed = self.norm(&format!("{layer}.post_attention_layernorm"), &x)?;
            let project =
                |name: &str, x: &Tensor| self.project(lora, &format!("{layer}.mlp.{name}_proj"), x);
            let gated = nn::gated(
                &project("gate", &normed)?,
                &project("up", &normed)?,
                self.config.activation,
            )?;
            x = project("down", &gated)?.add(x)?;
        }
        self.norm("model.norm", &x)
    }

    fn output(&self) -> &Tensor {
        self.weights.get("lm_head.weight").unwrap_or(&self.weights[EMBEDDING])
    }

    /// The sum of the losses of the tokens that have a target.
    pub fn loss(&self, lora: &Lora, ids: &Tensor, targets: &Tensor) -> Result<Tensor> {
        nn::linear_cross_entropy(&self.hidden(lora, ids)?, self.output(), targets)?.sum(.., false)
    }

    /// The likeliest token after some. It has no KV cache, so it suits only short answers.
    pub fn next_token(&self, lora: &Lora, ids: &[u32]) -> heapwise_examples::Result<u32> {
        let tensor = Tensor::from_slice(self.frequencies.device(), ids, &[1, ids.len()])?;
        let last = self.hidden(lora, &tensor)?.narrow(1, ids.len().saturating_sub(1), 1)?;
        Ok(nn::linear_to_f32(&last, self.output())?
            .argmax(.., false)?
            .astype(DType::U32)?
            .to_vec()?[0])
    }
}

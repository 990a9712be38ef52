//! Qwen3 as a framework would hand it over: arithmetic, `matmul`, reductions, `softmax`, views and
//! a causal mask. It calls no fused op, so whatever speed it has comes from the rewrites.

use std::collections::HashMap;

use heapwise::prelude::*;
use heapwise::{Result, nn};
use heapwise_models::{Config, Decoder, random_tensor};

/// A decoder of one sequence, with seeded f16 weights.
pub struct PlainQwen3 {
    config: Config,
    /// By their names in a Hugging Face checkpoint.
    weights: HashMap<String, Tensor>,
    frequencies: Tensor,
}

/// What every layer needs to know of the token's position.
struct Place {
    cos: Tensor,
    sin: Tensor,
    /// `[context, 1]`: the slot of the KV cache that the token takes.
    is_own_slot: Tensor,
    /// `[context]`: the causal mask.
    is_seen: Tensor,
}

impl PlainQwen3 {
    /// The model, and the built-in decoder on the same tensors.
    pub fn with_decoder(device: &Device, config: &Config) -> crate::Result<(Self, Decoder)> {
        let mut weights = HashMap::new();
        let decoder = Decoder::new(config, |name, shape| {
            let spread = match *shape {
                [_, inputs] => (0.0, 1.5 / (inputs as f32).sqrt()),
                _ => (1.0, 0.2),
            };
            let seed = (weights.len() as u64) << 32;
            let weight = random_tensor(device, DType::F16, shape, spread, seed)?;
            weights.insert(name.to_owned(), weight.clone());
            Ok(weight)
        })?;
        let frequencies = config.rope_frequencies();
        let frequencies = Tensor::from_slice(device, &frequencies, &[frequencies.len()])?;
        Ok((Self { config: config.clone(), weights, frequencies }, decoder))
    }

    /// An empty KV cache: each layer's keys and then its values, `[1, kv_heads, context, head_dim]`.
    pub fn new_cache(&self, context: usize) -> Result<Vec<Tensor>> {
        let Config { layers, kv_heads, head_dim, .. } = self.config;
        let (device, shape) = (self.frequencies.device(), [1, kv_heads, context, head_dim]);
        (0..2 * layers).map(|_| Tensor::zeros(device, DType::F16, &shape)).collect()
    }

    /// The f32 logits after one token at one position. Both are i32 `[1]`.
    pub fn step(&self, token: &Tensor, position: &Tensor, cache: &mut [Tensor]) -> Result<Tensor> {
        let angles = position.astype(DType::F32)?.multiply(&self.frequencies)?;
        let angles = Tensor::concat(&[angles.clone(), angles], -1)?;
        let slots = Tensor::arange(token.device(), DType::I32, 0, cache[0].shape()[2] as i64, 1)?;
        let place = Place {
            cos: angles.cos()?.astype(DType::F16)?,
            sin: angles.sin()?.astype(DType::F16)?,
            is_own_slot: slots.equal(position)?.expand_dims(1)?,
            is_seen: slots.less_equal(position)?,
        };

        let table = &self.weights["model.embed_tokens.weight"];
        let mut x = table.take(token, 0)?.ignoring_bad_indices().expand_dims(0)?;
        for (layer, cache) in cache.as_chunks_mut().0.iter_mut().enumerate() {
            let weight = |name: &str| &self.weights[&format!("model.layers.{layer}.{name}.weight")];
            let normed = self.rms_norm(&x, weight("input_layernorm"))?;
            x = x.add(&self.attend(&normed, &weight, &place, cache)?)?;

            let normed = self.rms_norm(&x, weight("post_attention_layernorm"))?;
            let gate = linear(&normed, weight("mlp.gate_proj"))?;
            let up = linear(&normed, weight("mlp.up_proj"))?;
            let inner = gate.multiply(&gate.sigmoid()?)?.multiply(&up)?;
            x = x.add(&linear(&inner, weight("mlp.down_proj"))?)?;
        }
        let normed = self.rms_norm(&x, &self.weights["model.norm.weight"])?;
        let head = self.weights.get("lm_head.weight").unwrap_or(table);
        linear(&normed, head)?.squeeze(1)?.astype(DType::F32)
    }

    fn attend<'a>(
        &self,
        x: &Tensor,
        weight: &impl Fn(&str) -> &'a Tensor,
        place: &Place,
        [keys, values]: &mut [Tensor; 2],
    ) -> Result<Tensor> {
        let Config { heads, kv_heads, head_dim, .. } = self.config;
        let project =
            |name: &str, heads| linear(x, weight(name))?.reshape(&[1, 1, heads, head_dim]);
        let q = self.rms_norm(&project("self_attn.q_proj", heads)?, weight("self_attn.q_norm"))?;
        let k =
            self.rms_norm(&project("self_attn.k_proj", kv_heads)?, weight("self_attn.k_norm"))?;
        let v = project("self_attn.v_proj", kv_heads)?.transpose(1, 2)?;
        let q = rope(&q.transpose(1, 2)?, place)?;
        let k = rope(&k.transpose(1, 2)?, place)?;
        *keys = place.is_own_slot.r#where(&k, &*keys)?;
        *values = place.is_own_slot.r#where(&v, &*values)?;

        let (k, v) = (repeat_heads(keys, heads)?, repeat_heads(values, heads)?);
        let scores = q.matmul(&k.transpose(2, 3)?)?.multiply((head_dim as f32).powf(-0.5))?;
        let scores = place.is_seen.r#where(&scores, f32::NEG_INFINITY)?;
        let shares = nn::softmax(&scores.astype(DType::F32)?, -1)?.astype(x.dtype())?;
        let attended = shares.matmul(&v)?.transpose(1, 2)?.reshape(&[1, 1, heads * head_dim])?;
        linear(&attended, weight("self_attn.o_proj"))
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let wide = x.astype(DType::F32)?;
        let variance = wide.pow(2)?.mean(-1, true)?;
        let normed = wide.multiply(&variance.add(self.config.norm_eps)?.rsqrt()?)?;
        weight.multiply(&normed.astype(x.dtype())?)
    }
}

fn linear(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    x.matmul(&weight.transpose(0, 1)?)
}

fn rope(x: &Tensor, Place { cos, sin, .. }: &Place) -> Result<Tensor> {
    let half = x.shape()[3] / 2;
    let turned = Tensor::concat(&[x.narrow(3, half, half)?.negative()?, x.narrow(3, 0, half)?], 3)?;
    x.multiply(cos)?.add(&turned.multiply(sin)?)
}

/// Gives each query head a copy of the head of keys or values that its group shares.
fn repeat_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, kv_heads, context, width] = [0, 1, 2, 3].map(|axis| x.shape()[axis]);
    let groups =
        x.expand_dims(2)?.broadcast_to(&[batch, kv_heads, heads / kv_heads, context, width])?;
    groups.reshape(&[batch, heads, context, width])
}

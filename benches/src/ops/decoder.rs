//! The steps of a decoder, in the forms that `compile` fuses them into.

use heapwise::nn::{Mask, Positions, RopeLayout, Sampling};
use heapwise::prelude::*;
use heapwise_models::Config;

use super::chain::Step;
use super::data::Operand;
use crate::settings::Sizes;

/// The steps of a decode, of a batch's decode and of a prefill.
pub fn steps(config: &Config, dtype: DType, weights: DType, sizes: &Sizes) -> Vec<Step> {
    let mut steps = Vec::new();
    for (batch, tokens) in [(1, 1), (sizes.batch, 1), (1, sizes.prefill)] {
        let model = Model { config, dtype, weights, batch, tokens };
        let shallow = if tokens == 1 { sizes.decode } else { 0 };
        steps.extend([
            model.qkv(),
            model.rope(),
            model.attention(shallow),
            model.attention(sizes.depth),
            model.residual("output + residual", config.heads * config.head_dim),
            model.gated(),
            model.residual("down + residual", config.intermediate_size),
        ]);
        // Prefill needs only its last token's logits.
        if tokens == 1 {
            steps.extend([model.logits(), model.sample(0.0), model.sample(0.8)]);
        }
    }
    steps
}

struct Model<'a> {
    config: &'a Config,
    dtype: DType,
    weights: DType,
    batch: usize,
    tokens: usize,
}

impl Model<'_> {
    fn step(
        &self,
        name: &str,
        flops_per_token: usize,
        operands: (Vec<Operand>, Vec<Operand>),
        apply: impl Fn(&[Tensor], &mut [Tensor]) -> heapwise::Result<Vec<Tensor>> + 'static,
    ) -> Step {
        let Self { batch, tokens, .. } = *self;
        let name = format!("{batch}x{tokens} tokens: {name}");
        Step::new(name, batch * tokens * flops_per_token, operands, apply)
    }

    fn activation(&self, width: usize) -> Operand {
        Operand::random(self.dtype, &[self.batch, self.tokens, width], 0.0, 1.0)
    }

    fn heads(&self, tokens: usize, heads: usize) -> Operand {
        Operand::random(self.dtype, &[self.batch, tokens, heads, self.config.head_dim], 0.0, 1.0)
    }

    fn weight(&self, outputs: usize, inputs: usize) -> Operand {
        Operand::weight(self.weights, outputs, inputs)
    }

    fn norm(&self, width: usize) -> Operand {
        let dtype = if self.weights.is_quantized() { DType::F32 } else { self.weights };
        Operand::random(dtype, &[width], 1.0, 0.2)
    }

    /// A norm, and then products of its result with weights of these heights.
    fn normed(
        &self,
        name: &str,
        x: Operand,
        heights: &[usize],
        finish: impl Fn(Vec<Tensor>) -> heapwise::Result<Vec<Tensor>> + 'static,
    ) -> Step {
        let Config { hidden_size, norm_eps, .. } = *self.config;
        let mut layer = vec![self.norm(hidden_size)];
        layer.extend(heights.iter().map(|&height| self.weight(height, hidden_size)));
        let flops = 2 * hidden_size * heights.iter().sum::<usize>();
        self.step(name, flops, (vec![x], layer), move |inputs, layer| {
            let normed = nn::rms_norm(&inputs[0], &layer[0], norm_eps)?;
            let products = layer[1..].iter().map(|weight| nn::linear(&normed, weight));
            finish(products.collect::<heapwise::Result<_>>()?)
        })
    }

    fn qkv(&self) -> Step {
        let Config { hidden_size, heads, kv_heads, head_dim, .. } = *self.config;
        let heights = [heads, kv_heads, kv_heads].map(|heads| heads * head_dim);
        self.normed("norm + qkv", self.activation(hidden_size), &heights, Ok)
    }

    fn gated(&self) -> Step {
        let Config { hidden_size, intermediate_size, activation, .. } = *self.config;
        let gate = move |both: Vec<Tensor>| Ok(vec![nn::gated(&both[0], &both[1], activation)?]);
        self.normed("norm + gated", self.activation(hidden_size), &[intermediate_size; 2], gate)
    }

    fn logits(&self) -> Step {
        let Config { hidden_size, vocab_size, norm_eps, .. } = *self.config;
        let layer = vec![self.norm(hidden_size), self.weight(vocab_size, hidden_size)];
        let operands = (vec![self.activation(hidden_size)], layer);
        self.step("norm + logits", 2 * hidden_size * vocab_size, operands, move |x, layer| {
            let logits = nn::linear_to_f32(&nn::rms_norm(&x[0], &layer[0], norm_eps)?, &layer[1])?;
            Ok(vec![logits])
        })
    }

    fn residual(&self, name: &str, width: usize) -> Step {
        let hidden = self.config.hidden_size;
        let inputs = vec![self.activation(hidden), self.activation(width)];
        let layer = vec![self.weight(hidden, width)];
        self.step(name, 2 * hidden * width, (inputs, layer), |inputs, layer| {
            Ok(vec![nn::linear(&inputs[1], &layer[0])?.add(&inputs[0])?])
        })
    }

    fn rope(&self) -> Step {
        const PAST: usize = 128;
        let Config { heads, kv_heads, head_dim, norm_eps, qk_norm, .. } = *self.config;
        let mut inputs = Vec::from([heads, kv_heads, kv_heads].map(|n| self.heads(self.tokens, n)));
        inputs.push(Operand::vector(&vec![PAST as i32; self.batch]));
        inputs.push(Operand::vector(&self.config.rope_frequencies()));
        inputs.extend([self.norm(head_dim), self.norm(head_dim)]);
        let caches = (0..2).map(|_| self.heads(PAST + self.tokens, kv_heads)).collect();
        let mut step =
            self.step("rope + cache writes", 0, (inputs, caches), move |inputs, caches| {
                let [q, k, v, past, frequencies, q_norm, k_norm] =
                    std::array::from_fn(|i| &inputs[i]);
                let norm = |x: &Tensor, weight| match qk_norm {
                    true => nn::rms_norm(x, weight, norm_eps),
                    false => Ok(x.clone()),
                };
                let (q, k) = (norm(q, q_norm)?, norm(k, k_norm)?);
                let (q, k) =
                    nn::rope(&q, &k, frequencies, Positions::After(past), RopeLayout::HalfSplit)?;
                nn::write_cache(&mut caches[0], &k, past)?;
                nn::write_cache(&mut caches[1], v, past)?;
                Ok(vec![q])
            });
        step.writes_layer = true;
        step
    }

    fn attention(&self, depth: usize) -> Step {
        let Config { heads, kv_heads, head_dim, .. } = *self.config;
        let inputs =
            vec![self.heads(self.tokens, heads), Operand::vector(&vec![depth as i32; self.batch])];
        let caches = (0..2).map(|_| self.heads(depth + self.tokens, kv_heads)).collect();
        // The average query sees the past, itself, and half of the other new tokens.
        let flops = 2 * heads * head_dim * (2 * depth + self.tokens + 1);
        let name = format!("attention at depth {depth}");
        self.step(&name, flops, (inputs, caches), move |inputs, caches| {
            let (mask, scale) = (Mask::CausalAfter(&inputs[1]), (head_dim as f32).sqrt().recip());
            Ok(vec![nn::attention(&inputs[0], &caches[0], &caches[1], mask, scale)?])
        })
    }

    fn sample(&self, temperature: f32) -> Step {
        let logits = Operand::random(DType::F32, &[self.batch, self.config.vocab_size], 0.0, 3.0);
        let inputs = vec![Operand::vector(&vec![0i32; self.batch]), logits];
        let mut sampling = Sampling::default();
        sampling.temperature = temperature;
        let name = format!("sample at temperature {temperature}");
        self.step(&name, 0, (inputs, Vec::new()), move |inputs, _| {
            let (tokens, logprobs) = nn::sample(&inputs[1], &inputs[0], &sampling)?;
            Ok(vec![tokens, logprobs])
        })
    }
}

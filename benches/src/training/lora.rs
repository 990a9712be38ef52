//! A step of LoRA adapters on every projection of a frozen decoder.

use std::collections::BTreeMap;

use heapwise::nn::{Mask, Positions};
use heapwise::prelude::*;
use heapwise::{compile, value_and_grad};
use heapwise_models::Config;

use super::{descend, with_velocities};
use crate::meter::{Meter, Reading, seconds_of};
use crate::{Error, Result};

const RANK: usize = 16;
const EMBEDDING: &str = "model.embed_tokens.weight";
const PROJECTIONS: [&str; 7] = [
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
];

struct Frozen<'a> {
    config: &'a Config,
    weights: BTreeMap<String, Tensor>,
    frequencies: Tensor,
    dtype: DType,
}

impl<'a> Frozen<'a> {
    fn load(meter: &Meter<'a, '_>) -> Result<Self> {
        let (device, model) = (&meter.device, &meter.settings.model.1);
        let (config, weights) = (model.config(), model.load_weights(device, |_| {})?);
        let is_dense =
            |layer| PROJECTIONS.iter().all(|own| weights.contains_key(&name(layer, own)));
        if !(0..config.layers).all(is_dense) {
            return Err(Error::Skipped("the model is not a dense decoder like Llama"));
        }
        let frequencies = config.rope_frequencies();
        let frequencies = Tensor::from_slice(device, &frequencies, &[frequencies.len()])?;
        Ok(Self { config, weights, frequencies, dtype: meter.dtype() })
    }

    /// A and B of each projection in turn. B starts at zero.
    fn adapters(&self) -> heapwise::Result<Vec<Tensor>> {
        let mut all = Vec::new();
        for layer in 0..self.config.layers {
            for weight in PROJECTIONS.map(|own| &self.weights[&name(layer, own)]) {
                let (device, outputs, inputs) =
                    (weight.device(), weight.shape()[0], weight.shape()[1]);
                let a =
                    Tensor::random_normal(device, DType::F32, &[RANK, inputs], all.len() as u64)?;
                all.push(a.divide((inputs as f32).sqrt())?);
                all.push(Tensor::zeros(device, DType::F32, &[outputs, RANK])?);
            }
        }
        Ok(all)
    }

    fn layer(&self, layer: usize, adapters: &[Tensor], x: &Tensor) -> heapwise::Result<Tensor> {
        let (config, tokens) = (self.config, x.shape()[1]);
        let norm = |own: &str, x: &Tensor| match self.weights.get(&name(layer, own)) {
            Some(weight) => nn::rms_norm(x, weight, config.norm_eps),
            None => Ok(x.clone()),
        };
        let project = |index: usize, x: &Tensor| {
            let low = nn::linear(x, &adapters[2 * index].astype(self.dtype)?)?;
            let frozen = nn::linear(x, &self.weights[&name(layer, PROJECTIONS[index])])?;
            nn::linear(&low, &adapters[2 * index + 1].astype(self.dtype)?)?.add(frozen)
        };
        let normed = norm("input_layernorm", x)?;
        let heads =
            |index, count| project(index, &normed)?.reshape(&[1, tokens, count, config.head_dim]);
        let q = norm("self_attn.q_norm", &heads(0, config.heads)?)?;
        let k = norm("self_attn.k_norm", &heads(1, config.kv_heads)?)?;
        let past = Tensor::zeros(x.device(), DType::I32, &[1])?;
        let (q, k) =
            nn::rope(&q, &k, &self.frequencies, Positions::After(&past), config.rope_layout)?;
        let v = heads(2, config.kv_heads)?;
        let attended = nn::attention(&q, &k, &v, Mask::Causal, config.attention_scale())?;
        let x =
            project(3, &attended.reshape(&[1, tokens, config.heads * config.head_dim])?)?.add(x)?;
        let normed = norm("post_attention_layernorm", &x)?;
        project(6, &nn::gated(&project(4, &normed)?, &project(5, &normed)?, config.activation)?)?
            .add(x)
    }

    /// The mean loss of guessing each token's own id.
    fn loss(&self, adapters: &[Tensor], ids: &Tensor) -> heapwise::Result<Tensor> {
        let mut x = nn::embedding(&self.weights[EMBEDDING], ids)?.astype(self.dtype)?;
        for (layer, own) in adapters.chunks(2 * PROJECTIONS.len()).enumerate() {
            x = self.layer(layer, own, &x)?;
        }
        let x = nn::rms_norm(&x, &self.weights["model.norm.weight"], self.config.norm_eps)?;
        let output = self.weights.get("lm_head.weight").unwrap_or(&self.weights[EMBEDDING]);
        nn::linear_cross_entropy(&x, output, ids)?.mean(.., false)
    }
}

fn name(layer: usize, part: &str) -> String {
    format!("model.layers.{layer}.{part}.weight")
}

/// The CPU would take minutes over a large model's gradient, so the check is that the loss falls.
pub fn measure(meter: &Meter, tokens: usize) -> Result<Reading> {
    let (device, frozen) = (&meter.device, Frozen::load(meter)?);
    let ids = Vec::from_iter((0..tokens).map(|at| (at * 7919 % frozen.config.vocab_size) as i32));
    let batch = vec![Tensor::from_slice(device, &ids, &[1, tokens])?];
    let mut state = with_velocities(frozen.adapters()?)?;
    let mut step = compile(&batch, &state, |batch, state| {
        let adapters = state[..state.len() / 2].to_vec();
        let (loss, gradients) = value_and_grad(&adapters, |own| frozen.loss(own, &batch[0]))?;
        descend(state, gradients)?;
        Ok(vec![loss])
    })?;
    let mut next_loss = || Result::Ok(step.run(&batch, &mut state)?[0].to_vec::<f32>()?[0]);
    let first = next_loss()?;
    meter.time(device, || {
        seconds_of(device, || match next_loss()? {
            loss if loss < first => Ok(()),
            loss => Err(Error::Wrong(format!("the loss went from {first} to {loss}"))),
        })
    })
}

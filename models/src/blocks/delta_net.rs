//! Gated DeltaNet: linear attention, whose state has one size however long the context.

use heapwise::nn::{self, Activation, DeltaRuleOptions};
use heapwise::{DType, Result, Tensor};

use super::Projection;
use crate::Config;
use crate::architecture::{Blueprint, Context, Role, State, Stored, Weight};

/// Added to the sum of squares of each query and key.
const L2_EPS: f32 = 1e-6;

/// The sizes of a [`DeltaNet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaNetConfig {
    /// The number of query and key heads, which divides `heads`.
    pub key_heads: usize,
    /// Their width.
    pub key_dim: usize,
    /// The number of value heads.
    pub heads: usize,
    /// Their width.
    pub value_dim: usize,
    /// The tokens that the convolution sees.
    pub taps: usize,
    /// Whether value head `h` uses key head `h % key_heads`, as in GGUF files, and not its neighbours'.
    pub tiles_heads: bool,
}

/// A layer of linear attention, from a normed hidden state to what is added to the residual stream.
#[derive(Clone, Copy, Debug)]
pub struct DeltaNet {
    qkv: Projection,
    gate: Projection,
    beta: Projection,
    step: Projection,
    step_bias: Weight,
    log_rate: Weight,
    convolution: Weight,
    norm: Weight,
    out: Projection,
    recent: State,
    memory: State,
    eps: f32,
    own: DeltaNetConfig,
}

impl DeltaNet {
    /// Declares its weights, under Qwen3.5's names, and its two states.
    pub fn new(model: &mut Blueprint, config: &Config, own: DeltaNetConfig) -> Self {
        let DeltaNetConfig { key_heads, key_dim, heads, value_dim, taps, .. } = own;
        let (values, hidden) = (heads * value_dim, config.hidden_size);
        let channels = 2 * key_heads * key_dim + values;
        let mut matrix =
            |names, shape| Projection::new(model, Role::Attention, names, shape, false);
        let qkv = matrix(["linear_attn.in_proj_qkv", "attn_qkv"], [channels, hidden]);
        let gate = matrix(["linear_attn.in_proj_z", "attn_gate"], [values, hidden]);
        let beta = matrix(["linear_attn.in_proj_b", "ssm_beta"], [heads, hidden]);
        let step = matrix(["linear_attn.in_proj_a", "ssm_alpha"], [heads, hidden]);
        let out = matrix(["linear_attn.out_proj", "ssm_out"], [hidden, values]);
        for (name, [first, second], rows, all_rows) in [
            ("attn_qkv_gate.weight", [qkv, gate], channels, channels + values),
            ("ssm_beta_alpha.weight", [beta, step], heads, 2 * heads),
        ] {
            model.stored_as(first.weight, Stored::gguf(name).part(0, 0, all_rows));
            model.stored_as(second.weight, Stored::gguf(name).part(0, rows, all_rows));
        }
        let mut small = |names, shape: &[usize]| model.weight(Role::Small, names, shape);
        let step_bias = small(["linear_attn.dt_bias", "ssm_dt.bias"], &[heads]);
        let log_rate = small(["linear_attn.A_log", "ssm_a"], &[heads]);
        let convolution =
            small(["linear_attn.conv1d.weight", "ssm_conv1d.weight"], &[channels, 1, taps]);
        let norm = small(["linear_attn.norm.weight", "ssm_norm.weight"], &[value_dim]);
        model.stored_as(log_rate, Stored::gguf("ssm_a").mapped(|negated| (-negated).ln()));
        let recent = model.state(&[taps - 1, channels], None);
        let memory = model.state(&[heads, value_dim, key_dim], Some(DType::F32));
        let eps = config.norm_eps;
        Self {
            qkv,
            gate,
            beta,
            step,
            step_bias,
            log_rate,
            convolution,
            norm,
            out,
            recent,
            memory,
            eps,
            own,
        }
    }

    /// Runs it on `x`, and gives the [needed](Context::needed) tokens.
    pub fn forward(&self, x: &Tensor, cx: &mut Context<'_>) -> Result<Tensor> {
        let DeltaNetConfig { key_heads, key_dim, heads, value_dim, .. } = self.own;
        let (batch, tokens, past) = (x.shape()[0], x.shape()[1], cx.past().clone());
        let by_head = [batch, tokens, heads, value_dim];
        let (qkv, gate) = (self.qkv.forward(x, cx)?, self.gate.forward(x, cx)?.reshape(&by_head)?);
        let (beta, step) = (self.beta.forward_to_f32(x, cx)?, self.step.forward_to_f32(x, cx)?);
        let rate = cx[self.log_rate].astype(DType::F32)?.exp()?.negative()?;
        let decay = step.add(cx[self.step_bias].astype(DType::F32)?)?.softplus()?.multiply(rate)?;
        let beta = beta.sigmoid()?;

        let taps = cx[self.convolution].squeeze(1)?;
        let mixed = nn::causal_conv1d(cx.state(self.recent), &qkv, &taps, &past)?.silu()?;
        let [q, k] = self.queries_and_keys(&mixed.narrow(2, 0, 2 * key_heads * key_dim)?, cx)?;
        let v = mixed.narrow(2, 2 * key_heads * key_dim, heads * value_dim)?.reshape(&by_head)?;
        let mut options = DeltaRuleOptions::new((key_dim as f32).sqrt().recip());
        options.tiles_heads = self.own.tiles_heads;
        let memory = cx.state(self.memory);
        let recalled = nn::gated_delta_rule(memory, [&q, &k, &v], &decay, &beta, &past, options)?;

        let normed = nn::rms_norm(&recalled, &cx[self.norm], self.eps)?;
        let gated = nn::gated(&gate, &normed, Activation::Silu)?;
        self.out.forward(&cx.needed(&gated.reshape(&[batch, tokens, heads * value_dim])?)?, cx)
    }

    /// Splits them into heads, each of length 1.
    fn queries_and_keys(&self, both: &Tensor, cx: &mut Context<'_>) -> Result<[Tensor; 2]> {
        let DeltaNetConfig { key_heads, key_dim, .. } = self.own;
        let both = both.reshape(&[both.shape()[0], both.shape()[1], 2 * key_heads, key_dim])?;
        // A length is a root mean square times the root of the width.
        let gain = cx.constant(&vec![(key_dim as f32).sqrt().recip(); key_dim])?;
        let both = nn::rms_norm(&both, &gain, L2_EPS / key_dim as f32)?;
        Ok([both.narrow(2, 0, key_heads)?, both.narrow(2, key_heads, key_heads)?])
    }
}

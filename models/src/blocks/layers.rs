//! Norms, projections and the gated feed-forward network.

use heapwise::nn::{self, Activation};
use heapwise::{DType, Result, Tensor};

use crate::Config;
use crate::architecture::{Blueprint, Context, Role, Stored, Weight};

/// The names of the norm before attention.
pub const ATTENTION_NORM: [&str; 2] = ["input_layernorm", "attn_norm"];
/// The names of Llama's norm before the feed-forward network.
pub const FEED_FORWARD_NORM: [&str; 2] = ["post_attention_layernorm", "ffn_norm"];
/// The names that later families give to the norm that comes next after attention.
pub const POST_ATTENTION_NORM: [&str; 2] = ["post_attention_layernorm", "post_attention_norm"];

/// Declares the weight of a part, whose names lack their last word.
fn declare(
    model: &mut Blueprint,
    role: Role,
    names: [&str; 2],
    word: &str,
    shape: &[usize],
) -> Weight {
    let [safetensors, gguf] = names.map(|name| format!("{name}.{word}"));
    model.weight(role, [&safetensors, &gguf], shape)
}

/// RMSNorm along the last axis.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    weight: Weight,
    eps: f32,
    is_zero_centered: bool,
}

impl Norm {
    /// Declares `NAME.weight`.
    pub fn new(model: &mut Blueprint, config: &Config, names: [&str; 2], width: usize) -> Self {
        let weight = declare(model, Role::Small, names, "weight", &[width]);
        if config.zero_centered_norms {
            let stored = Stored::gguf(format!("{}.weight", names[1]));
            model.stored_as(weight, stored.mapped(|gain| gain - 1.0));
        }
        Self { weight, eps: config.norm_eps, is_zero_centered: config.zero_centered_norms }
    }

    /// The same, of the hidden state.
    pub fn of_hidden(model: &mut Blueprint, config: &Config, names: [&str; 2]) -> Self {
        Self::new(model, config, names, config.hidden_size)
    }

    /// Normalises `x`.
    pub fn forward(&self, x: &Tensor, cx: &Context<'_>) -> Result<Tensor> {
        let weight = &cx[self.weight];
        if self.is_zero_centered {
            // Ops on weights alone run once, while the block is traced.
            return nn::rms_norm(x, &weight.astype(DType::F32)?.add(1)?, self.eps);
        }
        nn::rms_norm(x, weight, self.eps)
    }
}

/// A linear layer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Projection {
    /// `[outputs, inputs]`.
    pub weight: Weight,
    /// `[outputs]`.
    pub bias: Option<Weight>,
}

impl Projection {
    /// Declares `NAME.weight`, of the shape `[outputs, inputs]`, and perhaps `NAME.bias`.
    pub fn new(
        model: &mut Blueprint,
        role: Role,
        names: [&str; 2],
        shape: [usize; 2],
        has_bias: bool,
    ) -> Self {
        let weight = declare(model, role, names, "weight", &shape);
        let bias = has_bias.then(|| declare(model, Role::Small, names, "bias", &shape[..1]));
        Self { weight, bias }
    }

    /// Multiplies `x`.
    pub fn forward(&self, x: &Tensor, cx: &Context<'_>) -> Result<Tensor> {
        self.add_bias(nn::linear(x, &cx[self.weight])?, cx)
    }

    /// The same, with the sums left in f32.
    pub fn forward_to_f32(&self, x: &Tensor, cx: &Context<'_>) -> Result<Tensor> {
        self.add_bias(nn::linear_to_f32(x, &cx[self.weight])?, cx)
    }

    fn add_bias(&self, product: Tensor, cx: &Context<'_>) -> Result<Tensor> {
        match self.bias {
            Some(bias) => product.add(&cx[bias].astype(product.dtype())?),
            None => Ok(product),
        }
    }
}

/// The gated feed-forward network, `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Mlp {
    pub gate: Projection,
    pub up: Projection,
    pub down: Projection,
    activation: Activation,
}

impl Mlp {
    /// Declares one of so many inner units, under Llama's names.
    pub fn new(model: &mut Blueprint, config: &Config, units: usize) -> Self {
        Self::named(model, config, ["mlp.{}_proj", "ffn_{}"], units)
    }

    /// The same under other names, in which `{}` stands for `gate`, `up` or `down`.
    pub fn named(model: &mut Blueprint, config: &Config, names: [&str; 2], units: usize) -> Self {
        let mut projection = |part: &str, axis: usize| {
            let [safetensors, gguf] = names.map(|name| name.replace("{}", part));
            let mut shape = [config.hidden_size; 2];
            shape[axis] = units;
            let own = Projection::new(
                model,
                Role::FeedForward,
                [&safetensors, &gguf],
                shape,
                config.mlp_bias,
            );
            model.units_along(own.weight, axis);
            own.bias.into_iter().filter(|_| axis == 0).for_each(|bias| model.units_along(bias, 0));
            own
        };
        let (gate, up, down) = (projection("gate", 0), projection("up", 0), projection("down", 1));
        Self { gate, up, down, activation: config.activation }
    }

    /// Runs it on `x`.
    pub fn forward(&self, x: &Tensor, cx: &Context<'_>) -> Result<Tensor> {
        self.output(&self.inner(x, cx)?, cx)
    }

    /// Its result, from its [`inner`](Self::inner) units.
    pub fn output(&self, inner: &Tensor, cx: &Context<'_>) -> Result<Tensor> {
        let down = Projection { bias: self.down.bias.filter(|_| !cx.is_share()), ..self.down };
        down.forward(inner, cx)
    }

    /// Its inner units.
    pub fn inner(&self, x: &Tensor, cx: &Context<'_>) -> Result<Tensor> {
        nn::gated(&self.gate.forward(x, cx)?, &self.up.forward(x, cx)?, self.activation)
    }
}

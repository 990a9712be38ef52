//! A mixture of experts, each a gated feed-forward network.

use heapwise::nn::{self, Activation};
use heapwise::{DType, Result, Tensor};

use super::Projection;
use crate::Config;
use crate::architecture::{Blueprint, Context, Role, Settings, Stored, Weight};

const MAX_EXPERTS: usize = 1 << 12;

/// The sizes of a mixture of experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpertsConfig {
    /// The experts of a layer.
    pub count: usize,
    /// Those that a token uses.
    pub chosen: usize,
    /// The inner units of each.
    pub units: usize,
    /// Whether the weights of the chosen ones add up to 1.
    pub normalize: bool,
}

impl ExpertsConfig {
    /// The keys for [`read`](Self::read) in a GGUF file.
    pub const GGUF_KEYS: [&str; 3] =
        ["expert_count", "expert_used_count", "expert_feed_forward_length"];

    /// With normalised weights.
    pub fn new(count: usize, chosen: usize, units: usize) -> Self {
        Self { count, chosen, units, normalize: true }
    }

    /// Reads the count, the number chosen and the units, by these keys. The weights are normalised.
    pub fn read(settings: &Settings, [count, chosen, units]: [&str; 3]) -> crate::Result<Self> {
        let count = settings.size_up_to(count, MAX_EXPERTS)?;
        Ok(Self::new(count, settings.size_up_to(chosen, count)?, settings.size(units)?))
    }

    /// Declares a router, `NAME.weight` and perhaps `NAME.bias`.
    pub fn router(
        &self,
        model: &mut Blueprint,
        config: &Config,
        name: &str,
        has_bias: bool,
    ) -> Projection {
        let shape = [self.count, config.hidden_size];
        Projection::new(model, Role::Small, [name, "ffn_gate_inp"], shape, has_bias)
    }

    /// Each token's experts, from a router and its input.
    pub fn route(&self, router: Projection, x: &Tensor, cx: &Context<'_>) -> Result<Routes> {
        let (weights, experts) =
            nn::route(&router.forward_to_f32(x, cx)?, self.chosen, self.normalize)?;
        Ok(Routes { weights, experts })
    }
}

/// The choices of each token, `[batch, tokens, chosen]`.
#[derive(Clone, Debug)]
pub struct Routes {
    /// What each expert's result is multiplied by, in f32.
    pub weights: Tensor,
    /// The experts, in i32.
    pub experts: Tensor,
}

impl Routes {
    /// Weighs and adds the experts' results, `[batch, tokens, chosen, hidden]`.
    pub fn combine(&self, results: &Tensor) -> Result<Tensor> {
        let weighted = results.astype(DType::F32)?.multiply(self.weights.expand_dims(3)?)?;
        weighted.sum(2, false)?.astype(results.dtype())
    }

    /// The chosen experts' rows of `[all experts, width]`, such as their biases.
    pub fn select(&self, table: &Tensor) -> Result<Tensor> {
        Ok(nn::embedding(table, &self.experts)?.ignoring_bad_indices())
    }
}

/// The experts' matrices, each `[experts, outputs, inputs]`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Experts {
    pub gate: Weight,
    pub up: Weight,
    pub down: Weight,
    activation: Activation,
}

impl Experts {
    /// Declares `NAME.gate_proj.weight` and the like. A checkpoint may hold a tensor for each expert, or
    /// one for them all, with the gate above the up projection.
    pub fn new(model: &mut Blueprint, config: &Config, name: &str, own: ExpertsConfig) -> Self {
        let ExpertsConfig { count, chosen, units, .. } = own;
        model.reserve_activations(chosen.saturating_mul(units.max(config.hidden_size)));
        let mut matrices = |part: &str, axis: usize| {
            let mut shape = [count, config.hidden_size, config.hidden_size];
            shape[axis] = units;
            let names = [format!("{name}.{part}_proj.weight"), format!("ffn_{part}_exps.weight")];
            let weight = model.weight(Role::Experts, [&names[0], &names[1]], &shape);
            model.stored_as(weight, Stored::safetensors(format!("{name}.{{}}.{part}_proj.weight")));
            model.units_along(weight, axis);
            weight
        };
        let (gate, up, down) = (matrices("gate", 1), matrices("up", 1), matrices("down", 2));
        model.mixtures.push(gate);
        model.stored_as(down, Stored::safetensors(format!("{name}.down_proj")));
        for (weight, first) in [(gate, 0), (up, units)] {
            let both = Stored::safetensors(format!("{name}.gate_up_proj"));
            for stored in [both, Stored::gguf("ffn_gate_up_exps.weight")] {
                model.stored_as(weight, stored.part(1, first, 2 * units));
            }
        }
        Self { gate, up, down, activation: config.activation }
    }

    /// Runs each token of `x` through its experts, and adds their results.
    pub fn forward(&self, x: &Tensor, routes: &Routes, cx: &mut Context<'_>) -> Result<Tensor> {
        let [gate, up, down] = [self.gate, self.up, self.down].map(|weight| cx[weight].clone());
        let (x, experts) = (x.expand_dims(2)?, &routes.experts);
        let Some([directory, gates, ups, downs]) = cx.cached_experts(self.gate) else {
            let inner = nn::grouped_gated(&x, &gate, &up, experts, self.activation)?;
            return routes.combine(&nn::grouped_linear(&inner, &down, experts)?);
        };
        let cached = nn::route_through_cache(directory, gates.shape()[0], experts)?;
        let inner = nn::cached_gated(&x, [&gate, &up], [gates, ups], &cached, self.activation)?;
        routes.combine(&nn::cached_linear(&inner, &down, downs, &cached)?)
    }

    /// Each chosen expert's result, for [`Routes::combine`]. `activate` makes the inner units from the
    /// products with the gate and with the up projection.
    pub fn results(
        &self,
        x: &Tensor,
        routes: &Routes,
        cx: &mut Context<'_>,
        activate: impl FnOnce(Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let matrices = [self.gate, self.up, self.down].map(|weight| cx[weight].clone());
        let mut cached = None;
        if let Some([directory, caches @ ..]) = cx.cached_experts(self.gate) {
            let slots = caches[0].shape()[0];
            cached = Some((nn::route_through_cache(directory, slots, &routes.experts)?, caches));
        }
        let mut product = |x: &Tensor, at: usize| match &mut cached {
            Some((routes, caches)) => nn::cached_linear(x, &matrices[at], &mut caches[at], routes),
            None => nn::grouped_linear(x, &matrices[at], &routes.experts),
        };
        let x = x.expand_dims(2)?;
        let inner = activate(product(&x, 0)?, product(&x, 1)?)?;
        product(&inner, 2)
    }
}

//! Gemma 4: Gemma 3 with wider heads in its full layers. The small sizes add an embedding for each layer,
//! and their last layers share earlier KV caches. One size has experts beside its feed-forward network.

use heapwise::formats::Gguf;
use heapwise::nn::{self, Activation};
use heapwise::{DType, Tensor};
use serde_json::json;

use super::gemma3::{self, AFTER_FEED_FORWARD, BEFORE_FEED_FORWARD};
use crate::architecture::{Architecture, Blueprint, Context, Names, Role, Settings, Weight};
use crate::blocks::{self, AttentionConfig, Experts, ExpertsConfig, Mlp, Norm, Projection};
use crate::{Config, LayerType, Result, Rope};

/// The config has the heads of the full layers.
#[derive(Debug)]
pub(crate) struct Gemma4 {
    local_kv_heads: usize,
    local_head_dim: usize,
    local_rope: Rope,
    /// Whether the full layers have no projection for V.
    keys_are_values: bool,
    /// The layers that have a KV cache. Each later one reads the last of its type.
    caching_layers: usize,
    /// The inner units of each layer's network.
    units: Vec<usize>,
    /// The width of each layer's own embedding, or 0.
    layer_input: usize,
    experts: Option<ExpertsConfig>,
}

impl Architecture for Gemma4 {
    fn names() -> Names {
        let json =
            &[("gemma4", "Gemma4ForConditionalGeneration"), ("gemma4_text", "Gemma4ForCausalLM")];
        Names { json, gguf: &["gemma4"] }
    }

    fn from_json(_: &str, settings: &Settings) -> Result<(Config, Self)> {
        let settings = &settings.with_defaults(json!({
            "vocab_size": 262_144, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
            "sliding_window": 512, "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262_144,
            "rope_parameters": {
                "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
            },
        }));
        let (local_head_dim, keys_are_values) =
            (settings.size("head_dim")?, settings.flag("attention_k_eq_v")?);
        let full = full_layers(settings, keys_are_values)?;
        let (mut config, local_rope) = gemma3::read_json(&full, Some(local_head_dim))?;
        if let Some(last) = config.layer_types.last_mut() {
            *last = LayerType::Full;
        }
        let layer_input = settings.require("hidden_size_per_layer_input")?;
        if layer_input > 0 && settings.size("vocab_size_per_layer_input")? != config.vocab_size {
            return Err(settings.unsupported("vocab_size_per_layer_input", "a second vocabulary"));
        }
        let caching_layers = caching_layers(&config, settings, "num_kv_shared_layers")?;
        let doubles = settings.flag("use_double_wide_mlp")?;
        let units =
            |layer| config.intermediate_size << u8::from(doubles && layer >= caching_layers);
        let keys = ["num_experts", "top_k_experts", "moe_intermediate_size"];
        let experts =
            settings.flag("enable_moe_block")?.then(|| ExpertsConfig::read(settings, keys));
        let own = Self {
            local_kv_heads: settings.size("num_key_value_heads")?,
            local_head_dim,
            local_rope,
            keys_are_values,
            caching_layers,
            units: (0..config.layers).map(units).collect(),
            layer_input,
            experts: experts.transpose()?,
        };
        own.finish(config, settings)
    }

    fn from_gguf(_: &str, settings: &Settings, file: &Gguf) -> Result<(Config, Self)> {
        const KV_HEADS: &str = "attention.head_count_kv";
        let slides: Vec<bool> = settings.require("attention.sliding_window_pattern")?;
        let (kv_heads, units): (Vec<usize>, Vec<usize>) =
            (settings.list(KV_HEADS)?, settings.list("feed_forward_length")?);
        // A setting is one number, or one for each layer.
        let of_layer =
            |all: &[usize], layer: usize| all.get(layer).or(all.first()).copied().unwrap_or(0);
        let [full, local] =
            [false, true].map(|kind| slides.iter().position(|&own| own == kind).unwrap_or(0));
        let plain = json!({KV_HEADS: of_layer(&kv_heads, full), "feed_forward_length": of_layer(&units, 0)});
        let config = gemma3::read_gguf(&settings.without(&["expert_count"]).with(plain), file)?;
        let local_head_dim = settings.size("attention.key_length_swa")?;
        let turned = settings.get("rope.dimension_count_swa")?.unwrap_or(local_head_dim);
        let has_experts = file.contains("blk.0.ffn_gate_inp.weight");
        let experts = has_experts.then(|| ExpertsConfig::read(settings, ExpertsConfig::GGUF_KEYS));
        let own = Self {
            local_kv_heads: of_layer(&kv_heads, local),
            local_head_dim,
            local_rope: gemma3::local_rope_of_gguf(settings, turned)?,
            keys_are_values: !file.contains(&format!("blk.{full}.attn_v.weight")),
            caching_layers: caching_layers(&config, settings, "attention.shared_kv_layers")?,
            units: (0..config.layers).map(|layer| of_layer(&units, layer)).collect(),
            layer_input: settings.get("embedding_length_per_layer_input")?.unwrap_or(0),
            experts: experts.transpose()?,
        };
        own.finish(config, settings)
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = self.embed(config, model);
        let mut caches = [None; 2];
        model.layers(|layer, index| {
            let mut own = AttentionConfig::new(config, index);
            (own.scale, own.normalizes_values) = (1.0, true);
            let slides = config.layer_type(index) == LayerType::Sliding;
            if slides {
                (own.kv_heads, own.head_dim) = (self.local_kv_heads, self.local_head_dim);
                own.rope = self.local_rope.clone();
            }
            own.keys_are_values = self.keys_are_values && !slides;
            if index >= self.caching_layers {
                own.shared = caches[usize::from(slides)];
                layer.ignore(["self_attn.k_", "attn_k"]);
                layer.ignore(["self_attn.v_", "attn_v"]);
            }
            caches[usize::from(slides)] = Some(gemma3::attention(layer, config, own).cache);
            self.feed_forward(config, layer, index);
            self.end_layer(config, layer, index);
        });
        blocks::logits(model, config, embedding);
    }
}

/// The settings with the heads of the full layers, which newer files list for each of them.
fn full_layers(settings: &Settings, keys_are_values: bool) -> Result<Settings> {
    const KEY: &str = "per_layer_config";
    let mut heads = json!({"head_dim": settings.value("global_head_dim")});
    if let Some(count) = settings.value("num_global_key_value_heads").filter(|_| keys_are_values) {
        heads["num_key_value_heads"] = count.clone();
    }
    let Some(listed) = settings.get::<serde_json::Map<_, _>>(KEY)? else {
        return Ok(settings.with(heads));
    };
    let types: Vec<&str> = settings.list("layer_types")?;
    let heads = listed.values().next().cloned().unwrap_or(json!({}));
    let is_known = |key: &String| ["head_dim", "num_key_value_heads"].contains(&key.as_str());
    let is_full = |layer: &str| {
        layer.parse().ok().and_then(|at: usize| types.get(at)) == Some(&"full_attention")
    };
    let full_count = types.iter().filter(|&&kind| kind == "full_attention").count();
    let is_plain = heads.as_object().is_some_and(|own| own.keys().all(is_known))
        && listed.iter().all(|(layer, own)| is_full(layer) && *own == heads)
        && [0, full_count].contains(&listed.len());
    if !is_plain {
        return Err(settings.unsupported(KEY, "more than the same heads in each full layer"));
    }
    Ok(settings.with(heads))
}

fn caching_layers(config: &Config, settings: &Settings, key: &str) -> Result<usize> {
    let count = config.layers.saturating_sub(settings.get(key)?.unwrap_or(0));
    let has_source =
        |layer| (0..count).any(|own| config.layer_type(own) == config.layer_type(layer));
    match (count..config.layers).all(has_source) {
        true => Ok(count),
        false => Err(settings.error(key, "leaves a type of layer with no cache to share")),
    }
}

impl Gemma4 {
    fn finish(self, config: Config, settings: &Settings) -> Result<(Config, Self)> {
        // The sliding layers, and the widest network, must pass the checks of any other.
        let mut local = config.clone();
        (local.kv_heads, local.head_dim) = (self.local_kv_heads, self.local_head_dim);
        local.intermediate_size =
            self.units.iter().fold(self.layer_input, |most, &own| most.max(own));
        local.set_rope(self.local_rope.clone());
        local.validate(settings.file())?;
        Ok((config, self))
    }

    /// The first block, and the one that leaves each layer's embedding in the context's side.
    fn embed(&self, config: &Config, model: &mut Blueprint) -> Weight {
        let (scale, width, layers) =
            ((config.hidden_size as f32).sqrt(), self.layer_input, config.layers);
        if width == 0 {
            return blocks::embed(model, config, scale);
        }
        let (table, all) = (blocks::embedding_table(model, config), layers.saturating_mul(width));
        let names = ["model.embed_tokens_per_layer.weight", "per_layer_token_embd.weight"];
        let own_table = model.weight(Role::Lookup, names, &[config.vocab_size, all]);
        let names = ["model.per_layer_model_projection", "per_layer_model_proj"];
        let projection =
            Projection::new(model, Role::Output, names, [all, config.hidden_size], false);
        let names = ["model.per_layer_projection_norm", "per_layer_proj_norm"];
        let norm = Norm::new(model, config, names, width);
        model.reserve_activations(all);
        model.block(move |ids, cx| {
            let x = blocks::look_up(&cx[table], ids, scale)?.astype(cx.dtype())?;
            let by_layer = [ids.shape()[0], ids.shape()[1], layers, width];
            let projected = projection.forward_to_f32(&x, cx)?.divide(scale)?.reshape(&by_layer)?;
            let own =
                blocks::look_up(&cx[own_table], ids, (width as f32).sqrt())?.astype(DType::F32)?;
            let sum = norm.forward(&projected, cx)?.reshape(own.shape())?.add(own)?;
            cx.side = Some(sum.multiply(std::f32::consts::FRAC_1_SQRT_2)?.astype(cx.dtype())?);
            Ok(x)
        });
        table
    }

    fn feed_forward(&self, config: &Config, layer: &mut Blueprint, index: usize) {
        let before = Norm::of_hidden(layer, config, BEFORE_FEED_FORWARD);
        let mlp = Mlp::new(
            layer,
            config,
            self.units.get(index).copied().unwrap_or(config.intermediate_size),
        );
        let mixture = self.experts.map(|own| Mixture::new(layer, config, own));
        let after = Norm::of_hidden(layer, config, AFTER_FEED_FORWARD);
        layer.block(move |x, cx| {
            let mut result = mlp.forward(&before.forward(x, cx)?, cx)?;
            if let Some(mixture) = &mixture {
                result = mixture.add_to(&result, x, cx)?;
            }
            after.forward(&result, cx)?.add(x)
        });
    }

    /// Mixes in the layer's own embedding, and scales the residual stream.
    fn end_layer(&self, config: &Config, layer: &mut Blueprint, index: usize) {
        let (width, hidden, activation): (_, _, Activation) =
            (self.layer_input, config.hidden_size, config.activation);
        let parts = (width > 0).then(|| {
            let mut matrix =
                |names, shape| Projection::new(layer, Role::Attention, names, shape, false);
            let gate = matrix(["per_layer_input_gate", "inp_gate"], [width, hidden]);
            let projection = matrix(["per_layer_projection", "proj"], [hidden, width]);
            (
                gate,
                projection,
                Norm::of_hidden(layer, config, ["post_per_layer_input_norm", "post_norm"]),
            )
        });
        let scalar = layer.weight(Role::Small, ["layer_scalar", "layer_output_scale.weight"], &[1]);
        layer.block(move |x, cx| {
            let mut x = x.clone();
            if let Some(((gate, projection, norm), inputs)) = parts.zip(cx.side.as_ref()) {
                let own = inputs.narrow(2, index * width, width)?;
                let mixed = nn::gated(&gate.forward(&x, cx)?, &own, activation)?;
                x = norm.forward(&projection.forward(&mixed, cx)?, cx)?.add(x)?;
            }
            x.astype(DType::F32)?.multiply(cx[scalar].astype(DType::F32)?)?.astype(x.dtype())
        });
    }
}

/// The experts of a layer, with the norms that they bring.
struct Mixture {
    router: Projection,
    router_gain: Weight,
    expert_gains: Weight,
    experts: Experts,
    before: Norm,
    after: Norm,
    after_dense: Norm,
    eps: f32,
    own: ExpertsConfig,
}

impl Mixture {
    fn new(layer: &mut Blueprint, config: &Config, own: ExpertsConfig) -> Self {
        let mut gain = |names, width| layer.weight(Role::Small, names, &[width]);
        Self {
            router_gain: gain(["router.scale", "ffn_gate_inp.scale"], config.hidden_size),
            expert_gains: gain(["router.per_expert_scale", "ffn_down_exps.scale"], own.count),
            router: own.router(layer, config, "router.proj", false),
            experts: Experts::new(layer, config, "experts", own),
            before: Norm::of_hidden(
                layer,
                config,
                ["pre_feedforward_layernorm_2", "pre_ffw_norm_2"],
            ),
            after: Norm::of_hidden(
                layer,
                config,
                ["post_feedforward_layernorm_2", "post_ffw_norm_2"],
            ),
            after_dense: Norm::of_hidden(
                layer,
                config,
                ["post_feedforward_layernorm_1", "post_ffw_norm_1"],
            ),
            eps: config.norm_eps,
            own,
        }
    }

    /// Adds what the experts make of `x` to the result of the plain network.
    fn add_to(&self, dense: &Tensor, x: &Tensor, cx: &mut Context<'_>) -> heapwise::Result<Tensor> {
        let gain = cx[self.router_gain].astype(DType::F32)?.divide((x.shape()[2] as f32).sqrt())?;
        let mut routes = self.own.route(self.router, &nn::rms_norm(x, &gain, self.eps)?, cx)?;
        let gains = routes.select(&cx[self.expert_gains].astype(DType::F32)?.expand_dims(1)?)?;
        routes.weights = routes.weights.multiply(gains.squeeze(3)?)?;
        let mixed = self.experts.forward(&self.before.forward(x, cx)?, &routes, cx)?;
        self.after_dense.forward(dense, cx)?.add(self.after.forward(&mixed, cx)?)
    }
}

//! The metadata of a GGUF file, as llama.cpp reads it. What has no key shows in the tensors.

use std::path::Path;

use heapwise::DType;
use heapwise::formats::Gguf;

use super::{Config, LayerType, RopeScaling, Yarn};
use crate::Result;
use crate::blocks::{EMBEDDING, OUTPUT};
use crate::files::gguf::ROPE_DIVISORS;
use crate::settings::Settings;

/// Keys that change the result, the number with which each does not, and what it asks for.
const UNIMPLEMENTED: [(&str, f64, &str); 16] = [
    ("expert_count", 0.0, "a mixture of experts"),
    ("expert_gating_func", 1.0, "a router other than softmax"),
    ("expert_group_count", 1.0, "experts that are chosen by groups"),
    ("expert_weights_scale", 1.0, "scaled experts"),
    ("attention.scale", 0.0, "another scale of attention"),
    ("attention.clamp_kqv", 0.0, "clamped projections"),
    ("attention.max_alibi_bias", 0.0, "ALiBi"),
    ("attention.temperature_scale", 0.0, "queries that grow with position"),
    ("attn_logit_softcapping", 0.0, "capped scores"),
    ("final_logit_softcapping", 0.0, "capped logits"),
    ("embedding_scale", 1.0, "scaled embeddings"),
    ("residual_scale", 1.0, "scaled residuals"),
    ("logit_scale", 1.0, "scaled logits"),
    ("rope.scaling.attn_factor", 1.0, "scaled queries and keys"),
    ("rope.scaling.yarn_ext_factor", 1.0, "a partial YaRN"),
    ("rope.scaling.yarn_log_multiplier", 0.0, "another sharpening in YaRN"),
];

impl Config {
    /// It has no end tokens yet.
    pub(crate) fn from_gguf(path: &Path, gguf: &Gguf) -> Result<Self> {
        let general = Settings::of_gguf(path, gguf, "general.")?;
        let name: &str = general.require("architecture")?;
        if general.get("type")? == Some("adapter") {
            return Err(general.unsupported("type", "a LoRA over another model"));
        }
        let settings = Settings::of_gguf(path, gguf, &format!("{name}."))?;
        let config = crate::architecture::of_gguf(name, &settings, gguf)?;
        config.validate(settings.file()).map(|()| config)
    }

    /// As [`read_json`](Self::read_json), for a GGUF file. It refuses the keys that a Llama does not
    /// implement, so an architecture that does must [leave them out](Settings::without).
    pub fn read_gguf(settings: &Settings, gguf: &Gguf) -> Result<Self> {
        let hidden_size: usize = settings.require("embedding_length")?;
        let heads: usize = settings.require("attention.head_count")?;
        let head_dim = settings.get("attention.key_length")?.unwrap_or(hidden_size / heads.max(1));
        refuse_unimplemented(settings, head_dim)?;
        let positions = settings.require("context_length")?;
        let rope_scaling = rope_scaling(settings, positions)?;
        let has = |end: &str| gguf.names().any(|name| name.ends_with(end));
        let divisors = gguf.contains(ROPE_DIVISORS).then(|| floats(gguf, ROPE_DIVISORS));
        let config = Self {
            vocab_size: gguf.get(EMBEDDING[1])?.shape.first().copied().unwrap_or(0),
            hidden_size,
            intermediate_size: settings.require("feed_forward_length")?,
            layers: settings.require("block_count")?,
            heads,
            kv_heads: settings.get("attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            max_positions: rope_scaling.reach(positions),
            sliding_window: settings.get("attention.sliding_window")?.filter(|&window| window > 0),
            norm_eps: settings.require("attention.layer_norm_rms_epsilon")?,
            rope_theta: settings.get("rope.freq_base")?.unwrap_or(10_000.0),
            rope_scaling,
            rope_divisors: divisors.transpose()?.unwrap_or_default(),
            qkv_bias: has(".attn_q.bias"),
            attention_output_bias: has(".attn_output.bias"),
            mlp_bias: has(".ffn_up.bias"),
            tied_embeddings: !gguf.contains(OUTPUT[1]),
            ..Self::plain()
        };
        config.validate(settings.file()).map(|()| config)
    }

    /// Reads which layers slide. Unless a GGUF file says, the last in each `period` of them does not.
    pub fn read_gguf_windows(&mut self, settings: &Settings, period: usize) -> Result<()> {
        const KEY: &str = "attention.sliding_window_pattern";
        if settings.value(KEY).is_some_and(|pattern| pattern.is_array()) {
            let slides: Vec<bool> = settings.require(KEY)?;
            self.set_layer_types(LayerType::Sliding, |layer| slides.get(layer) != Some(&true));
        } else {
            let period = settings.get(KEY)?.unwrap_or(period);
            self.set_layer_types(LayerType::Sliding, |layer| (layer + 1).is_multiple_of(period));
        }
        Ok(())
    }
}

fn refuse_unimplemented(settings: &Settings, head_dim: usize) -> Result<()> {
    let widths = [
        ("attention.value_length", head_dim as f64, "values of another width than keys"),
        ("rope.dimension_count", head_dim as f64, "rotating part of a head"),
    ];
    for (key, neutral, feature) in UNIMPLEMENTED.into_iter().chain(widths) {
        if settings.get(key)?.is_some_and(|value: f64| value != neutral) {
            return Err(settings.unsupported(key, feature));
        }
    }
    if settings.get("attention.causal")? == Some(false) {
        return Err(settings.unsupported("attention.causal", "attention in both directions"));
    }
    Ok(())
}

fn rope_scaling(settings: &Settings, positions: usize) -> Result<RopeScaling> {
    const TYPE: &str = "rope.scaling.type";
    let key = ["rope.scaling.factor", "rope.scale_linear"].into_iter().find(|key| {
        // A factor of 0 means that there is none.
        settings.value(key).is_some_and(|factor| factor.as_f64() != Some(0.0))
    });
    let factor = key.map(|key| settings.require_above(key, 0.0)).transpose()?;
    match (settings.get(TYPE)?.unwrap_or("linear"), factor) {
        ("none", _) | ("linear" | "yarn", None) => Ok(RopeScaling::None),
        ("linear", Some(factor)) => Ok(RopeScaling::Linear { factor }),
        ("yarn", Some(factor)) => {
            let original = settings.get("rope.scaling.original_context_length")?;
            let usual = Yarn::new(factor, original.unwrap_or(positions));
            let given = |key: &str| settings.above(&format!("rope.scaling.yarn_{key}"), 0.0);
            Ok(RopeScaling::Yarn(Yarn {
                beta_fast: given("beta_fast")?.unwrap_or(usual.beta_fast),
                beta_slow: given("beta_slow")?.unwrap_or(usual.beta_slow),
                attention_factor: given("attn_factor")?.unwrap_or(usual.attention_factor),
                truncate: settings.get("rope.scaling.yarn_truncate")?.unwrap_or(usual.truncate),
                ..usual
            }))
        }
        _ => Err(settings.unsupported(TYPE, "a scaling other than linear or yarn")),
    }
}

/// A tensor of divisors for the rope's frequencies.
pub(crate) fn floats(gguf: &Gguf, name: &str) -> Result<Vec<f32>> {
    let stored = gguf.get(name)?;
    // In any other type they are no positive numbers, which `validate` refuses.
    let floats = stored.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let divisors =
        if stored.dtype == DType::F32 { floats.take(super::MAX_SIZE).collect() } else { vec![0.0] };
    stored.verify()?;
    Ok(divisors)
}

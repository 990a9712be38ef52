//! The name and shape of every weight.

use heapwise::DType;

use crate::{Config, Result};

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const OUTPUT: &str = "lm_head.weight";

/// One `T` for each weight: a tensor, or nothing when only the names and shapes matter.
#[derive(Clone)]
pub(crate) struct Weights<T> {
    pub embedding: T,
    pub layers: Vec<Layer<T>>,
    pub norm: T,
    /// Absent when the embedding serves.
    pub output: Option<T>,
}

#[derive(Clone)]
pub(crate) struct Layer<T> {
    pub attention_norm: T,
    pub q: Projection<T>,
    pub k: Projection<T>,
    pub v: Projection<T>,
    pub qk_norms: Option<(T, T)>,
    pub o: Projection<T>,
    pub mlp: Mlp<T>,
}

#[derive(Clone)]
pub(crate) struct Mlp<T> {
    pub norm: T,
    pub gate: Projection<T>,
    pub up: Projection<T>,
    pub down: Projection<T>,
    /// The rest of the inner units, if another device takes some.
    pub share: Option<Box<Self>>,
}

#[derive(Clone)]
pub(crate) struct Projection<T> {
    pub weight: T,
    pub bias: Option<T>,
}

/// The layer that the weight of this name belongs to, if any, and the rest of the name.
pub(crate) fn split_name(name: &str) -> (Option<usize>, &str) {
    let in_layer = name.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.'));
    in_layer.map_or((None, name), |(layer, rest)| (layer.parse().ok(), rest))
}

/// The type of a weight in a model that is quantised to `wanted`, unless it stays a float.
pub(super) fn packed_dtype(name: &str, shape: &[usize], wanted: DType) -> Option<DType> {
    let &[_, width] = shape else { return None };
    // Errors in the tables reach the logits undamped, so they keep at least 6 bits.
    let is_table = split_name(name).0.is_none();
    let choices = match wanted {
        DType::Q8_0 => [DType::Q8_0; 2],
        _ if is_table && wanted.block_len() == 32 => [DType::Q8_0; 2],
        _ if is_table => [DType::Q6_K, DType::Q8_0],
        _ => [wanted, DType::Q8_0],
    };
    choices.into_iter().find(|dtype| width.is_multiple_of(dtype.block_len()))
}

/// The type of a weight in a model of so many layers that is said to be of one dtype.
pub(crate) fn uniform_dtype(name: &str, shape: &[usize], layers: usize, dtype: DType) -> DType {
    if !dtype.is_quantized() {
        return dtype;
    }
    // The files that llama.cpp calls Q4_K_M and Q5_K_M have more bits in these.
    let (layer, rest) = split_name(name);
    let is_favoured =
        |at: usize| at < layers / 8 || at >= 7 * layers / 8 || (at - layers / 8) % 3 == 2;
    let has_more = [DType::Q4_K, DType::Q5_K].contains(&dtype)
        && ["self_attn.v_proj.weight", "mlp.down_proj.weight"].contains(&rest)
        && layer.is_some_and(is_favoured);
    packed_dtype(name, shape, if has_more { DType::Q6_K } else { dtype }).unwrap_or(DType::F32)
}

/// Gives the weight of a name and shape.
type Source<'a, T> = dyn FnMut(&str, &[usize]) -> Result<T> + 'a;

impl<T> Weights<T> {
    /// Asks `source` once for each weight, by its name in a Hugging Face checkpoint.
    pub(crate) fn collect(config: &Config, source: &mut Source<T>) -> Result<Self> {
        let table = [config.vocab_size, config.hidden_size];
        Ok(Self {
            embedding: source(EMBEDDING, &table)?,
            layers: (0..config.layers)
                .map(|index| {
                    Layer::collect(config, &mut |name, shape| {
                        source(&format!("model.layers.{index}.{name}"), shape)
                    })
                })
                .collect::<Result<_>>()?,
            norm: source("model.norm.weight", &[config.hidden_size])?,
            output: (!config.tied_embeddings).then(|| source(OUTPUT, &table)).transpose()?,
        })
    }
}

impl<T> Layer<T> {
    fn collect(config: &Config, source: &mut Source<T>) -> Result<Self> {
        let Config { hidden_size: hidden, intermediate_size: inner, head_dim, .. } = *config;
        let (queries, keys) = (config.heads * head_dim, config.kv_heads * head_dim);
        let attention = |name: &str, shape, source: &mut Source<T>| {
            let bias =
                if name == "o_proj" { config.attention_output_bias } else { config.qkv_bias };
            Projection::collect(&format!("self_attn.{name}"), shape, bias, source)
        };
        let mlp = |name: &str, shape, source: &mut Source<T>| {
            Projection::collect(&format!("mlp.{name}"), shape, config.mlp_bias, source)
        };
        Ok(Self {
            attention_norm: source("input_layernorm.weight", &[hidden])?,
            q: attention("q_proj", [queries, hidden], source)?,
            k: attention("k_proj", [keys, hidden], source)?,
            v: attention("v_proj", [keys, hidden], source)?,
            qk_norms: if config.qk_norm {
                let q = source("self_attn.q_norm.weight", &[head_dim])?;
                Some((q, source("self_attn.k_norm.weight", &[head_dim])?))
            } else {
                None
            },
            o: attention("o_proj", [hidden, queries], source)?,
            mlp: Mlp {
                norm: source("post_attention_layernorm.weight", &[hidden])?,
                gate: mlp("gate_proj", [inner, hidden], source)?,
                up: mlp("up_proj", [inner, hidden], source)?,
                down: mlp("down_proj", [hidden, inner], source)?,
                share: None,
            },
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        let Self { attention_norm, q, k, v, qk_norms, o, mlp } = self;
        let projections = [q, k, v, o, &mlp.gate, &mlp.up, &mlp.down].into_iter();
        let shared = mlp.share.iter().flat_map(|mlp| [&mlp.gate, &mlp.up, &mlp.down]);
        projections
            .chain(shared)
            .flat_map(|projection| [&projection.weight].into_iter().chain(&projection.bias))
            .chain(qk_norms.iter().flat_map(|(q, k)| [q, k]))
            .chain([attention_norm, &mlp.norm])
    }
}

impl<T> Projection<T> {
    fn collect(name: &str, shape: [usize; 2], bias: bool, source: &mut Source<T>) -> Result<Self> {
        Ok(Self {
            weight: source(&format!("{name}.weight"), &shape)?,
            bias: bias.then(|| source(&format!("{name}.bias"), &shape[..1])).transpose()?,
        })
    }
}

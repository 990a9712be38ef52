//! Grouped-query attention with rope. `compile` fuses the plain kind into four steps.

use heapwise::nn::{self, AttentionOptions, Positions};
use heapwise::{Result, Tensor};

use super::{Norm, Projection};
use crate::architecture::{Blueprint, Context, KvCache, Role, Weight};
use crate::{Config, LayerType, Rope};

/// What one layer's [`Attention`] is like.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionConfig {
    /// The number of key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// The most tokens that a query sees, itself included.
    pub window: Option<usize>,
    /// How Q and K turn.
    pub rope: Rope,
    /// Multiplies the scores, before any sharpening by the rope.
    pub scale: f64,
    /// Whether each head of Q is followed by a gate, whose sigmoid multiplies the head's result.
    pub has_gate: bool,
    /// Whether each head has a learned score that weighs no value.
    pub has_sinks: bool,
    /// Whether each head of V is normalised, with no weight.
    pub normalizes_values: bool,
    /// Whether K's projection gives V too.
    pub keys_are_values: bool,
    /// An earlier layer's cache, in place of any keys and values of its own.
    pub shared: Option<KvCache>,
}

impl AttentionConfig {
    /// What a config says of a layer.
    pub fn new(config: &Config, layer: usize) -> Self {
        Self {
            kv_heads: config.kv_heads,
            head_dim: config.head_dim,
            window: config
                .sliding_window
                .filter(|_| config.layer_type(layer) == LayerType::Sliding),
            rope: config.rope(),
            scale: (config.head_dim as f64).sqrt().recip(),
            has_gate: false,
            has_sinks: false,
            normalizes_values: false,
            keys_are_values: false,
            shared: None,
        }
    }
}

/// Self-attention, from a normed hidden state to what is added to the residual stream.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Attention {
    pub q: Projection,
    /// Absent where the cache is shared.
    pub k: Option<Projection>,
    /// Absent there too, and where the keys are the values.
    pub v: Option<Projection>,
    pub cache: KvCache,
    q_norm: Option<Norm>,
    k_norm: Option<Norm>,
    sinks: Option<Weight>,
    o: Projection,
    heads: usize,
    eps: f32,
    own: AttentionConfig,
}

impl Attention {
    /// Declares its weights, under Llama's names, and its cache.
    pub fn new(model: &mut Blueprint, config: &Config, own: AttentionConfig) -> Self {
        let (Config { heads, hidden_size: hidden, .. }, width) = (config, own.head_dim);
        let (queries, keys, has_keys) = (heads * width, own.kv_heads * width, own.shared.is_none());
        let mut input = |names, outputs| {
            Projection::new(model, Role::Attention, names, [outputs, *hidden], config.qkv_bias)
        };
        let q = input(["self_attn.q_proj", "attn_q"], queries << u8::from(own.has_gate));
        let k = has_keys.then(|| input(["self_attn.k_proj", "attn_k"], keys));
        let v =
            (has_keys && !own.keys_are_values).then(|| input(["self_attn.v_proj", "attn_v"], keys));
        let mut norm = |names| config.qk_norm.then(|| Norm::new(model, config, names, width));
        let q_norm = norm(["self_attn.q_norm", "attn_q_norm"]);
        let k_norm = k.and_then(|_| norm(["self_attn.k_norm", "attn_k_norm"]));
        let sinks = (own.has_sinks).then(|| {
            model.weight(Role::Small, ["self_attn.sinks", "attn_sinks.weight"], &[*heads])
        });
        let (names, has_bias) = (["self_attn.o_proj", "attn_output"], config.attention_output_bias);
        let o = Projection::new(model, Role::Attention, names, [*hidden, queries], has_bias);
        own.shared.into_iter().for_each(|cache| model.share(cache));
        let cache = own.shared.unwrap_or_else(|| model.kv_cache([own.kv_heads, width], own.window));
        Self { q, k, v, cache, q_norm, k_norm, sinks, o, heads: *heads, eps: config.norm_eps, own }
    }

    /// Declares the usual block, `x + attention(norm(x))`.
    pub fn into_block(self, model: &mut Blueprint, norm: Norm) {
        model.block(move |x, cx| self.forward(&norm.forward(x, cx)?, cx)?.add(cx.needed(x)?));
    }

    /// Runs it on `x`, and gives the [needed](Context::needed) tokens.
    pub fn forward(&self, x: &Tensor, cx: &mut Context<'_>) -> Result<Tensor> {
        let (batch, tokens, width) = (x.shape()[0], x.shape()[1], self.own.head_dim);
        let kv_heads = |own: Projection| {
            own.forward(x, cx)?.reshape(&[batch, tokens, self.own.kv_heads, width])
        };
        let doubled = width << u8::from(self.own.has_gate);
        let q_and_gate = self.q.forward(x, cx)?.reshape(&[batch, tokens, self.heads, doubled])?;
        let q =
            if self.own.has_gate { q_and_gate.narrow(3, 0, width)? } else { q_and_gate.clone() };
        let k = self.k.map_or_else(|| q.narrow(2, 0, 0), kv_heads)?;
        let mut v = self.v.map_or_else(|| Ok(k.clone()), kv_heads)?;
        let normed =
            |x: Tensor, norm: Option<Norm>| norm.map_or(Ok(x.clone()), |own| own.forward(&x, cx));
        let (q, k) = (normed(q, self.q_norm)?, normed(k, self.k_norm)?);
        if self.own.normalizes_values {
            v = nn::rms_norm(&v, &cx.constant(&vec![1.0; width])?, self.eps)?;
        }

        let (q, k, scale) = self.rotate(&q, &k, cx)?;
        let (mut options, sinks) =
            (AttentionOptions::new(scale), self.sinks.map(|own| cx[own].clone()));
        options.sinks = sinks.as_ref();
        let mut attended = cx.attend(self.cache, &q, self.k.map(|_| [&k, &v]), options)?;
        if self.own.has_gate {
            attended = attended.multiply(q_and_gate.narrow(3, width, width)?.sigmoid()?)?;
        }
        self.o.forward(&cx.needed(&attended.reshape(&[batch, tokens, self.heads * width])?)?, cx)
    }

    /// Also gives the scale of the scores. The rope's amplitude is part of that if whole heads turn.
    fn rotate(
        &self,
        q: &Tensor,
        k: &Tensor,
        cx: &mut Context<'_>,
    ) -> Result<(Tensor, Tensor, f32)> {
        let AttentionConfig { rope, head_dim, scale, .. } = &self.own;
        let frequencies = cx.constant(&rope.frequencies(cx.max_tokens()))?;
        let (q, k) =
            nn::partial_rope(q, k, &frequencies, Positions::After(cx.past()), rope.layout)?;
        let sharpening = rope.amplitude().powi(2);
        if rope.width == *head_dim || sharpening == 1.0 {
            return Ok((q, k, (scale * sharpening) as f32));
        }
        let mut factors = vec![sharpening as f32; rope.width];
        factors.resize(*head_dim, 1.0);
        let sharpened = q.astype(heapwise::DType::F32)?.multiply(cx.constant(&factors)?)?;
        Ok((sharpened.astype(q.dtype())?, k, *scale as f32))
    }
}

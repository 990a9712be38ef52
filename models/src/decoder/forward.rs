//! The decoder's arithmetic, as plain ops. `compile` fuses a layer without biases into six steps.

use heapwise::nn::{self, Mask, Positions, RopeLayout};
use heapwise::{DType, Error, Tensor};

use super::Decoder;
use super::weights::{Layer, Projection};

impl Decoder {
    /// An empty cache for one sequence: the keys and then the values of each layer in turn.
    pub(crate) fn new_cache(&self, dtype: DType, context: usize) -> Result<Vec<Tensor>, Error> {
        let shape = [1, context, self.config.kv_heads, self.config.head_dim];
        (0..2 * self.config.layers).map(|_| Tensor::zeros(&self.device, dtype, &shape)).collect()
    }

    /// Adds `ids`, `[batch, tokens]`, to the cache after its first `past` rows, and gives the
    /// last token's hidden state, `[batch, 1, hidden]`. Activations take the cache's dtype.
    pub(crate) fn forward(
        &self,
        ids: &Tensor,
        past: &Tensor,
        cache: &mut [Tensor],
    ) -> Result<Tensor, Error> {
        let mut x = nn::embedding(&self.weights.embedding, ids)?.astype(cache[0].dtype())?;
        let layers = self.weights.layers.iter().zip(cache.as_chunks_mut().0);
        for (index, (layer, cache)) in layers.enumerate() {
            let mut attended = self.attend(layer, &x, past, cache)?;
            if index + 1 == self.config.layers {
                // Once the cache is whole, nothing needs the other tokens.
                (x, attended) = (last_token(&x)?, last_token(&attended)?);
            }
            x = layer.o.apply(&attended)?.add(&x)?;
            x = self.feed_forward(layer, &x)?.add(&x)?;
        }
        Ok(x)
    }

    /// The f32 logits, `[batch, vocab]`, of what [`forward`](Self::forward) gave. In bf16, a logit
    /// near 20 would be rounded to a multiple of 1/8.
    pub(crate) fn logits(&self, hidden: &Tensor) -> Result<Tensor, Error> {
        let hidden = hidden.reshape(&[hidden.shape()[0], self.config.hidden_size])?;
        let normed = self.norm(&hidden.astype(DType::F32)?, &self.weights.norm)?;
        nn::linear(&normed, self.weights.output.as_ref().unwrap_or(&self.weights.embedding))
    }

    fn attend(
        &self,
        layer: &Layer<Tensor>,
        x: &Tensor,
        past: &Tensor,
        [keys, values]: &mut [Tensor; 2],
    ) -> Result<Tensor, Error> {
        let (batch, tokens, width) = (x.shape()[0], x.shape()[1], self.config.head_dim);
        let normed = self.norm(x, &layer.attention_norm)?;
        let heads = |projection: &Projection<Tensor>, heads| {
            projection.apply(&normed)?.reshape(&[batch, tokens, heads, width])
        };
        let mut q = heads(&layer.q, self.config.heads)?;
        let mut k = heads(&layer.k, self.config.kv_heads)?;
        let v = heads(&layer.v, self.config.kv_heads)?;
        if let Some((q_norm, k_norm)) = &layer.qk_norms {
            (q, k) = (self.norm(&q, q_norm)?, self.norm(&k, k_norm)?);
        }
        let (q, k) = nn::rope(
            &q,
            &k,
            &self.rope_frequencies,
            Positions::After(past),
            RopeLayout::HalfSplit,
        )?;
        nn::write_cache(keys, &k, past)?;
        nn::write_cache(values, &v, past)?;
        let scale = (width as f32).sqrt().recip();
        let attended = nn::attention(&q, keys, values, Mask::CausalAfter(past), scale)?;
        attended.reshape(&[batch, tokens, self.config.heads * width])
    }

    fn feed_forward(&self, layer: &Layer<Tensor>, x: &Tensor) -> Result<Tensor, Error> {
        let normed = self.norm(x, &layer.mlp_norm)?;
        let (gate, up) = (layer.gate.apply(&normed)?, layer.up.apply(&normed)?);
        layer.down.apply(&nn::gated(&gate, &up, self.config.activation)?)
    }

    fn norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor, Error> {
        nn::rms_norm(x, weight, self.config.norm_eps)
    }
}

impl Projection<Tensor> {
    fn apply(&self, x: &Tensor) -> Result<Tensor, Error> {
        let product = nn::linear(x, &self.weight)?;
        match &self.bias {
            Some(bias) => product.add(&bias.astype(x.dtype())?),
            None => Ok(product),
        }
    }
}

fn last_token(x: &Tensor) -> Result<Tensor, Error> {
    x.narrow(1, x.shape()[1] - 1, 1)
}

//! The decoder's arithmetic, as plain ops. `compile` fuses a layer without biases into six steps.

use heapwise::nn::{self, Mask, Positions};
use heapwise::{DType, Device, Error, Tensor};

use super::Decoder;
use super::weights::{Layer, Mlp, Projection};

/// A part of the model that runs on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Block {
    Embed,
    Attend(usize),
    FeedForward(usize),
    /// The part of a feed-forward block that another device adds meanwhile.
    Share(usize),
    Logits,
}

impl Decoder {
    /// The whole model, in order.
    pub(crate) fn blocks(&self) -> Vec<Block> {
        let layers =
            (0..self.config.layers).flat_map(|at| [Block::Attend(at), Block::FeedForward(at)]);
        [Block::Embed].into_iter().chain(layers).chain([Block::Logits]).collect()
    }

    pub(crate) fn device_of(&self, block: Block) -> &Device {
        match block {
            Block::Embed | Block::Logits => self.device(),
            Block::Attend(layer) => self.weights.layers[layer].attention_norm.device(),
            Block::FeedForward(layer) => self.weights.layers[layer].mlp.norm.device(),
            Block::Share(layer) => {
                let mlp = &self.weights.layers[layer].mlp;
                mlp.share.as_deref().unwrap_or(mlp).norm.device()
            }
        }
    }

    /// What runs beside a block, on the same input, and is added to its result.
    pub(crate) fn share_of(&self, block: Block) -> Option<Block> {
        let Block::FeedForward(layer) = block else { return None };
        self.weights.layers[layer].mlp.share.as_ref().map(|_| Block::Share(layer))
    }

    /// An empty cache for `batch` sequences: the keys and then the values of each layer on `device`.
    pub(crate) fn new_cache(
        &self,
        device: &Device,
        dtype: DType,
        [batch, context]: [usize; 2],
    ) -> Result<Vec<Tensor>, Error> {
        let shape = [batch, context, self.config.kv_heads, self.config.head_dim];
        let layers = self.layer_devices().filter(|&owner| owner == device).count();
        (0..2 * layers).map(|_| Tensor::zeros(device, dtype, &shape)).collect()
    }

    /// Runs one block on what the block before it gave. The first takes ids, `[batch, tokens]`, and
    /// the last gives logits. Between them goes the hidden state, `[batch, tokens, hidden]`, which
    /// blocks compute in `dtype`. `cache` is that of the block's device, and holds `past` rows.
    pub(crate) fn apply(
        &self,
        block: Block,
        x: &Tensor,
        dtype: DType,
        (past, cache): (&Tensor, &mut [Tensor]),
    ) -> Result<Tensor, Error> {
        match block {
            // A prompt is checked on the host, and a sampled token is in the vocabulary.
            Block::Embed => {
                nn::embedding(&self.weights.embedding, x)?.ignoring_bad_indices().astype(dtype)
            }
            Block::Attend(index) => {
                let (layer, mut x) = (&self.weights.layers[index], x.astype(dtype)?);
                let place =
                    self.layer_devices().take(index).filter(|&own| own == x.device()).count();
                let mut attended =
                    self.attend(layer, &x, past, &mut cache.as_chunks_mut().0[place])?;
                if index + 1 == self.config.layers {
                    // Once the cache is whole, nothing needs the other tokens.
                    (x, attended) = (last_token(&x)?, last_token(&attended)?);
                }
                layer.o.apply(&attended)?.add(&x)
            }
            Block::FeedForward(index) => {
                let x = x.astype(dtype)?;
                self.feed_forward(&self.weights.layers[index].mlp, &x)?.add(&x)
            }
            Block::Share(index) => {
                let share = self.weights.layers[index].mlp.share.as_ref();
                self.feed_forward(share.expect("`share_of` gave the block"), &x.astype(dtype)?)
            }
            Block::Logits => self.logits(&x.astype(dtype)?),
        }
    }

    /// The f32 logits, `[batch, vocab]`, of one hidden state for each row. In bf16, a logit near 20
    /// would be rounded to a multiple of 1/8.
    fn logits(&self, hidden: &Tensor) -> Result<Tensor, Error> {
        let hidden = hidden.reshape(&[hidden.shape()[0], self.config.hidden_size])?;
        let normed = self.norm(&hidden, &self.weights.norm)?;
        nn::linear_to_f32(&normed, self.weights.output.as_ref().unwrap_or(&self.weights.embedding))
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
        let mut frequencies = self.rope_frequencies.iter();
        let frequencies = frequencies.find(|own| own.device() == layer.attention_norm.device());
        let (q, k) = nn::rope(
            &q,
            &k,
            frequencies.expect("each layer's device has them"),
            Positions::After(past),
            self.config.rope_layout,
        )?;
        nn::write_cache(keys, &k, past)?;
        nn::write_cache(values, &v, past)?;
        let scale = self.config.attention_scale();
        let attended = nn::attention(&q, keys, values, Mask::CausalAfter(past), scale)?;
        attended.reshape(&[batch, tokens, self.config.heads * width])
    }

    fn feed_forward(&self, mlp: &Mlp<Tensor>, x: &Tensor) -> Result<Tensor, Error> {
        let normed = self.norm(x, &mlp.norm)?;
        let (gate, up) = (mlp.gate.apply(&normed)?, mlp.up.apply(&normed)?);
        mlp.down.apply(&nn::gated(&gate, &up, self.config.activation)?)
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
    x.narrow(1, (x.length(1)? - 1).get(), 1)
}

//! A model's weights, caches and blocks, before any has memory.

use std::fmt;
use std::ops::Range;

use heapwise::{DType, Error, Tensor};

use super::{Context, Format, KvCache, Stored};
use crate::generate::BLOCK_LEN;
use crate::{Config, GeneratorOptions};

/// A weight that was declared. Index a [`Context`] with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight(pub(crate) usize);

/// The weights of a mixture of experts, which follow one another.
pub(crate) const MATRICES: usize = 3;

/// A recurrent state that was declared. See [`Context::state`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(pub(crate) usize);

/// What a weight does, in the order of its claim on a device's own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Role {
    /// A norm, a bias or a router. It is never quantised at load, and never planned for host memory.
    Small,
    /// The output projection, even if it is the embedding too.
    Output,
    /// A matrix of attention, or any other that the CPU is not to decode with.
    Attention,
    /// A matrix that the CPU can decode with, since its block needs no cache.
    FeedForward,
    /// The same, of which a token reads only the experts that it chooses.
    Experts,
    /// An embedding that is nothing else, of which a token reads one row.
    Lookup,
}

pub(crate) struct WeightSpec {
    /// Its name in a Hugging Face checkpoint.
    pub name: String,
    pub shape: Vec<usize>,
    pub role: Role,
    pub layer: Option<usize>,
    /// The first of these that a file has is the one.
    pub stored: Vec<Stored>,
    /// The axis of its inner units.
    pub units: Option<usize>,
}

/// One tensor of a generator's state.
pub(crate) struct CacheSpec {
    pub block: usize,
    /// That for each token of a KV cache, or else that of a whole recurrent state.
    pub shape: Vec<usize>,
    /// The most tokens that a KV cache needs. `None` for a recurrent state.
    pub window: Option<usize>,
    /// If not that of the activations.
    pub dtype: Option<DType>,
}

type Forward = dyn Fn(&Tensor, &mut Context<'_>) -> Result<Tensor, Error> + Send + Sync;

pub(crate) struct BlockSpec {
    pub layer: Option<usize>,
    pub weights: Range<usize>,
    pub caches: Range<usize>,
    /// The caches of earlier blocks that it reads.
    pub shared: Vec<usize>,
    /// Whether its input is added to its result, which is a sum over inner units.
    pub is_feed_forward: bool,
    pub forward: Box<Forward>,
}

/// What an [`Architecture`](super::Architecture) declares. Each block owns the weights and caches that
/// were declared since the block before it, and runs on the device that holds them.
pub struct Blueprint {
    pub(crate) weights: Vec<WeightSpec>,
    pub(crate) caches: Vec<CacheSpec>,
    pub(crate) blocks: Vec<BlockSpec>,
    /// The first weight of each mixture whose experts can be cached.
    pub(crate) mixtures: Vec<Weight>,
    /// The starts of names that a file may hold to no purpose.
    pub(crate) ignored: Vec<String>,
    /// The most elements for one token in any activation, where no matrix shows it.
    pub(crate) widest: usize,
    /// What the last block does before its projection, if that is known.
    pub(crate) final_norm: Option<Box<Forward>>,
    layer_count: usize,
    layer: Option<usize>,
    shared: Vec<usize>,
}

impl Blueprint {
    pub(crate) fn of(config: &Config) -> crate::Result<Self> {
        config.validate("config")?;
        let (weights, caches, blocks, mixtures, ignored, final_norm, shared) = Default::default();
        let (widest, layer_count, layer) = (0, config.layers, None);
        let mut model = Self {
            weights,
            caches,
            blocks,
            mixtures,
            ignored,
            widest,
            final_norm,
            layer_count,
            layer,
            shared,
        };
        config.family.0.describe(config, &mut model);
        match model.fault() {
            Some(problem) => Err(config.family.error(problem)),
            None => Ok(model),
        }
    }

    fn fault(&self) -> Option<&'static str> {
        let is_end = |block: &BlockSpec| block.layer.is_none() && !block.weights.is_empty();
        let [first, .., last] = &self.blocks[..] else { return Some("has fewer than two blocks") };
        let mut layers = Vec::from_iter(self.blocks.iter().filter_map(|block| block.layer));
        layers.dedup();
        if !is_end(first) || !is_end(last) || !last.caches.is_empty() {
            Some("must start and end with a block that has weights and is outside the layers")
        } else if !layers.into_iter().eq(0..self.layer_count) {
            Some("must declare its layers once, with a block in each")
        } else if (last.weights.end, last.caches.end) != (self.weights.len(), self.caches.len()) {
            Some("declares a weight or a cache after its last block")
        } else if self.blocks[..=self.last_writer()].iter().any(|block| !block.shared.is_empty()) {
            Some("shares a KV cache before the last block that writes one")
        } else {
            None
        }
    }

    /// Declares each layer in turn. Inside one, names leave out `model.layers.N.` and `blk.N.`.
    pub fn layers(&mut self, mut declare: impl FnMut(&mut Self, usize)) {
        for index in 0..self.layer_count {
            self.layer = Some(index);
            declare(self, index);
        }
        self.layer = None;
    }

    /// Declares a weight, by its names in a Hugging Face checkpoint and in a GGUF file. A file may leave
    /// out axes of length 1.
    pub fn weight(&mut self, role: Role, names: [&str; 2], shape: &[usize]) -> Weight {
        let stored = Vec::from(self.full_names(names));
        let (name, shape, layer) = (stored[0].name.clone(), shape.into(), self.layer);
        self.weights.push(WeightSpec { name, shape, role, layer, stored, units: None });
        Weight(self.weights.len() - 1)
    }

    fn full_names(&self, [safetensors, gguf]: [&str; 2]) -> [Stored; 2] {
        [(Format::SafeTensors, safetensors), (Format::Gguf, gguf)]
            .map(|(format, name)| Stored::new(format, format.prefix(self.layer) + name))
    }

    /// Adds a form in which a file may hold a weight. It is tried before those that came earlier.
    pub fn stored_as(&mut self, weight: Weight, mut stored: Stored) {
        let spec = &mut self.weights[weight.0];
        stored.name.insert_str(0, &stored.format.prefix(spec.layer));
        spec.stored.insert(0, stored);
    }

    /// Says which axis of a weight counts the inner units of a [feed-forward block](Self::feed_forward).
    pub fn units_along(&mut self, weight: Weight, axis: usize) {
        self.weights[weight.0].units = Some(axis);
    }

    /// Lets a file hold tensors whose names start so. Any other that no weight uses is an error.
    pub fn ignore(&mut self, starts: [&str; 2]) {
        self.ignored.extend(self.full_names(starts).map(|stored| stored.name));
    }

    /// Keeps room for activations of so many elements for each token, if no side of a matrix is as long.
    pub fn reserve_activations(&mut self, width: usize) {
        self.widest = self.widest.max(width);
    }

    /// Declares keys and values of so many heads of a width. With a sliding window, only that many
    /// tokens are kept. See [`Context::attend`].
    pub fn kv_cache(&mut self, [heads, width]: [usize; 2], window: Option<usize>) -> KvCache {
        let window = window.unwrap_or(usize::MAX);
        let [keys, _values] = [(); 2].map(|()| self.cache(&[heads, width], Some(window), None));
        KvCache { keys, window }
    }

    /// Has the next block attend to an earlier layer's cache. The layers from that one on share a device.
    pub fn share(&mut self, cache: KvCache) {
        self.shared.push(cache.keys);
    }

    /// Declares a state of this shape for each row of a batch, in the activations' dtype unless one is given.
    ///
    /// It is never cleared. Like [`nn::gated_delta_rule`](heapwise::nn::gated_delta_rule), the block
    /// must skip the tokens before position 0, and start afresh there.
    pub fn state(&mut self, shape: &[usize], dtype: Option<DType>) -> State {
        State(self.cache(shape, None, dtype))
    }

    fn cache(&mut self, shape: &[usize], window: Option<usize>, dtype: Option<DType>) -> usize {
        let (block, shape) = (self.blocks.len(), shape.into());
        self.caches.push(CacheSpec { block, shape, window, dtype });
        self.caches.len() - 1
    }

    /// Declares a block. The first takes ids, `[batch, tokens]`, and the last gives f32 logits,
    /// `[batch, vocabulary]`. Between them goes the hidden state, `[batch, tokens, hidden]`.
    ///
    /// It is traced, so it may not read a tensor, and the numbers of rows and tokens may be symbolic.
    pub fn block(
        &mut self,
        forward: impl Fn(&Tensor, &mut Context<'_>) -> Result<Tensor, Error> + Send + Sync + 'static,
    ) {
        self.push(Box::new(forward), false);
    }

    /// Declares the block `x + network(x)`, where the network is a sum over
    /// [inner units](Self::units_along). The CPU and a GPU can then each take some of them.
    pub fn feed_forward(
        &mut self,
        network: impl Fn(&Tensor, &mut Context<'_>) -> Result<Tensor, Error> + Send + Sync + 'static,
    ) {
        self.push(Box::new(network), true);
    }

    fn push(&mut self, forward: Box<Forward>, is_feed_forward: bool) {
        let earlier = self.blocks.last();
        self.blocks.push(BlockSpec {
            layer: self.layer,
            weights: earlier.map_or(0, |block| block.weights.end)..self.weights.len(),
            caches: earlier.map_or(0, |block| block.caches.end)..self.caches.len(),
            shared: std::mem::take(&mut self.shared),
            is_feed_forward,
            forward,
        });
    }

    /// The last block that every token must pass, since it writes a cache.
    pub(crate) fn last_writer(&self) -> usize {
        self.caches.last().map_or(0, |cache| cache.block)
    }

    /// Refuses to quantise heads that are not made of whole blocks.
    pub(crate) fn check_caches(&self, options: &GeneratorOptions) -> crate::Result<()> {
        let packed = self.caches.iter().filter(|cache| cache.is_packed(options));
        let block = DType::Q8_0.block_len();
        match packed.map(|cache| cache.shape[1]).find(|width| !width.is_multiple_of(block)) {
            None => Ok(()),
            Some(width) => Err(crate::Error::CacheNotQuantizable { width, block }),
        }
    }

    /// Whether a row can go back to an earlier position, which it cannot once a cache has forgotten.
    pub(crate) fn can_rewind(&self, context: usize) -> bool {
        self.caches.iter().all(|cache| cache.window.is_some_and(|window| context <= window))
    }
}

impl CacheSpec {
    fn is_packed(&self, options: &GeneratorOptions) -> bool {
        options.quantize_cache && self.window.is_some_and(|window| options.context <= window)
    }

    pub fn dtype_for(&self, options: &GeneratorOptions, activations: DType) -> DType {
        if self.is_packed(options) { DType::Q8_0 } else { self.dtype.unwrap_or(activations) }
    }

    /// A KV cache that keeps every position is paged. Any other has a slot for each row of the batch.
    pub fn shape_for(&self, options: &GeneratorOptions) -> Vec<usize> {
        let (batch, context) = (options.batch.get(), options.context);
        let outer: &[usize] = match self.window {
            None => &[batch],
            Some(window) if options.is_paged() && context <= window => {
                &[options.blocks(), BLOCK_LEN]
            }
            Some(window) => &[batch, window.min(context)],
        };
        [outer, &self.shape].concat()
    }

    /// For one row, whose keys all stay, whatever the window.
    #[cfg(not(target_family = "wasm"))]
    pub fn unbounded_shape(&self, context: usize) -> Vec<usize> {
        [&[1], self.window.map(|_| context).as_slice(), &self.shape].concat()
    }
}

impl fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blueprint({} weights in {} blocks)", self.weights.len(), self.blocks.len())
    }
}

//! How to add a family of models. An [`Architecture`] reads its settings, and describes its weights,
//! caches and blocks to a [`Blueprint`]. Loading, placement, batches and recovery follow from that.
//!
//! This one is Llama with attention and the feed-forward network side by side, on one norm:
//!
//! ```
//! use heapwise_models::architecture::*;
//! use heapwise_models::blocks::{self, Attention, AttentionConfig, Mlp, Norm};
//! use heapwise_models::{Config, Result};
//!
//! #[derive(Debug)]
//! struct Parallel;
//!
//! impl Architecture for Parallel {
//!     fn names() -> Names {
//!         Names { json: &[("parallel", "ParallelForCausalLM")], gguf: &[] }
//!     }
//!
//!     fn from_json(_model_type: &str, settings: &Settings) -> Result<(Config, Self)> {
//!         Ok((Config::read_json(settings)?, Self))
//!     }
//!
//!     fn describe(&self, config: &Config, model: &mut Blueprint) {
//!         let embedding = blocks::embed(model, config, 1.0);
//!         model.layers(|layer, index| {
//!             let norm = Norm::of_hidden(layer, config, blocks::ATTENTION_NORM);
//!             let attention = Attention::new(layer, config, AttentionConfig::new(config, index));
//!             let mlp = Mlp::new(layer, config, config.intermediate_size);
//!             layer.block(move |x, cx| {
//!                 let normed = norm.forward(x, cx)?;
//!                 let attended = attention.forward(&normed, cx)?;
//!                 attended + mlp.forward(&cx.needed(&normed)?, cx)? + cx.needed(x)?
//!             });
//!         });
//!         blocks::logits(model, config, embedding);
//!     }
//! }
//!
//! register::<Parallel>();
//! let config = Config::from_json(
//!     r#"{"model_type": "parallel", "vocab_size": 100, "hidden_size": 32, "intermediate_size": 64,
//!         "num_hidden_layers": 2, "num_attention_heads": 4}"#,
//! )?;
//! assert_eq!(config.architecture(), "Parallel");
//! # Ok::<(), heapwise_models::Error>(())
//! ```

mod blueprint;
mod context;
mod kv_cache;
mod mixed;
mod registry;
mod stored;

use std::fmt::Debug;

use heapwise::formats::Gguf;

pub use crate::settings::Settings;
use crate::{Config, Result};
#[cfg(not(target_family = "wasm"))]
pub(crate) use blueprint::BlockSpec;
pub use blueprint::{Blueprint, Role, State, Weight};
pub(crate) use blueprint::{CacheSpec, MATRICES, WeightSpec};
pub(crate) use context::Constants;
pub use context::Context;
pub use kv_cache::KvCache;
pub(crate) use kv_cache::Paging;
pub(crate) use mixed::{Mix, MixedBatch};
#[cfg(not(target_family = "wasm"))]
pub(crate) use registry::check_gguf_name;
pub use registry::register;
pub(crate) use registry::{of_gguf, of_json, supported};
pub use stored::Stored;
pub(crate) use stored::{Format, Part};

/// A family of decoders. Its value holds the settings that a [`Config`] has no field for.
pub trait Architecture: Debug + Send + Sync + 'static {
    /// What its files call it.
    fn names() -> Names
    where
        Self: Sized;

    /// Reads a `config.json` of one of its model types. Of a multimodal model, it gets the `text_config`.
    ///
    /// It refuses by name any setting that would change the result and that it does not implement.
    fn from_json(model_type: &str, settings: &Settings) -> Result<(Config, Self)>
    where
        Self: Sized;

    /// Reads a GGUF file. `settings` has the keys that start with the architecture's name, less that.
    fn from_gguf(name: &str, _settings: &Settings, _file: &Gguf) -> Result<(Config, Self)>
    where
        Self: Sized,
    {
        Err(crate::Error::UnknownArchitecture { name: name.into() })
    }

    /// Declares the model in order: a block that embeds, the layers, and a block that gives logits.
    fn describe(&self, config: &Config, model: &mut Blueprint);
}

/// The names of an [`Architecture`].
#[derive(Clone, Copy, Debug)]
pub struct Names {
    /// Each `model_type` of a `config.json`, and the class that goes with it in `architectures`.
    pub json: &'static [(&'static str, &'static str)],
    /// The values of `general.architecture`.
    pub gguf: &'static [&'static str],
}

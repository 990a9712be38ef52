//! Language models, written on the public API of `heapwise`: Llama, Mistral, Qwen2, Qwen3, Qwen3.5,
//! Gemma 3 and 4, gpt-oss and Phi-3. [`architecture`] shows how to add another. A [`Generator`] continues
//! one batch of prompts at a time, and a [`Session`] serves requests that come and go.
//!
//! ```no_run
//! use heapwise::prelude::*;
//! use heapwise_models::*;
//!
//! let files = Hub::from_env().open("HuggingFaceTB/SmolLM2-135M-Instruct", |_progress| {})?;
//! let tokenizer = Tokenizer::open(&files)?;
//! let template = ChatTemplate::open(&files)?.expect("a chat model");
//! let prompt = tokenizer.encode_chat(&template.render(&[Message::new("user", "Hello!")])?)?;
//!
//! let options = GeneratorOptions::new(1024);
//! let decoder = Decoder::load(&Device::auto()?, &files, &options, |_progress| {})?;
//! let mut generator = Generator::new(&decoder, &options)?;
//! let mut text = tokenizer.stream(&[])?;
//! for token in generator.generate(&prompt, 100)? {
//!     print!("{}", text.push(token?.id)?);
//! }
//! # Ok::<(), heapwise_models::Error>(())
//! ```

pub mod architecture;
pub mod blocks;
mod config;
mod decoder;
mod error;
mod families;
mod files;
mod generate;
#[cfg(not(target_family = "wasm"))]
mod hub;
mod plan;
mod progress;
mod recover;
mod settings;
#[cfg(not(target_family = "wasm"))]
mod source;
mod text;

pub use config::{Config, LayerType, LongRope, Rope, RopeScaling, Yarn};
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub use decoder::random_tensor;
pub use decoder::{Decoder, ExpertCacheStats, WeightBytes};
pub use error::{Error, Result};
pub use files::{ModelFiles, SamplingChoices};
#[cfg(not(target_family = "wasm"))]
pub use generate::{Completion, Request, Session};
pub use generate::{
    FinishReason, Generation, Generator, GeneratorOptions, MaskHook, NewToken, Overflow,
    RequestOptions, Stats, Timings, Token,
};
#[cfg(not(target_family = "wasm"))]
pub use hub::Hub;
pub use plan::{DevicePlan, MemoryPlan, MemoryTarget, PlannedWeight};
pub use progress::Progress;
#[cfg(not(target_family = "wasm"))]
pub use source::ModelSource;
pub use text::{ChatTemplate, Message, TextStream, Tokenizer};

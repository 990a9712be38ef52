//! Llama, Mistral, Qwen2 and Qwen3 language models, written on the public API of `heapwise`.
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

mod config;
mod decoder;
mod error;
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

pub use config::{Config, RopeScaling, Yarn};
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub use decoder::random_tensor;
pub use decoder::{Decoder, WeightBytes};
pub use error::{Error, Result};
pub use files::{ModelFiles, SamplingChoices};
pub use generate::{Generation, Generator, GeneratorOptions, Overflow, Timings, Token};
#[cfg(not(target_family = "wasm"))]
pub use hub::Hub;
pub use plan::{DevicePlan, MemoryPlan, MemoryTarget, PlannedWeight};
pub use progress::Progress;
#[cfg(not(target_family = "wasm"))]
pub use source::ModelSource;
pub use text::{ChatTemplate, Message, TextStream, Tokenizer};

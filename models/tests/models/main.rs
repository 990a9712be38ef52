//! The models, tested through the crate's public API.

mod batches;
#[path = "../common/mod.rs"]
mod common;
mod fixtures;
mod generation;
mod gguf;
mod hub;
mod loading;
mod placement;
mod recovery;
mod reference;
mod settings;
mod text;
mod tokenizers;
mod turns;

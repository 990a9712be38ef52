//! The models, tested through the crate's public API.

mod fixtures;
mod generation;
mod gguf;
mod hub;
mod loading;
mod settings;
mod text;
mod tokenizers;
mod turns;

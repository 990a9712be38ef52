//! The models, tested through the crate's public API.

mod architecture;
mod fixtures;
mod generation;
mod gguf;
mod hub;
mod loading;
mod requests;
mod settings;
mod text;
mod tokenizers;
mod turns;

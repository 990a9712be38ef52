//! The models, tested through the crate's public API.

#[path = "../common/mod.rs"]
mod common;
mod fixtures;
mod generation;
mod hub;
mod loading;
mod placement;
mod reference;
mod text;

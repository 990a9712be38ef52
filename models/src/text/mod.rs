//! Between text and tokens.

mod python;
mod splitting;
mod template;
mod tokenizer;
mod vocabulary;

pub use template::{ChatTemplate, Message};
pub use tokenizer::{TextStream, Tokenizer};

use std::fmt::Display;
use std::path::Path;

use crate::Error;

fn failure(path: &Path, action: &str, cause: impl Display) -> Error {
    Error::Text { path: path.into(), problem: format!("cannot {action}: {cause}") }
}

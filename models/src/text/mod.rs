//! Between text and tokens.

mod class;
mod dumps;
mod gguf_tokens;
mod message;
mod python;
mod repr;
mod segments;
mod spaces;
mod splitting;
mod stream;
mod template;
mod tokenizer;
mod tokenizer_config;
mod vocabulary;

pub(crate) use gguf_tokens::SpecialTokens;
pub use message::Message;
#[cfg(not(target_family = "wasm"))]
pub(crate) use stream::Detokenizer;
pub use stream::TextStream;
pub use template::ChatTemplate;
pub use tokenizer::Tokenizer;

use std::fmt::Display;
use std::path::Path;

use heapwise::Bytes;

use crate::{Error, Result};

/// About four million tokens of prose, which is more than any model's context holds.
const MAX_TEXT_BYTES: usize = 16 << 20;

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return Err(Error::TextTooLong { what: "the text", limit: Bytes(MAX_TEXT_BYTES as u64) });
    }
    Ok(())
}

fn failure(path: &Path, action: &str, cause: impl Display) -> Error {
    Error::Text { path: path.into(), problem: format!("cannot {action}: {cause}") }
}

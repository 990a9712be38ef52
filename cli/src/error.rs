//! The errors that end a command with status 1.

use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] heapwise::Error),
    #[error(transparent)]
    Model(#[from] heapwise_models::Error),
    #[error("{}", crate::onnx::printable(.0))]
    Onnx(#[from] heapwise::onnx::Error),
    #[error("{0}; without a tokenizer, give the prompt as ids with --tokens")]
    NoTokenizer(heapwise_models::Error),
    #[error("{0}")]
    Failed(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

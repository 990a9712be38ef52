//! What can go wrong.

use std::fmt::Display;

/// The result of loading or running a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The model's file, or one with its external data, cannot be read.
    #[error(transparent)]
    File(#[from] heapwise_formats::Error),
    /// The device refused a weight or a program.
    #[error(transparent)]
    Engine(#[from] heapwise_core::Error),
    /// The model is damaged, breaks a rule of ONNX, or is past a limit.
    #[error("invalid ONNX model: {problem}")]
    #[non_exhaustive]
    Invalid { problem: String },
    /// The model has ops or types that heapwise lacks. All of them are listed.
    #[error("the model needs what heapwise lacks: {}", missing.join(", "))]
    #[non_exhaustive]
    Unsupported { missing: Vec<String> },
    /// A name is not that of an input or output, or an input is missing or of the wrong type.
    #[error("`{name}` {problem}")]
    #[non_exhaustive]
    Argument { name: String, problem: String },
    /// A node cannot take what it was given.
    #[error("{node}: {problem}")]
    #[non_exhaustive]
    Node { node: String, problem: String },
    /// The engine refused one of a node's ops.
    #[error("{node}: {cause}")]
    #[non_exhaustive]
    Op { node: String, cause: Box<heapwise_core::Error> },
}

impl Error {
    pub(crate) fn invalid(problem: impl Display) -> Self {
        Self::Invalid { problem: problem.to_string() }
    }

    pub(crate) fn argument(name: &str, problem: impl Display) -> Self {
        Self::Argument { name: name.into(), problem: problem.to_string() }
    }

    /// The engine's error, if that is the cause.
    pub fn engine(&self) -> Option<&heapwise_core::Error> {
        match self {
            Self::Engine(cause) => Some(cause),
            Self::Op { cause, .. } => Some(cause),
            _ => None,
        }
    }
}

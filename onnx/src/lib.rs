//! Runs ONNX models. Applications reach this crate as `heapwise::onnx`, with the feature `onnx`.
//!
//! A [`Model`] is a file that has been read, and a [`Session`] is that model on a device.
//!
//! | Module | Its job |
//! |---|---|
//! | `file` | Reads the protobuf, within its limits, and maps the weights |
//! | `code` | Links graphs, functions and control flow into one list of instructions |
//! | `ops` | Each ONNX op as ops of the engine, and the folding of shapes on the host |
//! | `session` | Loads the constants, traces the instructions into programs, and replays those |

/// Stops a node with a message, unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
        } else {
            return Err($crate::ops::Stop::Invalid(format!($($message)+)));
        }
    };
}

mod code;
mod error;
mod file;
mod limits;
mod model;
mod ops;
mod session;
mod signature;
mod values;

pub use error::{Error, Result};
pub use file::DataType;
pub use model::Model;
pub use ops::supported_ops;
pub use session::{Outputs, Session, SessionOptions};
pub use signature::{Dim, Port, Type};
pub use values::Value;

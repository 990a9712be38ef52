//! The files that models come in.
//!
//! ```no_run
//! use heapwise_formats::SafeTensors;
//!
//! let weights = SafeTensors::open("model.safetensors")?;
//! let norm = weights.get("model.norm.weight")?;
//! println!("{} {:?}: {} bytes", norm.dtype, norm.shape, norm.bytes.len());
//! # Ok::<(), heapwise_formats::Error>(())
//! ```

mod error;
mod file;
mod gguf;
mod mapped_file;
mod mapping;
#[cfg(not(target_family = "wasm"))]
mod replace;
mod safetensors;
mod stored;
mod text;

pub use self::safetensors::{Receiver, SafeTensors};
pub use error::{Error, Result};
pub use gguf::Gguf;
pub use mapped_file::MappedFile;
pub use stored::StoredTensor;
pub use text::{read_json, read_text, read_text_from};

//! onnxruntime's own ops, in which language models and optimised encoders are exported.

pub mod attention;
mod blocks;
pub mod layers;
pub mod quantized;

pub use attention::GROUP_QUERY_ATTENTION;
pub use blocks::Packed;
pub use quantized::{GATHER_BLOCKS, WIDENED};

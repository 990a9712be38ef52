//! The parts that families have in common. Each declares its weights to a
//! [`Blueprint`](crate::architecture::Blueprint) when it is made, and its `forward` is plain ops.
//!
//! A pair of names is that in a Hugging Face checkpoint and that in a GGUF file.

mod attention;
mod delta_net;
mod ends;
mod experts;
mod layers;

pub use attention::{Attention, AttentionConfig};
pub use delta_net::{DeltaNet, DeltaNetConfig};
pub(crate) use ends::{EMBEDDING, OUTPUT};
pub use ends::{embed, embedding_table, logits, look_up};
pub use experts::{Experts, ExpertsConfig, Routes};
pub use layers::{ATTENTION_NORM, FEED_FORWARD_NORM, Mlp, Norm, POST_ATTENTION_NORM, Projection};

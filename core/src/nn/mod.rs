//! The ops of neural networks.
//!
//! Floats may be f32, f16 or bf16. A weight keeps its own dtype and is converted inside the kernel,
//! sums are in f32, and a result has the dtype of the first argument. Sequences have the shape
//! `[batch, tokens, heads, width]`. A `past` is an i32 `[batch]` on the device that counts the
//! tokens before these in each row, so a step of decoding needs nothing from the host.

mod attention;
mod layers;
mod positions;
mod sampling;

pub use attention::{Mask, attention, write_cache};
pub use layers::{Activation, embedding, gated, linear, rms_norm};
pub use positions::{Positions, RopeLayout, next_positions, rope};
pub use sampling::{Sampling, sample};

/// The axes of a sequence.
const SEQUENCE: [&str; 4] = ["batch", "tokens", "heads", "width"];

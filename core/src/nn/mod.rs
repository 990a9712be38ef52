//! The ops of neural networks.
//!
//! Floats may be f32, f16 or bf16. A weight keeps its own dtype and is converted inside the kernel,
//! sums are in f32, and a result has the dtype of the first argument. Sequences have the shape
//! `[batch, tokens, heads, width]`. A `past` is an i32 `[batch]` on the device that counts the
//! tokens before these in each row, so a step of decoding needs nothing from the host. Images have
//! the shape `[batch, channels, height, width]`.

mod attention;
mod convolution;
mod dropout;
mod experts;
mod layers;
mod losses;
mod norms;
mod pooling;
mod positions;
mod recurrent;
mod resize;
mod sampling;

pub use attention::{
    AttentionOptions, Mask, attention, attention_backward, attention_with, attention_with_lse,
    write_cache, write_paged_cache,
};
pub use convolution::{
    conv_transpose1d, conv_transpose2d, conv_transpose3d, conv1d, conv2d, conv3d,
};
pub use dropout::dropout;
pub use experts::{
    CachedRoutes, cached_gated, cached_linear, grouped_gated, grouped_linear, route,
    route_through_cache,
};
pub use heapwise_backend::RopeLayout;
pub use heapwise_graph::ops::{
    Activation, GridMode, GridPadding, GridSampling, Interpolation, Sampling, Window,
};
pub use layers::{embedding, gated, linear, linear_to_f32, linear_with_bias};
pub use losses::{cross_entropy, linear_cross_entropy};
pub use norms::{batch_norm, group_norm, layer_norm, log_softmax, rms_norm, softmax};
pub use pooling::{
    adaptive_avg_pool, adaptive_max_pool, avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d,
    max_pool2d, max_pool3d,
};
pub use positions::{Positions, next_positions, partial_rope, rope};
pub use recurrent::{DeltaRuleOptions, causal_conv1d, gated_delta_rule};
pub use resize::{grid_sample, resize};
pub use sampling::{History, sample, sample_with_history};

/// The operands of an op, less the optional ones that are not given.
fn given<const N: usize>(
    operands: [Option<&crate::Tensor>; N],
) -> smallvec::SmallVec<[&crate::Tensor; 6]> {
    operands.into_iter().flatten().collect()
}

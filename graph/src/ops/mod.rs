//! The ops. Each has its checks, its result types, its lowering and its gradient in one place.

mod adaptive_pool;
mod attention;
mod control;
mod convolution;
mod create;
mod cross_entropy;
mod custom;
mod elementwise;
mod grid_sample;
mod index;
mod matmul;
mod norms;
mod pool_gradient;
mod random;
mod rearrange;
mod reductions;
mod resize;
mod rope;
mod sampling;
mod slice;
mod sort;
mod strided;
mod transforms;
mod transposed_convolution;
mod views;
mod window;

pub use adaptive_pool::*;
pub use attention::*;
pub use control::*;
pub use convolution::*;
pub use create::*;
pub use cross_entropy::*;
pub use custom::*;
pub use elementwise::*;
pub use grid_sample::*;
pub use index::*;
pub use matmul::*;
pub use norms::*;
pub use random::*;
pub use rearrange::*;
pub use reductions::*;
pub use resize::*;
pub use rope::*;
pub use sampling::*;
pub use slice::*;
pub use sort::*;
pub use strided::*;
pub use transforms::*;
pub use transposed_convolution::*;
pub use views::*;
pub use window::*;

/// The axes of a sequence.
const SEQUENCE: [&str; 4] = ["batch", "tokens", "heads", "width"];

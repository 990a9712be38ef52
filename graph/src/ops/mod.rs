//! The ops. Each has its checks, its result types and its lowering in one place.

mod attention;
mod control;
mod convolution;
mod create;
mod custom;
mod elementwise;
mod index;
mod matmul;
mod norms;
mod random;
mod rearrange;
mod reductions;
mod resize;
mod rope;
mod sampling;
mod slice;
mod sort;
mod views;
mod window;

pub use attention::*;
pub use control::*;
pub use convolution::*;
pub use create::*;
pub use custom::*;
pub use elementwise::*;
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
pub use views::*;
pub use window::*;

/// The axes of a sequence.
const SEQUENCE: [&str; 4] = ["batch", "tokens", "heads", "width"];

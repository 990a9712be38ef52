//! The tolerances: how much error each kind of step may add.
//!
//! Each figure is a standard deviation. Errors add in quadrature as a formula goes on, and a result
//! passes if it is the correct rounding, to its dtype, of some number within [`DEVIATIONS`] of the
//! oracle's. So a single 16-bit op must be right to about half a unit in its last place, while a
//! chain may round each intermediate or not, as fusion decides.

use heapwise_core::DType;

/// One chance in 10^9 that honest rounding errors add up to more.
pub const DEVIATIONS: f64 = 6.0;

/// The relative error of an f32 addition or multiplication. This is its bound, over twice its
/// deviation, which leaves room for another order of operations.
pub const ARITHMETIC: f64 = 1.0 / (1 << 24) as f64;

/// The relative error of a division or a reciprocal root: Vulkan allows 2.5 units in the last place.
pub const DIVISION: f64 = 2.0 * ARITHMETIC;

/// The absolute error of a sine or cosine, which the contract puts at about 1e-6. At position
/// 100,000, a frequency that is off by its last bit moves the angle by thousands of times that.
pub const SINE: f64 = 4e-7;

/// The absolute error of a logarithm: Vulkan allows 2^-21 near 1.
pub const LOGARITHM: f64 = 4.0 * ARITHMETIC;

/// The relative error of a function that is built of several steps, such as `tanh` or `atan2`. It
/// comes to 9 units in the last place, where Vulkan allows its own `atan` 4,096.
pub const FUNCTION: f64 = 3.0 * ARITHMETIC;

/// The absolute error of any arithmetic, since a GPU may flush a subnormal f32 to zero.
pub const FLUSH: f64 = f32::MIN_POSITIVE as f64;

/// Two noisy scores of a draw that are closer than this may swap in f32.
pub const SCORE_MARGIN: f64 = 1e-4;

/// The relative error of `e^x`: Vulkan allows `3 + 2|x|` units in the last place.
pub fn exponential(x: f64) -> f64 {
    (2.0 + x.abs()) * ARITHMETIC
}

/// The error of an f32 sum of products of `dtype`, relative to the size of its partial sums.
///
/// Rounding errors grow with the root of the count, in any order of summation. At 1,024 terms the
/// tolerance comes to 1e-5, where TF32 errs by 3e-4 and an f16 accumulator by 1e-3 or more. Tensor
/// cores truncate once in 16 terms, and that bias grows with the count itself.
pub fn sum(terms: usize, dtype: DType) -> f64 {
    let truncations = if dtype == DType::F32 { 0.0 } else { terms as f64 / 16.0 };
    (2.0 + 0.75 * (terms as f64).sqrt() + truncations) * ARITHMETIC
}

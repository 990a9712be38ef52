//! Prints a tensor as NumPy prints an array.

#[cfg(not(target_family = "wasm"))]
mod numbers;
#[cfg(not(target_family = "wasm"))]
mod rows;

use std::fmt;

use super::Tensor;

/// Blocks until the tensor is computed. Past 1,000 elements, only the ends of each axis are read.
/// A precision, as in `{:.3}`, limits the digits after the point, which are at most 8 otherwise.
///
/// A tensor whose values cannot be read, such as a stand-in, a quantised one or any on the web, prints as `Debug`
/// does.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(not(target_family = "wasm"))]
        if self.data.storage().is_some() && !self.dtype.is_quantized() {
            return match rows::print(self, f.precision().unwrap_or(8)) {
                Ok(text) => f.write_str(&text),
                Err(error) => write!(f, "{self:?}: {error}"),
            };
        }
        write!(f, "{self:?}")
    }
}

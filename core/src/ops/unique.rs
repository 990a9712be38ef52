//! The distinct elements of a tensor.

use crate::runtime::OpContext;
use crate::{DType, Result, Tensor};

/// What [`Tensor::unique`] finds. All but the values are i64.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements, in the order of [`Tensor::sort`].
    pub values: Tensor,
    /// The first place of each among all the elements, in row-major order.
    pub indices: Tensor,
    /// The place of each element among the values, in the shape of the tensor.
    pub inverse_indices: Tensor,
    /// How often each value comes.
    pub counts: Tensor,
}

impl Tensor {
    /// The distinct elements. Each NaN is one of its own, and the two zeros are one. It blocks until their
    /// number is known, so it cannot be traced.
    #[cfg(not(target_family = "wasm"))]
    pub fn unique(&self) -> Result<Unique> {
        pollster::block_on(self.unique_async())
    }

    /// As `unique`. It yields only on the web, and blocks elsewhere.
    pub async fn unique_async(&self) -> Result<Unique> {
        let operands = [self];
        self.data.stored(&OpContext::new("unique", &operands)?)?;
        let (flat, length) = (self.reshape(&[self.len()])?, self.len());
        let order = flat.argsort(0, false)?;
        let sorted = flat.take(&order, 0)?;
        let pairs = length.saturating_sub(1);
        let differs =
            sorted.narrow(0, length - pairs, pairs)?.not_equal(sorted.narrow(0, 0, pairs)?)?;
        // The number of each sorted element's run.
        let runs = differs.astype(DType::I64)?.cumulative_sum(0)?.pad(&[[length - pairs, 0]], 0)?;
        let last = runs.narrow(0, pairs, length - pairs)?.to_vec_async::<i64>().await?;
        let count = last.first().map_or(0, |last| last + 1);
        let numbers = Self::arange(self.device(), DType::I64, 0, count + 1, 1)?;
        let bounds = runs.searchsorted(&numbers, false)?;
        let [starts, ends] = [0, 1].map(|first| bounds.narrow(0, first, count as usize));
        let (starts, ends) = (starts?, ends?);
        Ok(Unique {
            values: sorted.take(&starts, 0)?,
            indices: order.take(&starts, 0)?,
            inverse_indices: runs.scatter(&order, &runs, 0)?.reshape(self.shape())?,
            counts: ends.subtract(&starts)?,
        })
    }
}

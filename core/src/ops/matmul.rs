//! Matrix multiplication.

use heapwise_graph::ops::MatMul;

use crate::runtime::OpContext;
use crate::{Result, Tensor};

impl Tensor {
    /// The product of `[.., m, k]` and `[.., k, n]`, whose leading axes broadcast. A vector counts
    /// as a row on the left and a column on the right, and that axis is dropped from the result.
    ///
    /// The sums are in f32, and the result has the dtype of `self`. `other` may have another float
    /// dtype, and may be rounded to that of `self` first. Integers have one dtype, and wrap.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let operands = [self, other];
        OpContext::new("matmul", &operands)?.apply_one(MatMul, &operands, &[])
    }
}

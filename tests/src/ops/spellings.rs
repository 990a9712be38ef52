//! Fast forms, spelled out as people write them. They are macros, so that each serves the oracle's
//! arrays and the engine's tensors alike inside a [`formula!`](crate::table::formula).

use heapwise_core::{DType, Length, Tensor};

use crate::oracle::{self, Array};

/// Gives the i32s from 0 up to a length, on the device of `self`. A tensor's may be symbolic.
pub trait Count: Sized {
    type Error;

    fn count(&self, end: usize) -> Result<Self, Self::Error>;
}

impl Count for Array {
    type Error = std::convert::Infallible;

    fn count(&self, end: usize) -> oracle::Result<Self> {
        Self::arange(self.device(), DType::I32, 0.0, end as f64, 1.0)
    }
}

impl Count for Tensor {
    type Error = heapwise_core::Error;

    fn count(&self, end: usize) -> heapwise_core::Result<Self> {
        let [start, end, step] = [0, end, 1].map(Length::from);
        Self::arange(self.device(), DType::I32, start, end, step)
    }
}

/// Through f32, and then times a weight in the operand's own dtype.
macro_rules! rms_norm {
    ($x:expr, $weight:expr) => {{
        let (x, weight) = (&$x, &$weight);
        let wide = x.astype(heapwise_core::DType::F32)?;
        let normed = wide.multiply(&wide.pow(2.0)?.mean(-1, true)?.add(1e-6)?.rsqrt()?)?;
        weight.multiply(&normed.astype(x.dtype())?)?
    }};
}

/// `x * cos + rotate_half(x) * sin`.
macro_rules! rope {
    ($x:expr, $cos:expr, $sin:expr) => {{
        let x = &$x;
        let half = x.shape()[x.shape().len() - 1] / 2;
        let halves = [x.narrow(-1, half, half)?.negative()?, x.narrow(-1, 0, half)?];
        x.multiply(&$cos)?.add(&Values::concat(&halves, -1)?.multiply(&$sin)?)?
    }};
}

/// `q × kᵀ`, scaled.
macro_rules! scores {
    ($q:expr, $k:expr) => {
        $q.matmul(&$k.transpose(-1, -2)?)?.multiply(0.25)?
    };
}

/// A shape full of one number, with the device and the dtype of a tensor.
macro_rules! full {
    ($like:expr, $shape:expr, $number:expr) => {
        Values::full($like.device(), $like.dtype(), &$shape, $number)?
    };
}

pub(super) use {full, rms_norm, rope, scores};

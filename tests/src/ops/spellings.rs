//! Fast forms, spelled out as people write them. Each is a macro, so that it serves the oracle's
//! arrays and the engine's tensors alike inside a [`formula!`](crate::table::formula).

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

/// The i32s from 0 up to a number, on the device of a tensor.
macro_rules! count {
    ($like:expr, $end:expr) => {
        Values::arange($like.device(), heapwise_core::DType::I32, 0.0, $end as f64, 1.0)?
    };
}

/// A shape full of one number, with the device and the dtype of a tensor.
macro_rules! full {
    ($like:expr, $shape:expr, $number:expr) => {
        Values::full($like.device(), $like.dtype(), &$shape, $number)?
    };
}

pub(super) use {count, full, rms_norm, rope, scores};

//! Makes q8_0 on the device, by steps that see its blocks as bytes.

use heapwise_backend::DType::{Q8_0, U8};
use heapwise_backend::{Layout, ReduceOp, Scalar, UnaryOp, View};

use super::{Steps, maps};
use crate::expr::{ExprBuilder, ExprRef, map};

/// The bytes of the f16 scale that starts a block.
const SCALE_BYTES: usize = 2;
/// The bits of fraction that an f32 has and an f16 lacks, and the difference of their exponents' biases.
const EXTRA_BITS: i64 = 13;
const REBIAS: i64 = (127 - 15) << 10;
/// The least normal f16, and a NaN.
const HALVES: [i64; 2] = [0x0400, 0x7e00];

/// `[.., blocks, bytes]` of a whole slot.
fn bytes_of(packed: &View) -> View {
    let (dtype, mut shape) = (packed.dtype, packed.shape.clone());
    shape.last_mut().into_iter().for_each(|width| *width /= dtype.block_len());
    shape.push(dtype.size());
    View { slot: packed.slot, dtype: U8, layout: Layout::dense(&shape) }
}

/// The bits of a block's scale, from its greatest size. It is rounded up, so that no code passes 127, and
/// one that f16 cannot hold gives NaN.
fn scale_bits<'a>(f: &'a ExprBuilder, greatest: &View) -> ExprRef<'a> {
    let bits = (f.load(greatest) / 127.0).abs().bits(Scalar::U32);
    let half = ((bits + ((1 << EXTRA_BITS) - 1)) >> EXTRA_BITS).cast(Scalar::I32) - REBIAS;
    half.maximum(HALVES[0]).minimum(HALVES[1])
}

impl Steps {
    pub fn packed_zeros(&mut self, shape: &[usize]) -> View {
        let out = self.temporary(Q8_0, shape);
        self.push(maps::zero(&bytes_of(&out)));
        out
    }

    /// Floats whose rows are whole blocks, as dense q8_0.
    pub fn pack(&mut self, x: &View) -> View {
        let (out, last) = (self.temporary(Q8_0, &x.shape), x.rank());
        let bytes = bytes_of(&out);
        let x = x.with_layout(x.split_axis(last - 1, bytes.shape[last - 1]));
        let greatest =
            self.reduce((ReduceOp::Max, Scalar::F32), &x.shape, &[last], |f| f.load(&x).abs());
        self.push(map(&bytes.part(last, 0, SCALE_BYTES), |f| {
            scale_bits(f, &greatest).cast(Scalar::U32) >> (f.index(last) * 8)
        }));
        self.push(map(&bytes.part(last, SCALE_BYTES, Q8_0.block_len()), |f| {
            let scale = ((scale_bits(f, &greatest) + REBIAS) << EXTRA_BITS).bits(Scalar::F32);
            (f.load(&x) / scale).unary(UnaryOp::RoundEven).cast(Scalar::I32)
        }));
        out
    }
}

//! Resampling, which decomposes into a gather of every tap and their weighted sum.

use heapwise_backend::{Layout, ReduceOp, Resample, Scalar};
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, Rules};
use crate::Pace;

impl Rules for Resample {
    fn axis_names(&self) -> AxisNames {
        let weights = self.weights.iter().map(|_| "b-n");
        ["bo-i", "b-n"].into_iter().chain(weights).chain(["boni"]).collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        Pace::flops_of_bytes(self.x.dtype.bytes(self.out.len())) as f64 * self.ids.shape[1] as f64
    }

    fn rereads(&self) -> usize {
        1
    }

    fn decompose(&self, steps: &mut Steps) {
        let Self { x, ids, weights, out } = self;
        let [batch, outer, length, inner] = [0, 1, 2, 3].map(|axis| x.shape[axis]);
        let [taps, new] = [1, 2].map(|axis| ids.shape[axis]);
        let table = steps.reshape(&x.transposed(1, 2), &[batch, length, outer * inner]);
        let ids = steps.reshape(ids, &[batch, taps * new, 1]);
        let shape = [batch, taps, new, outer, inner];
        let taken = steps.lookup(&table, &ids).with_layout(Layout::dense(&shape));
        let op = if weights.is_some() { ReduceOp::Sum } else { ReduceOp::Max };
        let sums = steps.reduce((op, Scalar::F32), &shape, &[1], |f| {
            weights.iter().fold(f.load(&taken), |tap, weights| tap * f.load(&weights.leading(5)))
        });
        steps.push(maps::convert(&sums.with_layout(sums.select(1, 0).transpose(1, 2)), out));
    }
}

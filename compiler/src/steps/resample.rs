//! Resampling, which decomposes into a gather of every tap and their weighted sum.

use heapwise_backend::{Bilinear, DType, Layout, ReduceOp, Resample, ResamplePlanes, Scalar};
use heapwise_graph::ops::GridSampling;
use heapwise_graph::steps::{Steps, Taps, maps};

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
        let table = steps.reshape(x, &[batch * outer, length, inner]);
        let repeated = ids.with_layout(ids.insert_axis(1, outer));
        let ids = steps.reshape(&repeated, &[batch * outer, taps * new, 1]);
        if taps == 1 && weights.is_none() && out.dtype == x.dtype && out.is_contiguous() {
            let out = steps.reshape(out, &[batch * outer, new, inner]);
            return steps.lookup_into(&table, &ids, &out);
        }
        let shape = [batch, outer, taps, new, inner];
        let taken = steps.lookup(&table, &ids).with_layout(Layout::dense(&shape));
        let weights = weights.as_ref().map(|own| own.with_layout(own.insert_axis(1, 1)).leading(5));
        let op = if weights.is_some() { ReduceOp::Sum } else { ReduceOp::Max };
        let sums = steps.reduce((op, Scalar::F32), &shape, &[2], |f| {
            weights.iter().fold(f.load(&taken), |tap, weights| tap * f.load(weights))
        });
        steps.push(maps::convert(&sums.with_layout(sums.select(2, 0)), out));
    }
}

impl Rules for ResamplePlanes {
    fn axis_names(&self) -> AxisNames {
        let weights = self.weights.iter().flat_map(|_| ["-r", "-c"]);
        ["p--", "-r", "-c"].into_iter().chain(weights).chain(["prc"]).collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        Pace::flops_of_bytes(self.x.dtype.bytes(self.out.len())) as f64
            * self.ids[0].shape[0] as f64
    }

    fn rereads(&self) -> usize {
        1
    }

    fn decompose(&self, steps: &mut Steps) {
        let Self { x, ids, weights, out } = self;
        let resampled = (0..2).fold(x.clone(), |image, axis| {
            let ids = steps.convert(&ids[axis], DType::U32);
            let taps = Taps { ids, weights: weights.as_ref().map(|own| own[axis].clone()) };
            let dtype = if weights.is_some() { DType::F32 } else { x.dtype };
            steps.resample_axis(&image, axis + 1, taps, dtype)
        });
        steps.push(maps::convert(&resampled, out));
    }
}

impl Rules for Bilinear {
    fn axis_names(&self) -> AxisNames {
        ["bc--", "b-p", "b-p", "bcp"].into_iter().collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        4.0 * Pace::flops_of_bytes(self.x.dtype.bytes(self.out.len())) as f64
    }

    fn rereads(&self) -> usize {
        1
    }

    fn decompose(&self, steps: &mut Steps) {
        let sampled = GridSampling::default().resample(steps, &self.x, &self.places);
        steps.push(maps::convert(&sampled, &self.out));
    }
}

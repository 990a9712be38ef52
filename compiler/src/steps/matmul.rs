//! The batched matmul.

use heapwise_backend::{DType, MatMul, View};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, LongSum, Pieces, Rules, primitive};
use crate::Pace;

impl Rules for MatMul {
    fn axis_names(&self) -> AxisNames {
        ["bmk", "bkn", "bmn"].into_iter().collect()
    }

    fn split(&self, steps: &mut Steps, name: u8, pieces: Pieces<'_>) {
        match name {
            b'k' => accumulate(steps, pieces, &self.out),
            _ => pieces.for_each(|piece| steps.push(piece)),
        }
    }

    fn flops(&self, pace: Pace) -> f64 {
        pace.matmul_flops(&self.a, self.b.shape[2])
    }

    fn long_sum(&self) -> Option<LongSum> {
        Some(LongSum {
            operand: 0,
            axis: 2,
            terms_per_index: 1,
            is_f32: self.a.dtype == DType::F32,
            is_shared: false,
        })
    }

    fn rereads(&self) -> usize {
        2
    }

    fn decompose(&self, _: &mut Steps) {
        primitive();
    }
}

/// Adds the results of pieces in f32, and rounds once.
fn accumulate(steps: &mut Steps, pieces: Pieces<'_>, out: &View) {
    let total = steps.temporary(DType::F32, &out.shape);
    let partial = steps.temporary(DType::F32, &out.shape);
    for (index, mut piece) in pieces.enumerate() {
        if let Some(result) = piece.operands_mut().pop() {
            *result = if index == 0 { total.clone() } else { partial.clone() };
        }
        steps.push(piece);
        if index > 0 {
            steps.push(map(&total, |f| f.output() + f.load(&partial)));
        }
    }
    steps.push(maps::convert(&total, out));
}

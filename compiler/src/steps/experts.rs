//! Top-k routing, and the grouped matmul over the experts that it chooses.

use std::ops::Range;

use heapwise_backend::DType::F32;
use heapwise_backend::{
    BinaryOp, Combine, GroupedLinear, Layout, Map, ReduceOp, RmsNorm, Route, Scalar, Step, UnaryOp,
    View,
};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, LongSum, Rules, bytes_of};
use crate::Pace;

/// With so many rows for each expert, nearly every expert is used. Those in host memory are then
/// copied ahead of the kernel, which is faster than its own reads.
const ROWS_TO_USE_ALL: usize = 4;

impl Rules for Route {
    fn axis_names(&self) -> AxisNames {
        ["t-"; 3].into_iter().collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        let (logits, choices) = (self.logits.leading(3), self.ids.shape[1]);
        let ids = steps.rank(&logits, choices, true);
        let chosen = steps.lookup(&logits, &ids);
        let (top, terms) = (chosen.part(1, 0, 1), if self.normalize { &chosen } else { &logits });
        let total = steps.reduce((ReduceOp::Sum, Scalar::F32), &terms.shape, &[1], |f| {
            (f.load(terms) - f.load(&top)).unary(UnaryOp::Exp)
        });
        steps.push(map(&self.weights.leading(3), |f| {
            (f.load(&chosen) - f.load(&top)).unary(UnaryOp::Exp) / f.load(&total)
        }));
        steps.push(maps::convert(&ids, &self.ids.leading(3)));
    }
}

/// Adds the step with its norm and its sum of the choices as steps of their own.
fn unfuse(steps: &mut Steps, step: &GroupedLinear) {
    let mut plain = GroupedLinear { norm: None, combine: None, ..step.clone() };
    if let Some(norm) = step.norm.clone() {
        let x = steps.reshape(&step.x, &[step.ids.len(), step.x.shape[2]]);
        let out = steps.temporary(x.dtype, &x.shape);
        plain.x = out.with_layout(Layout::dense(&step.x.shape));
        steps.push(Step::RmsNorm(RmsNorm { x, norm, out }));
    }
    let Some(Combine { weights, addend }) = &step.combine else {
        return steps.push(Step::GroupedLinear(plain));
    };
    let results =
        steps.temporary(step.x.dtype, &[&step.ids.shape[..], &step.out.shape[2..]].concat());
    steps.push(Step::GroupedLinear(GroupedLinear { out: results.clone(), ..plain }));
    let sums = steps.reduce((ReduceOp::Sum, Scalar::F32), &results.shape, &[1], |f| {
        f.load(&results) * f.load(&weights.leading(3))
    });
    steps.push(match addend {
        Some(addend) => maps::binary(BinaryOp::Add, &sums, addend, &step.out),
        None => maps::convert(&sums, &step.out),
    });
}

impl Rules for GroupedLinear {
    fn axis_names(&self) -> AxisNames {
        let weights = self.weights().map(|_| "en-");
        let names = ["tc-"].into_iter().chain(weights).chain(["tc", "tcn"]);
        names.filter(|_| self.is_plain()).collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        if name == b'e' {
            self.base += run.start;
            self.keep_missing |= run.start > 0;
        }
    }

    fn flops(&self, pace: Pace) -> f64 {
        pace.matmul_flops(&self.x, self.weights().map(|weight| weight.shape[1]).sum())
    }

    fn bytes_moved(&self, _: &Step) -> u64 {
        let used = self.ids.len().min(self.weight.shape[0]);
        let weights = self.weights().map(|weight| bytes_of(&[&weight.part(0, 0, used)]));
        bytes_of(&[&self.x, &self.out]) + weights.sum::<u64>()
    }

    fn long_sum(&self) -> Option<LongSum> {
        let is_f32 = self.x.dtype == F32 && !self.weight.dtype.is_quantized();
        Some(LongSum { operand: 0, axis: 2, terms_per_index: 1, is_f32, is_shared: true })
    }

    fn rereads(&self) -> usize {
        let uses_all = self.ids.len() >= ROWS_TO_USE_ALL * self.all_experts;
        1 + if uses_all { self.weights().count() } else { 0 }
    }

    /// Multiplies every row by each expert in turn, and keeps the rows that chose it.
    fn decompose(&self, steps: &mut Steps) {
        if !self.is_plain() {
            return unfuse(steps, self);
        }
        let Self { x, weight, gate, ids, out, .. } = self;
        if !self.keep_missing {
            steps.push(maps::zero(out));
        }
        for expert in 0..weight.shape[0] {
            let mut product = |weight: &View| {
                let sums = steps.temporary(F32, &out.shape);
                steps.linear(x, &weight.with_layout(weight.select(0, expert)), &sums);
                sums
            };
            let mut rows = product(weight);
            if let Some(gate) = gate {
                let (expr, inputs) = (gate.expr.clone(), vec![product(&gate.weight), rows]);
                rows = steps.temporary(F32, &out.shape);
                steps.push(Step::Map(Map { expr, inputs, ..Map::empty(rows.clone()) }));
            }
            steps.push(map(out, |f| {
                let id = f.load(&ids.leading(3)).cast(Scalar::U32);
                id.equals(f.word((self.base + expert) as u32)).select(f.load(&rows), f.output())
            }));
        }
    }
}

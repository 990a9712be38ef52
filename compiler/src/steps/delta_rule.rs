//! The gated delta rule.

use std::ops::Range;

use heapwise_backend::{DeltaRule, ReduceOp, Scalar, UnaryOp, View};
use heapwise_graph::expr::{ExprBuilder, ExprRef, map};
use heapwise_graph::steps::Steps;

use super::{AxisNames, Rules, position_shift};
use crate::Pace;

/// The operations on one element of the state for one token.
const FLOPS_PER_ELEMENT: f64 = 7.0;

impl Rules for DeltaRule {
    /// Pieces of the tokens run in order, each from the state that the last one left.
    fn axis_names(&self) -> AxisNames {
        ["bth-", "bth-", "bthgv", "bthg", "bthg", "b", "bhgv-", "bthgv"].into_iter().collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        self.offset += position_shift(name, run);
    }

    fn flops(&self, _: Pace) -> f64 {
        FLOPS_PER_ELEMENT * self.out.len() as f64 * self.q.shape[3] as f64
    }

    fn rereads(&self) -> usize {
        2
    }

    fn decompose(&self, steps: &mut Steps) {
        let state = &self.state;
        for token in 0..self.q.shape[1] {
            let now = |view: &View| view.with_layout(view.select(1, token));
            let [q, k] = [&self.q, &self.k]
                .map(|view| view.with_layout(now(view).insert_axis(2, 1).insert_axis(2, 1)));
            let [v, decay, beta, out] =
                [&self.v, &self.decay, &self.beta, &self.out].map(|view| now(view).leading(5));
            let times = |steps: &mut Steps, vector: &View| {
                steps.reduce((ReduceOp::Sum, Scalar::F32), &state.shape, &[4], |f| {
                    f.load(state) * f.load(vector)
                })
            };
            steps.push(map(state, |f| {
                let (position, old) = (position(f, self, token), f.output());
                let decayed = old * f.load(&decay).unary(UnaryOp::Exp);
                decayed.unless(position.equals(0), 0.0).unless(position.less(0), old)
            }));
            let recalled = times(steps, &k);
            steps.push(map(state, |f| {
                let delta = f.load(&beta) * (f.load(&v) - f.load(&recalled));
                (f.output() + delta * f.load(&k))
                    .unless(position(f, self, token).less(0), f.output())
            }));
            let sums = times(steps, &q);
            steps.push(map(&out, |f| {
                (f.load(&sums) * f.float(self.scale)).unless(position(f, self, token).less(0), 0.0)
            }));
        }
    }
}

fn position<'a>(f: &'a ExprBuilder, step: &DeltaRule, token: usize) -> ExprRef<'a> {
    f.first_position(&step.past, step.offset + token as i32)
}

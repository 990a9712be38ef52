//! Chooses tokens on the device.

use std::num::NonZeroUsize;

use crate::backend::{Kernel, Layout, ReduceOp, Sample, Scalar, UnaryOp, View};
use crate::graph::Graph;
use crate::runtime::Call;
use crate::{DType, Result, Tensor};

/// The most columns, each of which has an exact f32 number.
const MAX_COLUMNS: usize = 1 << 24;

/// How to choose a token. The default is greedy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0, the first of the highest is chosen.
    pub temperature: f32,
    /// Draws only among so many of the highest logits, and any that tie with the last of them.
    pub top_k: Option<NonZeroUsize>,
    /// Draws only among the likeliest of those, up to the one with which their share of the
    /// probability at this temperature reaches this number, from 0 to 1.
    pub top_p: Option<f32>,
    /// Picks the random sequence, which is the same on every backend.
    pub seed: u32,
}

/// Draws a token from each row of `[rows, columns]` logits. Gives the tokens as i32 `[rows]`, and
/// the log-softmax of the logits at each, with no temperature or cut, as f32 `[rows]`.
///
/// `counter` is an i32 `[rows]`, such as the past length, that tells one draw from the next: the
/// same seed, row and counter give the same noise.
pub fn sample(logits: &Tensor, counter: &Tensor, sampling: &Sampling) -> Result<(Tensor, Tensor)> {
    let operands = [logits, counter];
    let mut call = Call::new("sample", &operands)?;
    call.require_floats(&[logits])?;
    let [rows, columns] = call.axes("logits", logits, ["rows", "columns"])?;
    call.require(
        (1..=MAX_COLUMNS).contains(&columns),
        format_args!("`logits` must have 1 to {MAX_COLUMNS} columns, not {columns}"),
    )?;
    call.require_form("counter", counter, &[DType::I32], &[rows])?;
    let Sampling { temperature, top_k, top_p, seed } = *sampling;
    call.require(
        temperature.is_finite() && temperature >= 0.0,
        format_args!("the temperature must be finite and at least 0, not {temperature}"),
    )?;
    let share = top_p.unwrap_or(1.0);
    call.require(
        (0.0..=1.0).contains(&share),
        format_args!("`top_p` must be 0 to 1, not {share}"),
    )?;
    let (logits, counter) = (call.input(logits), call.input(counter));
    let draw = |graph: &mut Graph, logits: &View, temperature| {
        let outs = [DType::I32, DType::F32].map(|dtype| graph.temporary(dtype, &[rows]));
        let ([tokens, logprobs], logits, counter) = (outs.clone(), logits.clone(), counter.clone());
        let step = Sample { logits, counter, temperature, seed, first_row: 0, tokens, logprobs };
        graph.push(Kernel::Sample(step));
        outs
    };
    let (graph, count) = (&mut call.graph, top_k.map_or(columns, |k| columns.min(k.get())));
    if temperature == 0.0 || rows == 0 || (count == columns && share == 1.0) {
        let outs = draw(graph, &logits, temperature);
        return call.finish(outs).map(Into::into);
    }

    let lines = logits.leading(3);
    let order = graph.rank(&lines, count, true);
    let best = graph.lookup(&lines, &order);
    let least = least_kept(graph, &best, temperature, share);
    let kept = graph.compute(DType::F32, &lines.shape, |f| {
        f.load(&lines).unless(f.load(&lines).less(f.load(&least)), f32::NEG_INFINITY)
    });
    let [tokens, _] = draw(graph, &kept.with_layout(Layout::dense(&logits.shape)), temperature);
    // The cut changes the softmax, but not a token's distance from the highest.
    let [_, highest] = draw(graph, &logits, 0.0);
    let chosen = graph.lookup(&lines, &tokens.leading(3));
    let logprobs = graph.compute(DType::F32, &chosen.shape, |f| {
        f.load(&chosen) - f.load(&best.part(1, 0, 1)) + f.load(&highest.leading(3))
    });
    call.finish([tokens, logprobs.with_layout(Layout::dense(&[rows]))]).map(Into::into)
}

/// The last of each line of descending logits that has less than `share` of their weight before it.
fn least_kept(graph: &mut Graph, best: &View, temperature: f32, share: f32) -> View {
    let last = best.shape[1] - 1;
    if share == 1.0 {
        return best.part(1, last, 1);
    }
    let weights = graph.compute(DType::F32, &best.shape, |f| {
        ((f.load(best) - f.load(&best.part(1, 0, 1))) / f.float(temperature)).unary(UnaryOp::Exp)
    });
    let totals = graph.scan((ReduceOp::Sum, Scalar::F32), &weights, None);
    let negated = graph.reduce((ReduceOp::Max, Scalar::F32), &best.shape, &[1], |f| {
        let before = f.load(&totals) - f.load(&weights);
        let is_kept = before.less(f.load(&totals.part(1, last, 1)) * f.float(share));
        -is_kept.select(f.load(best), f.load(&best.part(1, 0, 1)))
    });
    graph.compute(DType::F32, &negated.shape, |f| -f.load(&negated))
}

//! Each fused op as primitives, for a device that has no kernel for it and for rows that span
//! shards.

use heapwise_backend::{
    Attention, BinaryOp, Layout, Linear, LinearPart, MIX_ROUNDS, Mask, MatMul, Positions, ReduceOp,
    Rope, Round, Sample, Scalar, Sort, Step, UnaryOp, View,
};

use crate::DType::{Bool, F32};
use crate::graph::{Formula, Graph, Term, map, maps};
use crate::nn::RopeLayout;

/// The most elements of a quantised weight that are held as floats at a time.
const DECODED_ELEMENTS: usize = 1 << 21;

/// Adds the parts of a fused op, as an op made it, to the graph.
pub(super) fn decompose(graph: &mut Graph, step: &Step) {
    match step {
        Step::RmsNorm(step) => graph.normalize(&step.into(), &[1]),
        Step::Normalize(step) => graph.normalize(step, &[1]),
        Step::Linear(step) => linear(graph, step),
        Step::Rope(step) => rope(graph, step),
        Step::Attention(step) => attention(graph, step, None),
        Step::Sort(step) => sort(graph, step),
        Step::Sample(step) => sample(graph, step),
        _ => unreachable!("a primitive always runs, and can be cut along any axis"),
    }
}

/// Reduces the last axis, and keeps it with length 1.
fn reduce(graph: &mut Graph, op: ReduceOp, x: &View) -> View {
    graph.reduce((op, Scalar::F32), &x.shape, &[x.rank() - 1], |f| f.load(x))
}

fn linear(graph: &mut Graph, Linear { x, parts, .. }: &Linear) {
    for LinearPart { weight, out, .. } in parts {
        let (n, is_packed) = (weight.shape[0], weight.dtype.is_quantized());
        let step = if is_packed { (DECODED_ELEMENTS / x.shape[1]).max(1) } else { n };
        for first in (0..n).step_by(step) {
            let rows = weight.part(0, first, step.min(n - first));
            let rows = if is_packed { graph.decode(&rows, F32) } else { rows };
            graph.push(Step::MatMul(MatMul {
                a: x.with_layout(x.insert_axis(0, 1)),
                b: rows.with_layout(rows.transpose(0, 1).insert_axis(0, 1)),
                out: out.with_layout(out.narrow(1, first, rows.shape[0]).insert_axis(0, 1)),
            }));
        }
    }
}

fn rope(graph: &mut Graph, step: &Rope) {
    let member = |view: &View, which: usize| {
        view.with_layout(match step.layout {
            RopeLayout::HalfSplit => view.split_axis(3, 2).select(3, which),
            RopeLayout::Interleaved => view.split_axis(3, view.shape[3] / 2).select(4, which),
        })
    };
    for (part, which) in step.parts.iter().flat_map(|part| [(part, 0), (part, 1)]) {
        graph.push(map(&member(&part.out, which), |f| {
            let position = match &step.positions {
                Positions::Ids(ids) => f.load(&ids.leading(4)),
                Positions::After { past, offset } => {
                    let token = f.index(1) + f.word(*offset as u32);
                    f.load(&past.leading(4)) + token.cast(Scalar::I32)
                }
            };
            let angle = position.cast(Scalar::F32) * f.load(&step.frequencies);
            let own = f.load(&member(&part.x, which)) * angle.unary(UnaryOp::Cos);
            let other = f.load(&member(&part.x, 1 - which)) * angle.unary(UnaryOp::Sin);
            if which == 0 { own - other } else { own + other }
        }));
    }
}

/// Unlike the kernel, it takes values of another width, and a `bias` of the shape
/// `[batch, heads, tokens, keys]`: a float to add to each score, or a bool that shows it.
pub(crate) fn attention(graph: &mut Graph, step: &Attention, bias: Option<&View>) {
    let Attention { q, k, v, mask, .. } = step;
    let (batch, tokens, width) = (q.shape[0], q.shape[1], q.shape[3]);
    let [keys, kv_heads, value_width] = [1, 2, 3].map(|axis| v.shape[axis]);
    // Queries are [batch, kv_heads, group, tokens, ..], and keys [batch, kv_heads, keys, width].
    let by_group = |view: &View| {
        let view = view.leading(4);
        view.with_layout(view.split_axis(2, kv_heads).permute(&[0, 2, 3, 1, 4]))
    };
    let (q, k, v) = (by_group(q), k.transposed(1, 2), v.transposed(1, 2));
    let group = q.shape[2];
    let matrices = |view: &View, rows: usize, columns: usize| {
        view.with_layout(Layout::dense(&[batch * kv_heads, rows, columns]))
    };

    let queries = graph.compute(F32, &q.shape, |f| f.load(&q));
    let dense_keys = matrices(&graph.compute(F32, &k.shape, |f| f.load(&k)), keys, width);
    let scores = graph.temporary(F32, &[batch, kv_heads, group, tokens, keys]);
    graph.push(Step::MatMul(MatMul {
        a: matrices(&queries, group * tokens, width),
        b: dense_keys.transposed(1, 2),
        out: matrices(&scores, group * tokens, keys),
    }));
    graph.push(map(&scores, |f| {
        let mut score = f.output() * f.float(step.scale);
        if let Some(bias) = bias {
            let term = f.load(&bias.with_layout(bias.split_axis(1, kv_heads)));
            score = if bias.dtype == Bool {
                score.unless(!term, f32::NEG_INFINITY)
            } else {
                score + term
            };
        }
        hide(f, mask, 5, (|| f.index(3), || f.index(4)), f32::NEG_INFINITY, score)
    }));
    let top = reduce(graph, ReduceOp::Max, &scores);
    graph.push(map(&scores, |f| {
        let top = f.load(&top);
        let weight = (f.output() - top).unary(UnaryOp::Exp);
        top.equals(f.float(f32::NEG_INFINITY)).select(f.float(0.0), weight)
    }));
    let sum = reduce(graph, ReduceOp::Sum, &scores);

    // A weight of 0 would not cancel a NaN in a row that no query sees.
    let values = graph.compute(F32, &v.shape, |f| {
        hide(f, mask, 4, (|| f.word(tokens as u32 - 1), || f.index(2)), 0.0, f.load(&v))
    });
    let weighted = graph.temporary(F32, &[batch, kv_heads, group, tokens, value_width]);
    graph.push(Step::MatMul(MatMul {
        a: matrices(&scores, group * tokens, keys),
        b: matrices(&values, keys, value_width),
        out: matrices(&weighted, group * tokens, value_width),
    }));
    graph.push(map(&by_group(&step.out), |f| {
        let (sum, zero) = (f.load(&sum), f.float(0.0));
        sum.equals(zero).select(zero, f.load(&weighted) / sum)
    }));
    if let Some(lse) = &step.lse {
        graph.push(map(&by_group(lse), |f| f.load(&top) + f.load(&sum).unary(UnaryOp::Log)));
    }
}

/// `shown` where the token sees the key, else `hidden`, in a map of `rank` axes with the batch first.
fn hide<'a>(
    f: &'a Formula,
    mask: &Mask,
    rank: usize,
    (token, key): (impl FnOnce() -> Term<'a>, impl FnOnce() -> Term<'a>),
    hidden: f32,
    shown: Term<'a>,
) -> Term<'a> {
    let Mask::Causal { past, offset } = mask else { return shown };
    // In 64 bits, because the past length may be any `i32`.
    let mut last_seen = token().cast(Scalar::I64) + f.long((*offset).into());
    if let Some(past) = past {
        last_seen = last_seen + f.load(&past.leading(rank)).cast(Scalar::I64);
    }
    last_seen.binary(BinaryOp::Less, key().cast(Scalar::I64)).select(f.float(hidden), shown)
}

fn sample(graph: &mut Graph, step: &Sample) {
    let (logits, shape) = (&step.logits, &step.logits.shape);
    let top = reduce(graph, ReduceOp::Max, logits);
    let (scores, best) = match &step.noise {
        None => (logits.clone(), top.clone()),
        Some(noise) => {
            let scores = graph.compute(F32, shape, |f| {
                let exponential = f.float(0.0) - uniform(f, &noise.keys).unary(UnaryOp::Log);
                f.load(logits) * f.float(noise.logit_scale)
                    - exponential.unary(UnaryOp::Log) * f.float(noise.noise_scale)
            });
            let best = reduce(graph, ReduceOp::Max, &scores);
            (scores, best)
        }
    };

    // The first winning column is the largest of the winners' negated numbers.
    let winners = graph.compute(F32, shape, |f| {
        let (score, negated) = (f.load(&scores), f.float(0.0) - f.index(1).cast(Scalar::F32));
        let number = score.equals(f.load(&best)).select(negated, f.float(f32::NEG_INFINITY));
        score.equals(score).select(number, negated)
    });
    let first = reduce(graph, ReduceOp::Max, &winners);
    graph.push(map(&step.tokens.leading(2), |f| f.float(0.0) - f.load(&first)));

    let chosen = graph.compute(F32, shape, |f| {
        let here = (f.index(1).cast(Scalar::F32) + f.load(&first)).equals(f.float(0.0));
        here.select(f.load(logits), f.float(f32::NEG_INFINITY))
    });
    let chosen = reduce(graph, ReduceOp::Max, &chosen);
    let weights =
        graph.compute(F32, shape, |f| (f.load(logits) - f.load(&top)).unary(UnaryOp::Exp));
    let sum = reduce(graph, ReduceOp::Sum, &weights);
    graph.push(map(&step.logprobs.leading(2), |f| {
        f.load(&chosen) - f.load(&top) - f.load(&sum).unary(UnaryOp::Log)
    }));
}

/// [`heapwise_backend::uniform`] of each row and column.
fn uniform<'a>(f: &'a Formula, keys: &View) -> Term<'a> {
    let mix = |word: Term<'a>| {
        MIX_ROUNDS.iter().fold(word ^ (word >> f.word(16)), |word, &(factor, shift)| {
            let product = word * f.word(factor);
            product ^ (product >> f.word(shift))
        })
    };
    let bits = mix(f.load(&keys.leading(2)) ^ mix(f.index(1))) >> f.word(9);
    (bits.cast(Scalar::F32) + f.float(0.5)) * f.float(1.0 / (1 << 23) as f32)
}

/// Each step of a bitonic network is a map, from one copy of the keys to the other.
fn sort(graph: &mut Graph, step: &Sort) {
    let (rows, length) = (step.keys.shape[0], step.keys.shape[1]);
    let (mut from, mut to) = (step.keys.clone(), graph.temporary(step.keys.dtype, &[rows, length]));
    for round in step.rounds(1) {
        let Round::Between { size, distance } = round else { continue };
        let pairs = |layout: &Layout| layout.split_axis(1, length / distance / 2).split_axis(2, 2);
        let member = |which| from.with_layout(pairs(&from).narrow(2, which, 1));
        graph.push(map(&to.with_layout(pairs(&to)), |f| {
            let (first, second) = (f.load(&member(0)), f.load(&member(1)));
            let place = f.count(&pairs(&Layout::dense(&[length]).insert_axis(0, rows)));
            let is_clear = |bit: usize| (place & f.word(bit as u32)).equals(0);
            let wants_less = is_clear(distance).equals(is_clear(size));
            first.less(second).equals(wants_less).select(first, second)
        }));
        std::mem::swap(&mut from, &mut to);
    }
    if from.slot != step.keys.slot {
        graph.push(maps::convert(&from, &step.keys));
    }
}

//! Each fused op as primitives, for a device that has no kernel for it and for rows that span
//! shards.

use crate::DType::F32;
use crate::backend::random::MIX_ROUNDS;
use crate::backend::{
    Attention, BinaryOp, Kernel, Layout, Linear, Mask, MatMul, Positions, Reduce, ReduceOp,
    RmsNorm, Rope, Sample, Scalar, UnaryOp, View,
};
use crate::graph::{Formula, Graph, Term, map};
use crate::nn::RopeLayout;

/// Adds the parts of a fused op, as an op made it, to the graph.
pub(super) fn decompose(graph: &mut Graph, step: &Kernel) {
    match step {
        Kernel::RmsNorm(step) => rms_norm(graph, step),
        Kernel::Linear(step) => linear(graph, step),
        Kernel::Rope(step) => rope(graph, step),
        Kernel::Attention(step) => attention(graph, step),
        Kernel::Sample(step) => sample(graph, step),
        _ => unreachable!("a primitive always runs, and can be cut along any axis"),
    }
}

/// Reduces the last axis of a matrix, or of a dense view, and keeps that axis with length 1.
fn reduce(graph: &mut Graph, op: ReduceOp, x: &View) -> View {
    let last = x.rank() - 1;
    let out = graph.temporary(F32, &x.narrow(last, 0, 1).shape);
    let x = graph.reshape(x, &[out.len(), x.shape[last]]);
    graph.push(Kernel::Reduce(Reduce { op, x, out: out.with_layout(Layout::dense(&[out.len()])) }));
    out
}

/// Stores a formula in a new f32 value.
fn compute(
    graph: &mut Graph,
    shape: &[usize],
    formula: impl for<'a> FnOnce(&'a Formula) -> Term<'a>,
) -> View {
    let out = graph.temporary(F32, shape);
    graph.push(map(&out, formula));
    out
}

/// Adds axes of length 1 at the end, so that a view broadcasts along the leading ones.
fn leading(view: &View, rank: usize) -> View {
    let layout = (view.rank()..rank).fold(view.layout.clone(), |l, axis| l.insert_axis(axis, 1));
    view.with_layout(layout)
}

fn rms_norm(graph: &mut Graph, RmsNorm { x, norm, out }: &RmsNorm) {
    let squares = compute(graph, &x.shape, |f| {
        let x = f.load(x);
        x * x
    });
    let sum = reduce(graph, ReduceOp::Sum, &squares);
    graph.push(map(out, |f| {
        let mean = f.load(&sum) / f.float(x.shape[1] as f32);
        f.load(x) * (mean + f.float(norm.eps)).unary(UnaryOp::Rsqrt) * f.load(&norm.weight)
    }));
}

fn linear(graph: &mut Graph, Linear { x, parts, .. }: &Linear) {
    for part in parts {
        graph.push(Kernel::MatMul(MatMul {
            a: x.with_layout(x.insert_axis(0, 1)),
            b: part.weight.with_layout(part.weight.transpose(0, 1).insert_axis(0, 1)),
            out: part.out.with_layout(part.out.insert_axis(0, 1)),
        }));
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
                Positions::Ids(ids) => f.load(&leading(ids, 4)),
                Positions::After { past, offset } => {
                    let token = f.index(1) + f.word(*offset as u32);
                    f.load(&leading(past, 4)) + token.cast(Scalar::I32)
                }
            };
            let angle = position.cast(Scalar::F32) * f.load(&step.frequencies);
            let own = f.load(&member(&part.x, which)) * angle.unary(UnaryOp::Cos);
            let other = f.load(&member(&part.x, 1 - which)) * angle.unary(UnaryOp::Sin);
            if which == 0 { own - other } else { own + other }
        }));
    }
}

fn attention(graph: &mut Graph, step: &Attention) {
    let Attention { q, k, v, mask, .. } = step;
    let (batch, tokens, width) = (q.shape[0], q.shape[1], q.shape[3]);
    let (keys, kv_heads) = (k.shape[1], k.shape[2]);
    // Queries are [batch, kv_heads, group, tokens, ..], and keys [batch, kv_heads, keys, width].
    let by_group = |view: &View| {
        let view = leading(view, 4);
        view.with_layout(view.split_axis(2, kv_heads).permute(&[0, 2, 3, 1, 4]))
    };
    let by_head = |view: &View| view.with_layout(view.transpose(1, 2));
    let (q, k, v) = (by_group(q), by_head(k), by_head(v));
    let group = q.shape[2];
    let matrices = |view: &View, rows: usize, columns: usize| {
        view.with_layout(Layout::dense(&[batch * kv_heads, rows, columns]))
    };

    let queries = compute(graph, &q.shape, |f| f.load(&q));
    let dense_keys = matrices(&compute(graph, &k.shape, |f| f.load(&k)), keys, width);
    let scores = graph.temporary(F32, &[batch, kv_heads, group, tokens, keys]);
    graph.push(Kernel::MatMul(MatMul {
        a: matrices(&queries, group * tokens, width),
        b: dense_keys.with_layout(dense_keys.transpose(1, 2)),
        out: matrices(&scores, group * tokens, keys),
    }));
    graph.push(map(&scores, |f| {
        let score = f.output() * f.float(step.scale);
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
    let values = compute(graph, &v.shape, |f| {
        hide(f, mask, 4, (|| f.word(tokens as u32 - 1), || f.index(2)), 0.0, f.load(&v))
    });
    let weighted = graph.temporary(F32, &q.shape);
    graph.push(Kernel::MatMul(MatMul {
        a: matrices(&scores, group * tokens, keys),
        b: matrices(&values, keys, width),
        out: matrices(&weighted, group * tokens, width),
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
        last_seen = last_seen + f.load(&leading(past, rank)).cast(Scalar::I64);
    }
    last_seen.binary(BinaryOp::Less, key().cast(Scalar::I64)).select(f.float(hidden), shown)
}

fn sample(graph: &mut Graph, step: &Sample) {
    let Sample { logits, temperature, .. } = step;
    let shape = &logits.shape;
    let top = reduce(graph, ReduceOp::Max, logits);
    let (scores, best) = if *temperature == 0.0 {
        (logits.clone(), top.clone())
    } else {
        let scores = compute(graph, shape, |f| {
            let exponential = f.float(0.0) - uniform(f, step).unary(UnaryOp::Log);
            f.load(logits) / f.float(*temperature) - exponential.unary(UnaryOp::Log)
        });
        let best = reduce(graph, ReduceOp::Max, &scores);
        (scores, best)
    };

    // The first winning column is the largest of the winners' negated numbers.
    let winners = compute(graph, shape, |f| {
        let (score, negated) = (f.load(&scores), f.float(0.0) - f.index(1).cast(Scalar::F32));
        let number = score.equals(f.load(&best)).select(negated, f.float(f32::NEG_INFINITY));
        score.equals(score).select(number, negated)
    });
    let first = reduce(graph, ReduceOp::Max, &winners);
    graph.push(map(&leading(&step.tokens, 2), |f| f.float(0.0) - f.load(&first)));

    let chosen = compute(graph, shape, |f| {
        let here = (f.index(1).cast(Scalar::F32) + f.load(&first)).equals(f.float(0.0));
        here.select(f.load(logits), f.float(f32::NEG_INFINITY))
    });
    let chosen = reduce(graph, ReduceOp::Max, &chosen);
    let weights = compute(graph, shape, |f| (f.load(logits) - f.load(&top)).unary(UnaryOp::Exp));
    let sum = reduce(graph, ReduceOp::Sum, &weights);
    graph.push(map(&leading(&step.logprobs, 2), |f| {
        f.load(&chosen) - f.load(&top) - f.load(&sum).unary(UnaryOp::Log)
    }));
}

/// [`crate::backend::uniform`] of each row and column.
fn uniform<'a>(f: &'a Formula, step: &Sample) -> Term<'a> {
    let mix = |word: Term<'a>| {
        MIX_ROUNDS.iter().fold(word ^ (word >> f.word(16)), |word, &(factor, shift)| {
            let product = word * f.word(factor);
            product ^ (product >> f.word(shift))
        })
    };
    let row = f.index(0) + f.word(step.first_row);
    let counter = f.load(&leading(&step.counter, 2)).cast(Scalar::U32);
    let key = mix(mix(f.word(step.seed) ^ row) ^ counter);
    let bits = mix(key ^ mix(f.index(1))) >> f.word(9);
    (bits.cast(Scalar::F32) + f.float(0.5)) * f.float(1.0 / (1 << 23) as f32)
}

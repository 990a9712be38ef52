//! Cuts a step along one axis into steps of the same kind.

use std::ops::Range;

use heapwise_backend::{
    Attention, BinaryOp, Gather, Mask, Positions, Reduce, Rope, Step, UnaryOp, View,
};

use crate::DType;
use crate::graph::{Formula, Graph, Term, map, maps};

/// Adds the pieces of `step` to the graph, one for each run of an operand's axis. Says false if the
/// step cannot be cut there, which a primitive always can.
pub(super) fn split(
    graph: &mut Graph,
    step: &Step,
    operand: usize,
    axis: usize,
    runs: &[Range<usize>],
) -> bool {
    let name = axis_names(step)[operand].as_bytes()[axis];
    let pieces = runs.iter().map(|run| narrow(step, name, run));
    match (step, name) {
        (_, b'-') => return false,
        (Step::Reduce(reduce), _) if reduce.terms.out.strides[axis] == 0 => {
            merge_reductions(graph, pieces, reduce);
        }
        (Step::MatMul(product), b'k') => accumulate(graph, pieces, &product.out),
        (Step::Attention(attention), b'j') => merge_attention(graph, pieces, attention),
        (Step::Attention(attention), b'g' | b'h') if attention.k.shape[2] > 1 => {
            let group = attention.q.shape[2] / attention.k.shape[2];
            for head in 0..attention.k.shape[2] {
                let keys = narrow(step, b'g', &(head..head + 1));
                graph.push(narrow(&keys, b'h', &(head * group..(head + 1) * group)));
            }
        }
        (Step::Rope(rope), b'h') if rope.parts.len() > 1 => {
            for part in &rope.parts {
                graph.push(Step::Rope(Rope { parts: vec![part.clone()], ..rope.clone() }));
            }
        }
        _ => pieces.for_each(|piece| graph.push(piece)),
    }
    true
}

/// Names the axes of each operand, in the order of [`Step::operands`]. Axes of one name are cut
/// together, and `-` cannot be cut. Steps that fusion made are never cut.
fn axis_names(step: &Step) -> Vec<&'static str> {
    match step {
        Step::Map(_) | Step::Reduce(_) => vec!["01234567"; step.operands().len()],
        Step::Scatter(_) => vec!["nc", "n", "rc"],
        Step::Sort(_) => vec!["r-"],
        Step::MatMul(_) => vec!["bmk", "bkn", "bmn"],
        Step::Gather(_) => vec!["rc", "n", "nc"],
        Step::WriteRows(_) => vec!["bthw", "b", "bjhw"],
        Step::RmsNorm(_) => vec!["r-", "-", "r-"],
        Step::Normalize(_) => [vec!["r-"], vec!["-"; step.inputs().len() - 1], vec!["r-"]].concat(),
        Step::Linear(_) => vec!["m-", "n-", "mn"],
        Step::Rope(rope) => [vec!["bt", "-"], vec!["bth-"; 2 * rope.parts.len()]].concat(),
        Step::Attention(attention) => {
            let mut names = vec!["bth-", "bjg-", "bjg-"];
            names.extend(
                matches!(attention.mask, Mask::Causal { past: Some(_), .. }).then_some("b"),
            );
            names.extend(["bth-", "bth"]);
            names
        }
        Step::Sample(sample) if sample.noise.is_none() => vec!["r-", "r", "r"],
        Step::Sample(_) => vec!["r-", "r", "r", "r"],
        Step::Custom(_) => unreachable!("a custom kernel is cut by its own pass"),
    }
}

/// Keeps one run of every axis of that name, and tells the kernel where the run starts.
fn narrow(step: &Step, name: u8, run: &Range<usize>) -> Step {
    let mut piece = step.clone();
    for (view, names) in piece.operands_mut().into_iter().zip(axis_names(step)) {
        if let Some(axis) = names.bytes().take(view.rank()).position(|other| other == name) {
            view.layout = view.narrow(axis, run.start, run.len());
        }
    }
    // Tokens (`t`) move a position forward, and the rows of a cache (`j`) move it back.
    let shift = match name {
        b't' => run.start as i32,
        b'j' => -(run.start as i32),
        _ => 0,
    };
    match &mut piece {
        Step::Map(map) | Step::Reduce(Reduce { terms: map, .. }) => {
            for counter in &mut map.counters {
                *counter = counter.narrow(usize::from(name - b'0'), run.start, run.len());
            }
        }
        Step::Gather(gather) if name == b'r' => {
            gather.base += run.start;
            gather.keep_missing |= run.start > 0;
        }
        Step::Gather(gather) if name == b'c' && gather.table.dtype.is_quantized() => {
            let Step::Gather(Gather { table, skip, .. }) = step else { unreachable!() };
            let (block, start) = (table.dtype.block_len(), skip + run.start);
            gather.skip = start % block;
            let blocks = (gather.skip + run.len()).next_multiple_of(block);
            gather.table = table.part(1, start - gather.skip, blocks);
        }
        Step::Scatter(scatter) if name == b'r' => scatter.base += run.start,
        Step::WriteRows(write) => write.offset += shift,
        Step::Rope(Rope { positions: Positions::After { offset, .. }, .. })
        | Step::Attention(Attention { mask: Mask::Causal { offset, .. }, .. }) => {
            *offset += shift;
        }
        _ => {}
    }
    piece
}

/// The first piece writes the result, and each other is combined with that.
fn merge_reductions(graph: &mut Graph, pieces: impl Iterator<Item = Step>, whole: &Reduce) {
    let total = whole.results();
    let partial = graph.temporary(total.dtype, &total.shape);
    for (index, mut piece) in pieces.enumerate() {
        if let Some(terms) = piece.elementwise_mut().filter(|_| index > 0) {
            let reduced = terms.out.shape.iter().enumerate().skip(total.rank());
            let spread =
                reduced.fold(partial.layout.clone(), |l, (axis, &n)| l.insert_axis(axis, n));
            terms.out = partial.with_layout(spread);
        }
        graph.push(piece);
        if index > 0 {
            graph.push(map(&total, |f| f.output().binary(whole.op.binary(), f.load(&partial))));
        }
    }
}

/// Adds the results of pieces in f32, and rounds once.
fn accumulate(graph: &mut Graph, pieces: impl Iterator<Item = Step>, out: &View) {
    let total = graph.temporary(DType::F32, &out.shape);
    let partial = graph.temporary(DType::F32, &out.shape);
    for (index, mut piece) in pieces.enumerate() {
        if let Some(result) = piece.operands_mut().pop() {
            *result = if index == 0 { total.clone() } else { partial.clone() };
        }
        graph.push(piece);
        if index > 0 {
            graph.push(map(&total, |f| f.output() + f.load(&partial)));
        }
    }
    graph.push(maps::convert(&total, out));
}

/// Attends to each run of keys, and weighs the results by their log-sum-exp.
fn merge_attention(graph: &mut Graph, pieces: impl Iterator<Item = Step>, whole: &Attention) {
    let shape = &whole.out.shape;
    let [total, partial] = [(); 2].map(|()| graph.temporary(DType::F32, shape));
    let [total_lse, partial_lse] = [(); 2].map(|()| graph.temporary(DType::F32, &shape[..3]));
    let per_element = |lse: &View| lse.with_layout(lse.insert_axis(3, 1));
    for (index, mut piece) in pieces.enumerate() {
        if let Step::Attention(attention) = &mut piece {
            let (out, lse) =
                if index == 0 { (&total, &total_lse) } else { (&partial, &partial_lse) };
            (attention.out, attention.lse) = (out.clone(), Some(lse.clone()));
        }
        graph.push(piece);
        if index == 0 {
            continue;
        }
        graph.push(map(&total, |f| {
            let (old, new) = (f.load(&per_element(&total_lse)), f.load(&per_element(&partial_lse)));
            let weight = |own, other| sigmoid_of_difference(f, own, other);
            f.output() * weight(old, new) + f.load(&partial) * weight(new, old)
        }));
        graph.push(map(&total_lse, |f| {
            let (old, new) = (f.output(), f.load(&partial_lse));
            let top = old.binary(BinaryOp::Max, new);
            let sum = (old - top).unary(UnaryOp::Exp) + (new - top).unary(UnaryOp::Exp);
            top.equals(f.float(f32::NEG_INFINITY)).select(top, top + sum.unary(UnaryOp::Log))
        }));
    }
    graph.push(maps::convert(&total, &whole.out));
    if let Some(lse) = &whole.lse {
        graph.push(maps::convert(&total_lse, lse));
    }
}

/// `e^own / (e^own + e^other)`, which is 0 for a run that shows no key.
fn sigmoid_of_difference<'a>(f: &'a Formula, own: Term<'a>, other: Term<'a>) -> Term<'a> {
    let unseen = own.equals(f.float(f32::NEG_INFINITY));
    unseen.select(f.float(0.0), (own - other).unary(UnaryOp::Sigmoid))
}

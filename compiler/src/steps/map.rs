//! Maps and reductions.

use std::ops::Range;

use heapwise_backend::{Map, Op, Reduce, Step};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Steps, maps};
use smallvec::smallvec;

use super::{AxisNames, Pieces, Rules, primitive};
use crate::Pace;
use crate::splice::Splice;

impl Rules for Map {
    fn axis_names(&self) -> AxisNames {
        smallvec!["01234567"; self.inputs.len() + 1 + self.side_outputs.len()]
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        for counter in &mut self.counters {
            *counter = counter.narrow(usize::from(name - b'0'), run.start, run.len());
        }
    }

    fn flops(&self, _: Pace) -> f64 {
        self.out.len() as f64 * self.expr.nodes.len() as f64
    }

    /// One map for each output. They all read the old outputs, so they store theirs last.
    fn decompose(&self, steps: &mut Steps) {
        let sides = self.side_outputs.iter().map(|side| side.node);
        let nodes = [self.expr.nodes.len() - 1].into_iter().chain(sides);
        let mut stores = Vec::new();
        for (index, (out, node)) in self.outputs().zip(nodes).enumerate() {
            let is_read = self.expr.nodes.iter().any(|own| own.op == Op::Output(index));
            let target = if is_read { steps.temporary(out.dtype, &out.shape) } else { out.clone() };
            stores.extend(is_read.then(|| maps::convert(&target, out)));
            let mut single = Splice::new(target);
            let ids = single.append(self, |single, view| Some(single.load(view)));
            steps.push(Step::Map(single.finish(ids.expect("every load is given")[node])));
        }
        stores.into_iter().for_each(|store| steps.push(store));
    }
}

impl Rules for Reduce {
    fn axis_names(&self) -> AxisNames {
        self.terms.axis_names()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        self.terms.shift(name, run);
    }

    fn split(&self, steps: &mut Steps, name: u8, pieces: Pieces<'_>) {
        match self.terms.out.strides[usize::from(name - b'0')] {
            0 => merge_reductions(steps, pieces, self),
            _ => pieces.for_each(|piece| steps.push(piece)),
        }
    }

    fn flops(&self, pace: Pace) -> f64 {
        self.terms.flops(pace)
    }

    fn decompose(&self, _: &mut Steps) {
        primitive();
    }
}

/// The first piece writes the result, and each other is combined with that.
fn merge_reductions(steps: &mut Steps, pieces: Pieces<'_>, whole: &Reduce) {
    let total = whole.results();
    let partial = steps.temporary(total.dtype, &total.shape);
    for (index, mut piece) in pieces.enumerate() {
        if let Some(terms) = piece.elementwise_mut().filter(|_| index > 0) {
            let reduced = terms.out.shape.iter().enumerate().skip(total.rank());
            let spread =
                reduced.fold(partial.layout.clone(), |l, (axis, &n)| l.insert_axis(axis, n));
            terms.out = partial.with_layout(spread);
        }
        steps.push(piece);
        if index > 0 {
            steps.push(map(&total, |f| f.output().binary(whole.op.binary(), f.load(&partial))));
        }
    }
}

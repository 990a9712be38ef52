//! Rotary position embedding, with the norms before it and the KV cache writes after it.

use std::ops::Range;

use heapwise_backend::{
    Angles, Layout, Positions, RmsNorm, Rope, RopeLayout, RopePart, Scalar, Step, UnaryOp, View,
    WriteRows,
};
use heapwise_graph::expr::{ExprBuilder, ExprRef, map};
use heapwise_graph::steps::Steps;

use super::{AxisNames, Pieces, Rules, bytes_of, position_shift};

impl Rules for Rope {
    fn axis_names(&self) -> AxisNames {
        let mut names = AxisNames::new();
        if self.parts.iter().all(|part| part.norm.is_none() && !part.cached) {
            names.extend((self.positions != Positions::Tokens).then_some("bt"));
            names.extend_from_slice(match self.angles {
                Angles::Frequencies(_) => &["-"],
                Angles::Table { .. } => &["bt--", "bt--"],
            });
            names.extend(self.parts.iter().flat_map(|_| ["bth-", "bth-"]));
        }
        names
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        if let Positions::After { offset, .. } = &mut self.positions {
            *offset += position_shift(name, run);
        }
    }

    fn split(&self, steps: &mut Steps, name: u8, pieces: Pieces<'_>) {
        if name != b'h' || self.parts.len() == 1 {
            return pieces.for_each(|piece| steps.push(piece));
        }
        for part in &self.parts {
            steps.push(Step::Rope(Rope { parts: vec![part.clone()], ..self.clone() }));
        }
    }

    fn bytes_moved(&self, step: &Step) -> u64 {
        2 * bytes_of(&step.inputs())
    }

    fn decompose(&self, steps: &mut Steps) {
        for RopePart { x, norm, rotate, cached, out } in &self.parts {
            let mut rows = x.clone();
            if let Some(norm) = norm.clone() {
                let matrix = [x.len() / x.shape[3], x.shape[3]];
                let (heads, normed) =
                    (steps.reshape(x, &matrix), steps.temporary(x.dtype, &matrix));
                rows = normed.with_layout(Layout::dense(&x.shape));
                steps.push(Step::RmsNorm(RmsNorm { x: heads, norm, out: normed }));
            }
            if *rotate {
                let rotated =
                    if *cached { steps.temporary(x.dtype, &x.shape) } else { out.clone() };
                rotate_pairs(steps, self, &rows, &rotated);
                rows = rotated;
            }
            if let (true, Some(slots)) = (cached, &self.slots) {
                steps.write_slots(&rows, slots, &out.part(0, 0, 1));
            } else if let (true, Positions::After { past, offset }) = (cached, &self.positions) {
                let (start, offset, out) = (past.clone(), *offset, out.clone());
                steps.push(Step::WriteRows(WriteRows { rows, start, offset, out }));
            }
        }
    }
}

fn rotate_pairs(steps: &mut Steps, rope: &Rope, x: &View, out: &View) {
    let member = |view: &View, which: usize| {
        view.with_layout(match rope.layout {
            RopeLayout::HalfSplit => view.split_axis(3, 2).select(3, which),
            RopeLayout::Interleaved => view.split_axis(3, view.shape[3] / 2).select(4, which),
        })
    };
    for which in [0, 1] {
        steps.push(map(&member(out, which), |f| {
            let [cos, sin] = factors(f, rope, which);
            let own = f.load(&member(x, which)) * cos;
            let other = f.load(&member(x, 1 - which)) * sin;
            if which == 0 { own - other } else { own + other }
        }));
    }
}

/// The cosine and the sine for one member of each pair.
fn factors<'a>(f: &'a ExprBuilder, rope: &Rope, which: usize) -> [ExprRef<'a>; 2] {
    let frequencies = match &rope.angles {
        Angles::Frequencies(frequencies) => frequencies,
        Angles::Table { cos, sin } => {
            return [cos, sin].map(|table| f.load(&table.part(2, which, 1)));
        }
    };
    let position = match &rope.positions {
        Positions::Ids(ids) => f.load(&ids.leading(4)),
        Positions::After { past, offset } => {
            f.load(&past.leading(4)) + (f.index(1) + f.word(*offset as u32)).cast(Scalar::I32)
        }
        Positions::Tokens => f.index(1),
    };
    let angle = position.cast(Scalar::F32) * f.load(frequencies);
    [UnaryOp::Cos, UnaryOp::Sin].map(|function| angle.unary(function))
}

//! Flash attention.

use std::ops::Range;

use heapwise_backend::{Attention, AttentionGradient, BinaryOp, DType, Mask, Step, UnaryOp, View};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, LongSum, Pieces, Rules, bytes_of, halve, narrow, position_shift};
use crate::{Pace, Target};

impl Rules for Attention {
    fn axis_names(&self) -> AxisNames {
        let past = matches!(self.mask, Mask::Causal { past: Some(_), .. }).then_some("b");
        let bias = self
            .bias
            .iter()
            .flat_map(|bias| ["bthj"].into_iter().chain(bias.bounds.as_ref().map(|_| "bt-")));
        // The keys of a paged cache are cut by its table.
        let own: &[_] = match self.paging {
            Some(_) => &["bth-", "b-g-", "b-g-", "bj"],
            None => &["bth-", "bjg-", "bjg-"],
        };
        own.iter()
            .copied()
            .chain(past)
            .chain(self.lengths.as_ref().map(|_| "b"))
            .chain(bias)
            .chain(["bth-", "bth"])
            .collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        let each = self.paging.as_ref().filter(|_| name == b'j').map_or(1, |own| own.block_len);
        let shift = position_shift(name, run) * each as i32;
        if let Mask::Causal { offset, .. } = &mut self.mask {
            *offset += shift;
        }
        if let (b'j', Some(lengths)) = (name, &mut self.lengths) {
            lengths.offset += shift;
        }
        // They count from the ends of all the keys.
        if let (b'j', Some(bias)) = (name, &mut self.bias) {
            bias.bounds = None;
        }
    }

    fn split(&self, steps: &mut Steps, name: u8, pieces: Pieces<'_>) {
        let kv_heads = self.k.shape[2];
        match name {
            b'j' => merge_attention(steps, pieces, self),
            b'g' | b'h' if kv_heads > 1 => {
                let (whole, group) = (Step::Attention(self.clone()), self.q.shape[2] / kv_heads);
                for head in 0..kv_heads {
                    let keys = narrow(&whole, b'g', &(head..head + 1));
                    steps.push(narrow(&keys, b'h', &(head * group..(head + 1) * group)));
                }
            }
            _ => pieces.for_each(|piece| steps.push(piece)),
        }
    }

    fn flops(&self, pace: Pace) -> f64 {
        pace.matmul_flops(&self.q, 2 * self.keys())
    }

    fn bytes_moved(&self, step: &Step) -> u64 {
        if self.paging.is_none() {
            return bytes_of(&step.operands());
        }
        let cached = self.k.len() / self.k.shape[1] * self.keys();
        bytes_of(&[&self.q, &self.out]) + 2 * self.k.dtype.bytes(cached)
    }

    /// The batch and the tokens, and only then the keys, whose pieces need a merge.
    fn shorten(&self, steps: &mut Steps, step: &Step, _: &Target<'_>) -> bool {
        halve(steps, step, 0, 2) || halve(steps, step, 1, 2)
    }

    fn long_sum(&self) -> Option<LongSum> {
        Some(LongSum {
            operand: if self.paging.is_some() { 3 } else { 1 },
            axis: 1,
            terms_per_index: self.paging.as_ref().map_or(1, |own| own.block_len),
            is_f32: self.q.dtype == DType::F32,
            is_shared: self.q.shape[1] == 1,
        })
    }

    fn decompose(&self, steps: &mut Steps) {
        if self.paging.is_none() {
            return steps.attention(self);
        }
        let mut gathered = self.clone();
        steps.unpage(&mut gathered);
        steps.push(Step::Attention(gathered));
    }
}

impl Rules for AttentionGradient {
    fn axis_names(&self) -> AxisNames {
        std::iter::repeat_n("b", 9 + usize::from(self.mask.is_some())).collect()
    }

    fn flops(&self, pace: Pace) -> f64 {
        pace.matmul_flops(&self.cotangent, 7 * self.inputs[1].shape[1])
    }

    fn shorten(&self, steps: &mut Steps, step: &Step, _: &Target<'_>) -> bool {
        if !halve(steps, step, 0, 1) {
            self.decompose(steps);
        }
        true
    }

    fn rereads(&self) -> usize {
        4
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.attention_gradient(self);
    }
}

/// Attends to each run of keys, and weighs the results by their log-sum-exp.
fn merge_attention(steps: &mut Steps, pieces: Pieces<'_>, whole: &Attention) {
    let shape = &whole.out.shape;
    let [total, partial] = [(); 2].map(|()| steps.temporary(DType::F32, shape));
    let [total_lse, partial_lse] = [(); 2].map(|()| steps.temporary(DType::F32, &shape[..3]));
    let per_element = |lse: &View| lse.with_layout(lse.insert_axis(3, 1));
    for (index, mut piece) in pieces.enumerate() {
        if let Step::Attention(attention) = &mut piece {
            let (out, lse) =
                if index == 0 { (&total, &total_lse) } else { (&partial, &partial_lse) };
            (attention.out, attention.lse) = (out.clone(), Some(lse.clone()));
        }
        steps.push(piece);
        if index == 0 {
            continue;
        }
        steps.push(map(&total, |f| {
            let (old, new) = (f.load(&per_element(&total_lse)), f.load(&per_element(&partial_lse)));
            f.output() * old.softmax_share(new) + f.load(&partial) * new.softmax_share(old)
        }));
        steps.push(map(&total_lse, |f| {
            let (old, new) = (f.output(), f.load(&partial_lse));
            let top = old.binary(BinaryOp::Max, new);
            let sum = (old - top).unary(UnaryOp::Exp) + (new - top).unary(UnaryOp::Exp);
            top.equals(f.float(f32::NEG_INFINITY)).select(top, top + sum.unary(UnaryOp::Log))
        }));
    }
    steps.push(maps::convert(&total, &whole.out));
    if let Some(lse) = &whole.lse {
        steps.push(maps::convert(&total_lse, lse));
    }
}

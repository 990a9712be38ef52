//! The causal convolution of linear attention.

use std::ops::Range;

use heapwise_backend::{CausalConvolution, Layout, Map, ReduceOp, Scalar, Step};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, Rules, position_shift};

impl Rules for CausalConvolution {
    /// Pieces of the tokens run in order, each from the state that the last one left.
    fn axis_names(&self) -> AxisNames {
        ["btc", "c-", "b", "b-c", "btc"].into_iter().collect()
    }

    fn shift(&mut self, name: u8, run: &Range<usize>) {
        self.offset += position_shift(name, run);
    }

    fn rereads(&self) -> usize {
        2
    }

    /// Joins the state and `x`, and sums over a view of the windows.
    fn decompose(&self, steps: &mut Steps) {
        let Self { x, weight, past, offset, epilogue, state, out } = self;
        let [batch, tokens, channels] = [0, 1, 2].map(|axis| x.shape[axis]);
        let kept = state.shape[1];
        let joined = steps.temporary(x.dtype, &[batch, kept + tokens, channels]);
        steps.push(map(&joined.part(1, 0, kept), |f| {
            f.load(state).unless(!f.first_position(past, *offset).greater(0), 0.0)
        }));
        steps.push(map(&joined.part(1, kept, tokens), |f| {
            f.load(x).unless(f.position(past, *offset).less(0), 0.0)
        }));
        steps.push(map(state, |f| {
            let end = f.first_position(past, *offset) + f.long(tokens as i64);
            end.greater(0).select(f.load(&joined.part(1, tokens, kept)), f.output())
        }));

        let mut windows = joined.part(1, 0, tokens);
        windows.layout = windows.insert_axis(3, kept + 1);
        windows.layout.strides[3] = channels;
        let sums = steps.reduce((ReduceOp::Sum, Scalar::F32), &windows.shape, &[3], |f| {
            f.load(&windows) * f.load(weight)
        });
        let sums = sums.with_layout(Layout::dense(&out.shape));
        steps.push(match epilogue.clone() {
            Some(expr) => Step::Map(Map { expr, inputs: vec![sums; 2], ..Map::empty(out.clone()) }),
            None => maps::convert(&sums, out),
        });
    }
}

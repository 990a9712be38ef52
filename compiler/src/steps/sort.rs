//! Sorting.

use heapwise_backend::{Layout, Sort, Step};
use heapwise_graph::expr::map;
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, Rules, halve};
use crate::{Pace, Target};

impl Rules for Sort {
    fn axis_names(&self) -> AxisNames {
        ["r-"].into_iter().collect()
    }

    fn flops(&self, _: Pace) -> f64 {
        Pace::flops_of_bytes(2 * self.keys.dtype.bytes(self.keys.len()) * self.sweeps() as u64)
            as f64
    }

    /// The rows, and then the sizes of the merges. The CPU sorts a row at once.
    fn shorten(&self, steps: &mut Steps, step: &Step, target: &Target<'_>) -> bool {
        if halve(steps, step, 0, 1) {
            return true;
        }
        let Some(halves) = self.halves().filter(|_| !target.is_cpu) else { return false };
        halves.into_iter().for_each(|half| steps.push(Step::Sort(half)));
        true
    }

    /// Each round of a bitonic network is a map, from one copy of the keys to the other.
    fn decompose(&self, steps: &mut Steps) {
        let (rows, length) = (self.keys.shape[0], self.keys.shape[1]);
        let (mut from, mut to) =
            (self.keys.clone(), steps.temporary(self.keys.dtype, &[rows, length]));
        let powers = self.sizes.start().ilog2()..=self.sizes.end().ilog2();
        let rounds = powers.flat_map(|top| (0..top).rev().map(move |low| (1 << top, 1 << low)));
        for (size, distance) in rounds {
            let pairs =
                |layout: &Layout| layout.split_axis(1, length / distance / 2).split_axis(2, 2);
            let member = |which| from.with_layout(pairs(&from).narrow(2, which, 1));
            steps.push(map(&to.with_layout(pairs(&to)), |f| {
                let (first, second) = (f.load(&member(0)), f.load(&member(1)));
                let place = f.count(&pairs(&Layout::dense(&[length]).insert_axis(0, rows)));
                let is_clear = |bit: usize| (place & f.word(bit as u32)).equals(0);
                let wants_less = is_clear(distance).equals(is_clear(size));
                first.less(second).equals(wants_less).select(first, second)
            }));
            std::mem::swap(&mut from, &mut to);
        }
        if from.slot != self.keys.slot {
            steps.push(maps::convert(&from, &self.keys));
        }
    }
}

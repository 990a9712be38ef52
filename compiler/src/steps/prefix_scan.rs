//! Running totals.

use heapwise_backend::{PrefixScan, Scalar};
use heapwise_graph::steps::{Steps, maps};

use super::{AxisNames, Rules};

impl Rules for PrefixScan {
    fn axis_names(&self) -> AxisNames {
        ["o-i", "o-i"].into_iter().collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        let totals = steps.running_totals((self.op, Scalar::F32), &self.x, None);
        steps.push(maps::convert(&totals, &self.out));
    }
}

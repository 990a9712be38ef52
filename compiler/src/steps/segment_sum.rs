//! The sum of each segment of sorted rows.

use heapwise_backend::SegmentSum;
use heapwise_graph::steps::Steps;

use super::{AxisNames, Rules};

impl Rules for SegmentSum {
    fn axis_names(&self) -> AxisNames {
        AxisNames::new()
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.segment_sum(self);
    }
}

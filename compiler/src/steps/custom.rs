//! A user's own kernel, which `legalize::custom` cuts by rules of its own.

use heapwise_backend::Custom;
use heapwise_graph::steps::Steps;

use super::{AxisNames, Rules};

impl Rules for Custom {
    fn axis_names(&self) -> AxisNames {
        AxisNames::new()
    }

    fn decompose(&self, _: &mut Steps) {
        unreachable!("a device runs each kernel that it has loaded");
    }
}

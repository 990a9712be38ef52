//! Softmax and the norms.

use heapwise_backend::{Normalize, RmsNorm};
use heapwise_graph::steps::Steps;

use super::{AxisNames, Rules};

impl Rules for RmsNorm {
    fn axis_names(&self) -> AxisNames {
        ["r-", "-", "r-"].into_iter().collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.normalize(&self.into(), &[1]);
    }
}

impl Rules for Normalize {
    fn axis_names(&self) -> AxisNames {
        let vectors = self.weight.iter().chain(&self.bias).map(|_| "-");
        ["r-"].into_iter().chain(vectors).chain(["r-"]).collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.normalize(self, &[1]);
    }
}

//! Softmax and the norms.

use heapwise_backend::{GroupNorm, NormGradient, Normalize, RmsNorm, RowForm};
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

impl Rules for GroupNorm {
    fn axis_names(&self) -> AxisNames {
        let vectors = self.weight.iter().chain(&self.bias).map(|_| "g");
        ["bg"].into_iter().chain(vectors).chain(["bg"]).collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        let Self { x, eps, weight, bias, out } = self.clone();
        steps.normalize(&Normalize { x, form: RowForm::Standard, eps, weight, bias, out }, &[2, 3]);
    }
}

impl Rules for NormGradient {
    fn axis_names(&self) -> AxisNames {
        let weight = self.weight.iter().map(|_| "g");
        ["-g"; 2].into_iter().chain(weight).chain(["-g", "g", "g"]).collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        steps.norm_gradient(self);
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

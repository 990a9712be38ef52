//! The gather of a few taps for each element.

use heapwise_backend::Resample;

use super::{Params, Schedule, shape, thread_for_each, vector_width};
use crate::compiler::Variant;

impl Schedule {
    pub(super) fn resample(&mut self, Resample { x, ids, weights, out }: &Resample) {
        let ([_, outer, elements, inner], vector) = (shape(out), vector_width(4, [x, out]));
        let variant = Variant::new("resample")
            .define("T", x.dtype)
            .define("OUT", out.dtype)
            .define("VEC", vector)
            .define("WEIGHTED", weights.is_some());
        let count = out.len() / vector;
        let params = Params::default().view(x).view(ids).optional(weights.as_ref(), 3).view(out);
        let params = params.divisors([inner / vector, elements, outer]);
        self.launch(
            variant,
            thread_for_each(count),
            params.numbers([count, ids.shape[1], x.shape[2]]),
        );
    }
}

//! The sum of each segment of sorted rows.

use heapwise_backend::{DType, SegmentSum};

use super::{Params, Schedule, full_vector, shape, thread_for_each, vector_width};
use crate::compiler::Variant;

pub fn supports(step: &SegmentSum) -> bool {
    i32::try_from(step.rows.len()).is_ok()
}

impl Schedule {
    pub(super) fn segment_sum(&mut self, step: &SegmentSum) {
        let SegmentSum { rows, order, targets, out } = step;
        let ([count, width], chunk) = (shape(rows), step.chunk());
        let vector = vector_width(full_vector(out.dtype), [rows, out]);
        let leads = self.temporary(DType::F32, &[count.div_ceil(chunk), width]);
        for (are_leads, places) in [(true, leads.shape[0]), (false, count)] {
            let variant = (Variant::new("segment_sum").define("T", out.dtype))
                .define("VEC", vector)
                .define("LEADS", are_leads);
            let params = [rows, order, targets, &leads, out]
                .into_iter()
                .fold(Params::default(), Params::view);
            let tasks = places * width / vector;
            let params = params.divisors([width / vector]).numbers([tasks, count, chunk]);
            self.launch(variant, thread_for_each(tasks), params);
        }
    }
}

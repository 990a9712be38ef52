//! The sum of each segment of sorted rows.

use heapwise_backend::{DType, SegmentSum};

use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

impl Launcher<'_> {
    pub(super) fn segment_sum(&mut self, step: &SegmentSum) -> Option<Vec<Launch>> {
        let SegmentSum { rows, order, targets, out } = step;
        i32::try_from(rows.len()).ok()?;
        let ([count, width], chunk) = (shape(rows), step.chunk());
        let leads = self.scratch(0, DType::F32, &[count.div_ceil(chunk), width]);
        let start = |are_leads: bool, places: usize| {
            let mut launch = Launch::flat("fused/segment_sum", THREADS, places * width.div_ceil(4));
            launch.set("are_leads", are_leads).param("quads", width.div_ceil(4));
            launch.param("length", count).param("chunk", chunk);
            launch.input("rows", rows, 4).input("order", order, 1).input("targets", targets, 1);
            launch
        };
        let (mut first, mut second) = (start(true, leads.shape[0]), start(false, count));
        first.output("leads", &leads, 4);
        second.input("leads", &leads, 4).output("out", out, 4);
        Some(vec![first, second])
    }
}

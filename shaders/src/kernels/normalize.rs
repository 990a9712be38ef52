//! Softmax and the norms, along rows.

use heapwise_backend::Normalize;

use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

/// Longer rows are better spread over workgroups, as the step's parts do.
const MAX_COLUMNS: usize = 1 << 15;

impl Launcher<'_> {
    pub(super) fn normalize(&self, step: &Normalize) -> Option<Launch> {
        let [rows, columns] = shape(&step.x);
        if columns > MAX_COLUMNS {
            return None;
        }
        // With rows enough to fill the device, a thread takes more, and a reduction group combines less.
        let (octets, each) = (columns.div_ceil(8), if rows > 8 * self.units() { 4 } else { 1 });
        let reduction_group = self.reduction_group_size(octets.div_ceil(each));
        let held =
            octets.div_ceil(reduction_group).min(if self.capabilities.software { 1 } else { 4 });
        let threads = reduction_group.max(THREADS / 2);
        let mut launch =
            Launch::new("fused/normalize", threads, rows.div_ceil(threads / reduction_group));
        launch
            .reduction_group(self.capabilities, reduction_group)
            .set("form", step.form.name())
            .set("held", held);
        launch
            .set("loops", held * reduction_group < octets)
            .set("ragged", !columns.is_multiple_of(8));
        launch.param("rows", rows).param("columns", columns).param_f32("eps", step.eps);
        for (name, vector) in [("weight", &step.weight), ("bias", &step.bias)] {
            if let Some(vector) = vector {
                launch.set(name, true).input(name, vector, 8);
            }
        }
        launch.input("x", &step.x, 8).output("out", &step.out, 8);
        Some(launch)
    }
}

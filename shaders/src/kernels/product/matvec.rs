//! Products with few rows.

use heapwise_core::backend::Linear;

use super::{Tiling, start, weights};
use crate::kernels::{Launcher, shape};
use crate::launch::Launch;

impl Launcher<'_> {
    pub(super) fn matvec(&self, linear: &Linear) -> Launch {
        let [_, m, k] = shape(&linear.x);
        let octets = k.div_ceil(8);
        let rows = m.next_power_of_two().min(4);
        let gates = usize::from(linear.gate.is_some());
        let out_lanes = if gates == 1 || rows == 1 { 2 } else { 4 };
        let packed = weights(linear).chain([&linear.x]).all(|view| view.has_aligned_rows(8));
        // A driver may leave a thread's loads in sequence, so many threads beat many loads each,
        // until it takes longer to combine their sums: sooner where there are more rows.
        let (per_thread, largest) = if rows < 4 { (2, 128) } else { (4, 64) };
        let team = match linear.parts[0].weight.has_contiguous_rows() {
            true => self.team_size(1 << octets.div_ceil(per_thread).ilog2()).min(largest),
            // Neighbouring teams read neighbouring memory, so small teams waste less of it.
            false => self.team_size(octets).min(16),
        };
        let steps = octets.div_ceil(team);
        let most =
            if packed && !self.capabilities.software { 16 / (out_lanes << gates) } else { 1 };
        let unroll = steps.div_ceil(steps.div_ceil(most.min(8 / rows)));
        let threads = 128;
        let columns = threads / team * out_lanes;
        let tiling = Tiling { threads, rows, columns, in_lanes: 8, out_lanes };
        let mut launch = start("product/matvec", linear, &tiling, false);
        launch.team(self.capabilities, team).set("unroll", unroll);
        launch.set("ragged", !octets.is_multiple_of(team * unroll));
        if let Some(norm) = &linear.norm {
            launch.set("norm", true).input("norm", &norm.weight, 8).param_f32("eps", norm.eps);
        }
        launch
    }
}

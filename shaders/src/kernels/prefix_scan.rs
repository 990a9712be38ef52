//! Running totals along rows.

use heapwise_backend::{PrefixScan, ReduceOp};

use super::{Launcher, shape};
use crate::launch::Launch;

impl Launcher<'_> {
    pub(super) fn prefix_scan(&self, step: &PrefixScan) -> Option<Launch> {
        let [x, out] = step.rows_for_workgroups()?;
        let [rows, length] = shape(&x);
        let threads = length.div_ceil(8).next_power_of_two().clamp(32, 128);
        let mut launch = Launch::new("fused/prefix_scan", threads, rows);
        launch.set("multiplies", step.op == ReduceOp::Product).set("rounds", threads.ilog2());
        launch.param("octets", length.div_ceil(8)).input("x", &x, 8).output("out", &out, 8);
        Some(launch)
    }
}

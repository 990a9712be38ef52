//! The gated delta rule.

use heapwise_backend::DeltaRule;

use super::{Launcher, shape};
use crate::launch::Launch;

const THREADS: usize = 64;
/// The most groups of four elements of the state that a thread holds.
const MAX_QUADS: usize = 16;
/// lavapipe cuts a thread's loops off at 65,535 turns.
const MAX_TOKENS: usize = 1 << 15;

impl Launcher<'_> {
    pub(super) fn delta_rule(&self, step: &DeltaRule) -> Option<Launch> {
        let [batch, key_heads, group, rows, width] = shape(&step.state);
        let (tokens, quads) = (step.q.shape[1], width.div_ceil(4));
        // One token waits for the state to arrive, and many for each other's sums.
        let each = if tokens == 1 { 1 } else { 4 };
        let sharers = self.reduction_group_size(quads.div_ceil(each)).min(32);
        if quads > MAX_QUADS * sharers || tokens > MAX_TOKENS {
            return None;
        }
        let strips = rows.div_ceil(THREADS / sharers);
        let mut launch =
            Launch::new("fused/delta_rule", THREADS, batch * key_heads * group * strips);
        launch.reduction_group(self.capabilities, sharers).set("held", quads.div_ceil(sharers));
        launch.param("strips", strips).param("members", group).param("key_heads", key_heads);
        launch.param("rows", rows).param("quads", quads).param("tokens", tokens);
        launch.param_i32("offset", step.offset).param_f32("scale", step.scale);
        launch.input("q", &step.q, 4).input("k", &step.k, 4).input("v", &step.v, 1);
        launch.input("decay", &step.decay, 1).input("beta", &step.beta, 1);
        launch.input("past", &step.past, 1);
        launch.output("state", &step.state, 4).output("out", &step.out, 1);
        Some(launch)
    }
}

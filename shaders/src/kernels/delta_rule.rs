//! The gated delta rule.

use heapwise_backend::DeltaRule;

use super::{Launcher, shape};
use crate::launch::Launch;

const THREADS: usize = 64;
/// The most groups of four elements of the state that a thread holds.
const MAX_QUADS: usize = 16;
/// lavapipe cuts a thread's loops off at 65,535 turns.
const MAX_TOKENS: usize = 1 << 15;
/// The widest state whose chunk of keys a thread has the registers for.
const MAX_CHUNKED_QUADS: usize = 32;

/// A kernel, the threads that share a row, and the rows of a workgroup.
struct Tiling {
    kernel: &'static str,
    threads: usize,
    lanes: usize,
    rows: usize,
}

impl Launcher<'_> {
    /// The tiling of `delta_rule/chunks.wgsl`, if there are the tokens and the subgroups for it.
    fn in_chunks(&self, tokens: usize, quads: usize) -> Option<Tiling> {
        let sizes = self.capabilities.subgroups?;
        let lanes = sizes.min.min(16) as usize;
        let threads = lanes * lanes / 2;
        let suits = lanes >= 8 && sizes.max as usize <= threads && quads <= MAX_CHUNKED_QUADS;
        let tiling = Tiling { kernel: "delta_rule/chunks", threads, lanes, rows: lanes };
        (suits && tokens >= DeltaRule::MIN_CHUNKED_TOKENS).then_some(tiling)
    }

    pub(super) fn delta_rule(&self, step: &DeltaRule) -> Option<Launch> {
        let [batch, key_heads, group, rows, width] = shape(&step.state);
        let (tokens, quads) = (step.q.shape[1], width.div_ceil(4));
        let chunked = self.in_chunks(tokens, quads);
        let is_chunked = chunked.is_some();
        let tiling = chunked.unwrap_or_else(|| {
            // One token waits for the state to arrive, and many for each other's sums.
            let each = if tokens == 1 { 1 } else { 4 };
            let lanes = self.reduction_group_size(quads.div_ceil(each)).min(32);
            Tiling {
                kernel: "delta_rule/recurrent",
                threads: THREADS,
                lanes,
                rows: THREADS / lanes,
            }
        });
        if quads > MAX_QUADS * tiling.lanes || tokens > MAX_TOKENS {
            return None;
        }
        let strips = rows.div_ceil(tiling.rows);
        let mut launch =
            Launch::new(tiling.kernel, tiling.threads, batch * key_heads * group * strips);
        if is_chunked {
            launch.shader.subgroups = true;
        } else {
            launch.reduction_group(self.capabilities, tiling.lanes);
        }
        launch.set("lanes", tiling.lanes).set("held", quads.div_ceil(tiling.lanes));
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

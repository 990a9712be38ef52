//! Drawing tokens.

use heapwise_backend::{DType, Sample};

use super::{Launcher, shape};
use crate::launch::Launch;

/// The most groups of four logits that one thread goes through.
const MAX_QUADS_PER_THREAD: usize = 64;

impl Launcher<'_> {
    pub(super) fn sample(&mut self, step: &Sample) -> Vec<Launch> {
        let [rows, columns] = shape(&step.logits);
        let quads = columns.div_ceil(4);
        let threads = self.reduction_group_size(quads);
        // Short chunks while the device has room for them, but not a second launch to save little.
        let per_thread = (rows * quads).div_ceil(2 * self.units() * threads);
        let per_thread = if quads <= 4 * threads { 4 } else { per_thread };
        let chunk_quads = threads * per_thread.min(MAX_QUADS_PER_THREAD);
        let chunks = quads.div_ceil(chunk_quads);
        let summaries = (chunks > 1).then(|| self.scratch(0, DType::U32, &[rows, 4 * chunks]));
        let start = |groups, finishes: bool| {
            let mut launch = Launch::new("fused/sample", threads, groups);
            launch.reduction_group(self.capabilities, threads).set("finishes", finishes);
            launch.param("chunks", chunks).input("logits", &step.logits, 4);
            if finishes {
                launch.output("tokens", &step.tokens, 1).output("logprobs", &step.logprobs, 1);
            }
            launch
        };

        let greedy = step.noise.is_none();
        let mut scan = start(rows * chunks, summaries.is_none());
        scan.set("greedy", greedy).param("columns", columns).param("chunk_quads", chunk_quads);
        if let Some(noise) = &step.noise {
            scan.input("keys", &noise.keys, 1).param_f32("logit_scale", noise.logit_scale);
            scan.param_f32("noise_scale", noise.noise_scale);
        }
        let Some(summaries) = summaries else { return vec![scan] };
        scan.output("summaries", &summaries, 4);
        let mut merge = start(rows, true);
        merge.set("merges", true).input("summaries", &summaries, 4);
        vec![scan, merge]
    }
}

//! Sampling: many blocks summarise spans of a row, and one picks among them.

use heapwise_backend::{DType, Sample};

use super::{Params, Schedule, WARP, shape};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The columns that one thread holds.
const EACH: usize = 8;
/// The size of a `Candidate` in `sample.cuh`.
const CANDIDATE_WORDS: usize = 4;
/// Bounds the scratch memory, when there are very many rows.
const MAX_CANDIDATES: usize = 1 << 20;

impl Schedule {
    pub(super) fn sample(&mut self, sample: &Sample) {
        let [rows, columns] = shape(&sample.logits);
        let block_for = |items: usize| [items.next_power_of_two().clamp(WARP, 256), 1];
        let threads = block_for(columns.div_ceil(EACH));
        let spans = columns.div_ceil(EACH * threads[0]);
        let rows_at_once = rows.min(MAX_CANDIDATES / spans);
        let candidates = self.temporary(DType::U32, &[rows_at_once * spans * CANDIDATE_WORDS]);
        let (keys, [logit_scale, noise_scale]) = match &sample.noise {
            Some(noise) => (&noise.keys, [noise.logit_scale, noise.noise_scale]),
            None => (&sample.tokens, [0.0; 2]),
        };
        for first in (0..rows).step_by(rows_at_once) {
            let count = rows_at_once.min(rows - first);
            let [logits, keys, tokens, logprobs] =
                [&sample.logits, keys, &sample.tokens, &sample.logprobs]
                    .map(|view| view.with_layout(view.narrow(0, first, count)));

            let variant = Variant::new("sample_spans").define("T", logits.dtype);
            let params = Params::default().view(&logits).view(&keys).view(&candidates);
            let params = params.numbers([columns, sample.noise.is_none().into()]);
            let params = params.word(logit_scale).word(noise_scale);
            let geometry = Geometry { blocks: [count, spans], threads };
            self.launch(variant.define("EACH", EACH), geometry, params);

            let variant = Variant::new("sample_pick").define("T", logits.dtype);
            let params = Params::default().view(&logits).view(&candidates);
            let params = params.view(&tokens).view(&logprobs).numbers([spans]);
            self.launch(
                variant,
                Geometry { blocks: [count, 1], threads: block_for(spans) },
                params,
            );
        }
    }
}

//! The gated delta rule.

use heapwise_backend::DeltaRule;

use super::{Params, Schedule, WARP, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

const THREADS: usize = 128;
/// The most elements of the state that a thread holds.
const MAX_HELD: usize = 16;
/// The lanes that share two rows in `delta_rule_chunks.cu`, and the widest state whose chunk of keys they
/// have the registers for.
const CHUNK_LANES: usize = 16;
const MAX_CHUNKED_WIDTH: usize = 128;

pub fn supports(step: &DeltaRule) -> bool {
    step.q.shape[3] <= MAX_HELD * WARP
}

impl Schedule {
    pub(super) fn delta_rule(&mut self, step: &DeltaRule) {
        let DeltaRule { q, k, v, decay, beta, past, offset, scale, state, out } = step;
        let ([batch, key_heads, group, rows, width], tokens) = (shape(state), q.shape[1]);
        let vector = vector_width(4, [q, k, state]);
        let is_chunked =
            tokens >= DeltaRule::MIN_CHUNKED_TOKENS && width <= MAX_CHUNKED_WIDTH && vector > 1;
        // One token waits for the state to arrive, and many for each other's sums.
        let each = if tokens == 1 { 4 } else { 8 };
        let (kernel, lanes, own_rows) = match is_chunked {
            true => ("delta_rule_chunks", CHUNK_LANES, 2),
            false => ("delta_rule", width.div_ceil(each).next_power_of_two().min(WARP), 1),
        };
        let strips = rows.div_ceil(THREADS / lanes * own_rows);
        let variant = Variant::new(kernel)
            .define("ROWS", own_rows)
            .define("T", q.dtype)
            .define("DECAY", decay.dtype)
            .define("BETA", beta.dtype)
            .define("LANES", lanes)
            .define("VEC", vector)
            .define("HELD", width.div_ceil(lanes * vector));
        let views = [q, k, v, decay, beta, past, state, out];
        let params = views.into_iter().fold(Params::default(), Params::view);
        let params = params.numbers([tokens, key_heads, group, rows, width, strips]);
        let blocks = [batch * key_heads * group * strips, 1];
        let geometry = Geometry { blocks, threads: [THREADS, 1] };
        self.launch(variant, geometry, params.word(*offset).word(*scale));
    }
}

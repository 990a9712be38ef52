//! The backward pass of flash attention.

use heapwise_backend::{AttentionGradient, DType, GradientPass, View};

use super::{Params, Schedule, Target, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The widest head whose rows and sums fit in a warp's registers.
const MAX_WIDTH: usize = 128;
/// `ROWS` and `THREADS` in `attention_gradient.cu`.
const ROWS: usize = 64;
const THREADS: usize = 128;

pub fn supports(target: Target, step: &AttentionGradient) -> bool {
    let AttentionGradient { inputs, cotangent, gradients, .. } = step;
    target.multiplies(cotangent.dtype)
        && cotangent.shape[3] <= MAX_WIDTH
        && vector_width(8, inputs.iter().chain([cotangent]).chain(gradients)) > 1
}

impl Schedule {
    /// Finds how much a mask shows in each tile of `ROWS` queries and keys.
    fn mask_tiles(&mut self, mask: &View) -> View {
        let [batch, tokens, heads, keys] = shape(mask);
        let distinct = |axis: usize| if mask.strides[axis] == 0 { 1 } else { mask.shape[axis] };
        let counts = [distinct(0), distinct(1).div_ceil(ROWS), distinct(2), keys.div_ceil(ROWS)];
        let tiles = self.temporary(DType::U32, &counts);
        let params = Params::default().view(mask).view(&tiles);
        let params = params.divisors([counts[3], counts[2], counts[1]]).numbers([tokens, keys]);
        let variant =
            Variant::new("attention_mask_tiles").define("PACKED", vector_width(16, [mask]) > 1);
        self.launch(variant, Geometry { blocks: [tiles.len(), 1], threads: [4 * ROWS, 1] }, params);
        tiles.with_layout(tiles.repeat(&[batch, tokens.div_ceil(ROWS), heads, counts[3]]))
    }

    pub(super) fn attention_gradient(&mut self, step: &AttentionGradient) {
        let [q, k, _] = &step.inputs;
        let padded = q.shape[3].next_multiple_of(16);
        let bytes = |rows: usize| 4 * rows * (padded + 8) * size_of::<u16>();
        let at_a_time = if bytes(64) < self.target.shared_bytes() - 1024 { 64 } else { 32 };
        let tiles = step.mask.as_ref().map(|mask| self.mask_tiles(mask));
        for GradientPass { by_keys, own, others, band, outputs } in step.passes() {
            let [batch, rows, heads, width] = shape(own[0]);
            let mut variant = (Variant::new("attention_gradient").define("T", q.dtype))
                .define("BY_KEYS", by_keys)
                .define("MASKED", step.mask.is_some())
                .define("WIDTH", padded)
                .define("STEP", at_a_time);
            variant.shared_bytes = bytes(at_a_time);
            let views = own.into_iter().chain(others).chain([&step.lse, &step.expected]);
            let params = (views.fold(Params::default(), Params::view))
                .optional(step.mask.as_ref(), 4)
                .optional(tiles.as_ref(), 4)
                .view(&outputs[0])
                .optional(outputs.get(1), 4)
                .divisors([batch, heads, q.shape[2] / k.shape[2]])
                .numbers([rows, others[0].shape[1], width])
                .word(*band.start())
                .word(*band.end())
                .word(step.scale);
            let blocks = [batch * heads * rows.div_ceil(ROWS), 1];
            self.launch(variant, Geometry { blocks, threads: [THREADS, 1] }, params);
        }
    }
}

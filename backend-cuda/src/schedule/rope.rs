//! Rotary position embedding, with its norms and cache writes, in one launch.

use heapwise_backend::{Angles, DType, Positions, Rope, RopeLayout, View};

use super::{Params, Schedule, WARP, common_dtype, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The widest head that fits in a warp's registers.
const MAX_WIDTH: usize = 1024;
const THREADS: usize = 128;
const MAX_PARTS: usize = 3;

fn norm_weights(rope: &Rope) -> impl Iterator<Item = &View> {
    rope.parts.iter().filter_map(|part| Some(&part.norm.as_ref()?.weight))
}

pub fn supports(rope: &Rope) -> bool {
    rope.parts[0].x.shape[3] <= MAX_WIDTH && common_dtype(norm_weights(rope), DType::F32).is_some()
}

impl Schedule {
    pub(super) fn rope(&mut self, rope: &Rope) {
        let dtype = rope.parts[0].x.dtype;
        let [batch, tokens, _, width] = shape(&rope.parts[0].x);
        let pairs = width / 2;
        let heads: usize = rope.parts.iter().map(|part| part.x.shape[2]).sum();
        let (positions, offset, advance) = match &rope.positions {
            Positions::After { past, offset } => {
                (Some(past.with_layout(past.insert_axis(1, tokens))), *offset, 1)
            }
            Positions::Ids(ids) => (Some(ids.clone()), 0, 0),
            Positions::Tokens => (None, 0, 1),
        };
        let (frequencies, cos, sin) = match &rope.angles {
            Angles::Frequencies(frequencies) => (Some(frequencies), None, None),
            Angles::Table { cos, sin } => (None, Some(cos), Some(sin)),
        };

        // A few heads are done soonest with little work for each lane, and many with wide loads.
        let few = batch * tokens * heads <= 4 * self.target.multiprocessors;
        let constants = || norm_weights(rope).chain(frequencies);
        let tensors = rope.parts.iter().flat_map(|part| [&part.x, &part.out]);
        let wanted = if few { 2 } else { 4 };
        let wanted = if pairs.is_multiple_of(wanted) { wanted } else { 1 };
        let vector = vector_width(wanted, tensors.chain(constants()));
        let lanes = (pairs / vector).next_power_of_two().min(WARP);
        let variant = Variant::new("rope")
            .define("T", dtype)
            .define("NORM", norm_weights(rope).next().map_or(dtype, |weight| weight.dtype))
            .define("POSITION", positions.as_ref().map_or(DType::I32, |view| view.dtype))
            .define("TABLE", cos.map_or(DType::F32, |view| view.dtype))
            .define("HAS_TABLE", cos.is_some())
            .define("PAGED", rope.slots.is_some())
            .define("VEC", vector)
            .define("CHUNKS", pairs.div_ceil(lanes * vector))
            .define("INTERLEAVED", rope.layout == RopeLayout::Interleaved);

        let fetch_early = self.never_written(constants());
        let mut params = Params::default().optional(positions.as_ref(), 2);
        params = params.optional(rope.slots.as_ref(), 2).optional(frequencies, 1);
        params = params.optional(cos, 4).optional(sin, 4);
        params = params.divisors([tokens, heads]).numbers([batch, pairs, fetch_early.into()]);
        params = params.word(offset).word(advance);
        let mut first_head = 0;
        for number in 0..MAX_PARTS {
            // An absent part starts past the last head.
            let part = rope.parts.get(number);
            let norm = part.and_then(|part| part.norm.as_ref());
            let capacity = part.filter(|part| part.cached).map_or(0, |part| part.out.shape[1]);
            params = params
                .optional(part.map(|part| &part.x), 4)
                .optional(norm.map(|norm| &norm.weight), 1)
                .optional(part.map(|part| &part.out), 4)
                .word(norm.map_or(0.0, |norm| norm.eps))
                .numbers([first_head, part.is_some_and(|part| part.rotate).into(), capacity]);
            first_head += part.map_or(0, |part| part.x.shape[2]);
        }
        let heads_in_block = THREADS / lanes;
        let blocks = [(batch * tokens * heads).div_ceil(heads_in_block), 1];
        self.launch(variant, Geometry { blocks, threads: [lanes, heads_in_block] }, params);
    }
}

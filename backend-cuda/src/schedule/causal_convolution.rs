//! The causal convolution of linear attention.

use heapwise_backend::CausalConvolution;

use super::expr::statements;
use super::{Params, Schedule, shape, thread_for_each, vector_width};
use crate::compiler::Variant;

/// The tokens of a thread.
const RUN: usize = 8;

pub fn supports(step: &CausalConvolution) -> bool {
    step.state.shape[1] <= RUN
}

impl Schedule {
    pub(super) fn causal_convolution(&mut self, step: &CausalConvolution) {
        let CausalConvolution { x, weight, past, offset, epilogue, state, out } = step;
        let [batch, tokens, channels] = shape(x);
        // One token has too little work to fill the device with vectors.
        let (run, vector) =
            if tokens == 1 { (1, 1) } else { (RUN, vector_width(4, [x, state, out])) };
        let variant = Variant::new("causal_convolution")
            .define("T", x.dtype)
            .define("WEIGHT", weight.dtype)
            .define("TAPS", weight.shape[1])
            .define("RUN", run)
            .define("VEC", vector)
            .define("EPILOGUE", epilogue.as_ref().map_or(String::new(), statements));
        let (vectors, runs) = (channels / vector, tokens.div_ceil(run));
        let count = batch * runs * vectors;
        let params =
            [x, weight, past, state, out].into_iter().fold(Params::default(), Params::view);
        let params = params.divisors([vectors, runs]);
        let params = params.numbers([count, tokens, self.never_written([weight]).into()]);
        self.launch(variant, thread_for_each(count), params.word(*offset));
    }
}

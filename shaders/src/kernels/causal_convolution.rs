//! The causal convolution of linear attention.

use heapwise_backend::CausalConvolution;

use super::shape;
use crate::launch::Launch;

const THREADS: usize = 64;
/// The tokens of a thread.
const RUN: usize = 8;

pub(super) fn causal_convolution(step: &CausalConvolution) -> Option<Launch> {
    let CausalConvolution { x, weight, past, offset, epilogue, state, out } = step;
    let ([batch, tokens, channels], [_, taps]) = (shape(x), shape(weight));
    if taps - 1 > RUN {
        return None;
    }
    let (quads, runs) = (channels.div_ceil(4), tokens.div_ceil(RUN));
    let mut launch = Launch::flat("fused/causal_convolution", THREADS, batch * runs * quads);
    launch.set("taps", taps).set("run", RUN).param("quads", quads).param("runs", runs);
    launch.param("tokens", tokens).param_i32("offset", *offset);
    if let Some(expr) = epilogue {
        super::expr::describe_function(&mut launch, expr, 2);
        launch.set("has_epilogue", true);
    }
    launch.input("x", x, 4).input("weight", &weight.with_layout(weight.transpose(0, 1)), 4);
    launch.input("past", past, 1).output("state", state, 4).output("out", out, 4);
    Some(launch)
}

//! convolution: out[b, o, r, c] = weight[o, :] · windows[b, the group of o, r, c, :, :]
//!
//! `depthwise` takes those whose outputs read one channel each, and `implicit` the rest.

mod depthwise;
mod implicit;

use heapwise_backend::Convolution;

use super::Phases;
use crate::simd::Isa;

pub fn supports(step: &Convolution) -> bool {
    !step.is_depthwise() || depthwise::supports(step)
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Convolution) {
    if step.is_depthwise() {
        depthwise::add(phases, isa, step)
    } else {
        implicit::add(phases, isa, step)
    }
}

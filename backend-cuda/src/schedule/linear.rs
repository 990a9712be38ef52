//! Chooses among the kernels for a linear layer, and holds what they share.

use heapwise_backend::{DType, Linear, View};

use super::expr::statements;
use super::{Schedule, Target, common_dtype, gemm, matmul, matvec};
use crate::compiler::Variant;

pub const MAX_PARTS: usize = 3;

pub fn supports(target: Target, linear: &Linear) -> bool {
    if matvec::supports(target, linear) {
        // With so few rows a map costs little, and the GEMM's tiles would be mostly empty.
        return linear.epilogue.is_none();
    }
    gemm::supports(target, linear) || matmul::is_one_product(linear)
}

/// The weight of each part, and then the gate's.
pub fn weights(linear: &Linear) -> impl Iterator<Item = &View> {
    linear.parts.iter().map(|part| &part.weight).chain(linear.gate.iter().map(|gate| &gate.weight))
}

pub fn addend_dtype(linear: &Linear) -> Option<DType> {
    common_dtype(linear.parts.iter().flat_map(|part| &part.addend), linear.x.dtype)
}

/// Defines the dtypes and the epilogue.
pub fn specialise(variant: Variant, linear: &Linear) -> Variant {
    let Linear { x, gate, parts, .. } = linear;
    variant
        .define("X", x.dtype)
        .define("ADDEND", addend_dtype(linear).unwrap_or(x.dtype))
        .define("OUT", parts[0].out.dtype)
        .define("GATED", gate.is_some())
        .define("EPILOGUE", linear.expr().map_or(String::new(), statements))
}

impl Schedule {
    pub(super) fn linear(&mut self, linear: &Linear) {
        let has_gemm = gemm::supports(self.target, linear);
        let shares_gemm = has_gemm && self.is_lone_step && linear.x.shape[0] > 16;
        if matvec::supports(self.target, linear) && !shares_gemm {
            self.matvec(linear);
        } else if has_gemm {
            self.gemm(linear);
        } else {
            self.linear_as_product(linear);
        }
    }
}

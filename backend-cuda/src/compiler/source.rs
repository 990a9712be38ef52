//! The kernels' source files, and their variants.

use std::fmt::{Display, Write};

/// A file of `kernels/`. A `.cu` file holds one kernel, which has the file's name.
#[derive(Debug)]
pub struct File {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! files {
    ($($name:literal),*) => {
        &[$(File { name: $name, text: include_str!(concat!("../../kernels/", $name)) }),*]
    };
}

/// Every file. The compiler sees them all as headers, and a variant includes its own.
pub const FILES: &[File] = files![
    "attention.cuh",
    "attention_gradient.cu",
    "attention_mask_tiles.cu",
    "attention_groups.cu",
    "attention_merge.cu",
    "attention_rows.cu",
    "attention_tiles.cu",
    "blocks.cuh",
    "causal_convolution.cu",
    "common.cuh",
    "convolution.cu",
    "copy_rows.cu",
    "decode.cu",
    "delta_rule.cu",
    "delta_rule.cuh",
    "delta_rule_chunks.cu",
    "depthwise.cu",
    "epilogue.cuh",
    "experts.cuh",
    "experts_integers.cu",
    "experts_matvec.cu",
    "experts_route.cu",
    "experts_sort.cu",
    "experts_tiles.cu",
    "expr.cuh",
    "gather.cu",
    "gemm.cu",
    "integers.cuh",
    "linear.cuh",
    "map.cu",
    "matvec.cu",
    "matvec_blocks.cu",
    "matvec_integers.cu",
    "matvec_tiles.cu",
    "normalize.cu",
    "prefix_scan.cu",
    "ptx.cuh",
    "reduce.cu",
    "reduce.cuh",
    "reduce_across.cu",
    "resample.cu",
    "rope.cu",
    "sample.cuh",
    "sample_pick.cu",
    "sample_spans.cu",
    "scalar.cuh",
    "scatter.cu",
    "segment_sum.cu",
    "sort.cu",
    "tma.cuh",
    "warp_groups.cuh",
    "weight_ring.cuh",
    "windows.cuh",
    "write_rows.cu"
];

/// A kernel with values for its macros: the unit of compilation and caching.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variant {
    pub kernel: &'static str,
    definitions: String,
    /// The dynamic shared memory of each block.
    pub shared_bytes: usize,
}

impl Variant {
    pub fn new(kernel: &'static str) -> Self {
        Self { kernel, definitions: String::new(), shared_bytes: 0 }
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        let _ = writeln!(self.definitions, "#define {name} {value}");
        self
    }

    /// The translation unit, in which the macros come too late to change the common header. It
    /// fails to compile unless `PARAMS_BYTES` is the size of the kernel's parameters.
    pub fn text(&self) -> String {
        format!(
            "#include \"common.cuh\"\n{}#include \"{}.cu\"\n\
             static_assert(sizeof(Params) == PARAMS_BYTES);\n",
            self.definitions, self.kernel
        )
    }
}

//! Each ONNX op, as ops of the engine. A file has a family of them, and a table that names them.

/// Makes a table of ops. Each row's expression reads the [`Call`] `c`, and gives a result whose
/// value is [`Results`].
macro_rules! ops {
    ($c:ident: $($name:expr => $body:expr,)*) => {
        pub const OPS: &[$crate::ops::Op] = &[$(
            $crate::ops::Op {
                name: $name,
                run: |$c| Ok($crate::ops::Results::into_list($body?)),
            },
        )*];
    };
}

mod attention;
mod call;
mod convolution;
mod create;
mod detection;
mod elementwise;
mod fold;
mod gather;
mod linear_attention;
mod losses;
mod matmul;
mod microsoft;
mod norms;
mod packing;
mod pooling;
mod quantized;
mod random;
mod rearrange;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod scatter;
mod select;
mod sequences;
mod shapes;
mod signal;
pub mod spelled;
mod support;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use call::{Call, Outcome, Stop};
use heapwise_core::Tensor;
pub use microsoft::{Packed, WIDENED};
pub use random::NEXT_KEY;
pub use sequences::{COUNT_TURNS, MAPPED_ITEM, STACK_TURNS};
pub use shapes::reshaped;
pub use support::unsupported_uses;

use crate::code::{ABSENT, Node, Slot};
use crate::values::{Array, Held};

pub struct Op {
    /// With its domain, unless that is the standard one. Those of our own start with `#`.
    pub name: &'static str,
    run: fn(&Call<'_>) -> Outcome<Vec<Held>>,
}

impl Op {
    /// Whether only the linker and the loader may use it.
    pub fn is_internal(&self) -> bool {
        self.name.starts_with('#')
    }
}

const FAMILIES: &[(&str, &[Op])] = &[
    ("Elementwise", elementwise::OPS),
    ("Shapes", shapes::OPS),
    ("Shapes", rearrange::OPS),
    ("Creation", create::OPS),
    ("Creation", random::OPS),
    ("Reductions", reductions::OPS),
    ("Indices", gather::OPS),
    ("Indices", scatter::OPS),
    ("Indices", select::OPS),
    ("Linear algebra", matmul::OPS),
    ("Norms and losses", norms::OPS),
    ("Norms and losses", losses::OPS),
    ("Convolutions and pools", convolution::OPS),
    ("Convolutions and pools", pooling::OPS),
    ("Images", resize::OPS),
    ("Images", sampling::OPS),
    ("Images", detection::OPS),
    ("Attention and recurrence", attention::OPS),
    ("Attention and recurrence", linear_attention::OPS),
    ("Attention and recurrence", recurrent::OPS),
    ("Signals", signal::OPS),
    ("Quantisation", quantized::OPS),
    ("Quantisation", packing::OPS),
    ("Sequences and optionals", sequences::OPS),
    ("com.microsoft", microsoft::attention::OPS),
    ("com.microsoft", microsoft::layers::OPS),
    ("com.microsoft", microsoft::quantized::OPS),
];

/// Those that the linker turns into constants and jumps.
const LINKED: [(&str, &str); 5] = [
    ("Creation", "Constant"),
    ("Control flow", "If"),
    ("Control flow", "Loop"),
    ("Control flow", "Scan"),
    ("Control flow", "SequenceMap"),
];

/// Every op that a model may have, in order, with the name of its family.
pub fn supported_ops() -> Vec<(&'static str, &'static str)> {
    let public = FAMILIES.iter().flat_map(|(family, ops)| {
        ops.iter().filter(|op| !op.is_internal()).map(|op| (*family, op.name))
    });
    let mut all = Vec::from_iter(public.chain(LINKED));
    all.sort_unstable();
    all
}

pub fn find(name: &str) -> Option<&'static Op> {
    static BY_NAME: LazyLock<BTreeMap<&str, &Op>> = LazyLock::new(|| {
        FAMILIES.iter().flat_map(|(_, ops)| *ops).map(|op| (op.name, op)).collect()
    });
    BY_NAME.get(name).copied()
}

/// An op that our own code names.
pub fn named(name: &str) -> &'static Op {
    find(name).expect("a table has it")
}

/// Where an op finds the two results of its prelude among its inputs.
pub const PRELUDE: usize = 8;

/// The op that runs first, on the same inputs. It counts the elements of a result whose shape
/// depends on the data, so that the host reads only that count. Or it takes a random key.
pub fn prelude_of(node: &Node) -> Option<&'static Op> {
    Some(named(match node.op.name {
        "NonZero" | "Compress" => select::COUNT_NONZERO,
        "Unique" => select::COUNT_UNIQUE,
        "NonMaxSuppression" => detection::SUPPRESS,
        detection::SUPPRESS => detection::COUNT_CANDIDATES,
        "RoiAlign" if node.int("sampling_ratio").unwrap_or(0) <= 0 => detection::COUNT_SAMPLES,
        "Dropout" if node.input(2) == ABSENT => return None,
        name if name != NEXT_KEY && random::OPS.iter().any(|op| op.name == name) => NEXT_KEY,
        _ => return None,
    }))
}

/// Whether it expands a weight, which is then done in each run, so that the weight stays small.
pub fn dequantizes(op: &Op) -> bool {
    matches!(op.name, "DequantizeLinear" | microsoft::GATHER_BLOCKS)
}

/// Whether it takes constants of 4-bit integers, which the loader widens to bytes.
pub fn takes_4_bits(op: &Op) -> bool {
    dequantizes(op) || op.name == "Cast"
}

/// The input that is multiplied as `[k, n]`.
pub fn weight_by_columns(node: &Node) -> Option<Slot> {
    let is_plain_gemm = node.op.name == "Gemm" && node.int("transB").unwrap_or(0) == 0;
    let is_matmul = matches!(node.op.name, "MatMul" | "MatMulInteger" | "com.microsoft.Attention");
    (is_plain_gemm || is_matmul).then(|| node.input(1))
}

/// The inputs that are KV caches of the shape `[batch, heads, tokens, width]`, which it writes to.
pub fn caches_of(node: &Node) -> &[Slot] {
    let places = match node.op.name {
        microsoft::GROUP_QUERY_ATTENTION => 3..5,
        _ => 0..0,
    };
    node.inputs.get(places).unwrap_or_default()
}

/// What an op may give.
trait Results {
    fn into_list(self) -> Vec<Held>;
}

macro_rules! single_results {
    ($($ty:ty),*) => {$(
        impl Results for $ty {
            fn into_list(self) -> Vec<Held> {
                vec![self.into()]
            }
        }
    )*};
}

single_results!(Tensor, Array, Held);

impl<T: Into<Held>> Results for Vec<T> {
    fn into_list(self) -> Vec<Held> {
        self.into_iter().map(Into::into).collect()
    }
}

//! The largest models that are read. `docs/onnx.md` states them.

/// Protobuf's own limit. A larger model keeps its weights as external data.
pub const MAX_FILE_BYTES: usize = i32::MAX as usize;
/// Of the protobuf fields that are read, and of the inputs, outputs and attributes of all nodes.
pub const MAX_FIELDS: usize = 1 << 22;
/// With subgraphs, and with each function counted wherever it is called.
pub const MAX_NODES: usize = 250_000;
/// Of subgraphs and function calls inside one another.
pub const MAX_NESTING: usize = 24;
/// The engine's limit on the axes of a tensor.
pub const MAX_RANK: usize = 8;
/// The opsets of the standard domain whose ops are known.
pub const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

/// The number of elements of a shape, unless that or the product of some of its lengths overflows.
pub fn volume(shape: &[usize]) -> Option<usize> {
    let most = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length.max(1)))?;
    isize::try_from(most).ok()?;
    Some(if shape.contains(&0) { 0 } else { most })
}

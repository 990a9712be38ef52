//! The checks that ops make of their operands. Each failure says what is wrong, and what is needed.

use heapwise_backend::{DType, Layout, MAX_RANK};
use smallvec::smallvec;

use crate::dim::lengths;
use crate::{Dim, Shape, Type, Types};

/// The most elements in a shape, counting an empty axis as 1. No offset or size can overflow.
const MAX_ELEMENTS: u64 = if usize::BITS < 64 { i32::MAX as u64 } else { 1 << 56 };

/// The most elements that an op looks rows up among. It bounds the pieces that the op is cut into.
const MAX_INDEXED: u64 = 1 << 44;

/// The longest line that can be padded to a power of two and still be counted with an `i32`.
const MAX_SORTED: usize = 1 << 30;

pub type Checked<T = ()> = Result<T, String>;

/// Returns the problem unless a condition holds.
macro_rules! require {
    ($holds:expr, $($problem:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($problem)*));
        }
    };
}

/// The dtypes that an op takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DTypeClass {
    Any,
    Numbers,
    Floats,
    Integers,
    /// Integers and bool.
    Bits,
    Bool,
}

impl DTypeClass {
    pub fn check(self, dtype: DType) -> Checked {
        let (holds, wanted) = match self {
            Self::Any => return Ok(()),
            Self::Numbers => (dtype != DType::Bool, "floats or integers"),
            Self::Floats => (dtype.is_float(), "f32, f16 or bf16"),
            Self::Integers => (dtype.is_integer(), "integers"),
            Self::Bits => (!dtype.is_float(), "integers or bool"),
            Self::Bool => (dtype == DType::Bool, "bool"),
        };
        require!(holds, "it takes {wanted}, not {dtype}; convert with `astype`");
        Ok(())
    }
}

/// The types of an op with one result.
pub fn one(dtype: DType, shape: &[Dim]) -> Checked<Types> {
    Ok(smallvec![Type::new(dtype, shape)])
}

pub fn floats(inputs: &[&Type]) -> Checked {
    inputs.iter().try_for_each(|input| DTypeClass::Floats.check(input.dtype))
}

pub fn shape(shape: &[usize]) -> Checked {
    let rank = shape.len();
    require!(rank <= MAX_RANK, "a tensor has at most {MAX_RANK} axes, not {rank}");
    let count = shape.iter().fold(1u64, |count, &axis| count.saturating_mul(axis.max(1) as u64));
    require!(
        count <= MAX_ELEMENTS,
        "the shape {shape:?} is past the limit of {MAX_ELEMENTS} elements"
    );
    Ok(())
}

pub fn plain(dtype: DType) -> Checked {
    require!(
        !dtype.is_quantized(),
        "{dtype} is only for the weights of `nn::linear` and `nn::embedding`; `astype` makes floats \
         of it, and `Tensor::quantize` or `Tensor::from_bytes` makes it"
    );
    Ok(())
}

/// The rows of a quantised tensor are contiguous, and made of whole blocks.
pub fn blocks(dtype: DType, layout: &Layout) -> Checked {
    let block = dtype.block_len();
    require!(
        block == 1 || layout.rank() > 0 && (layout.is_empty() || layout.has_aligned_rows(block)),
        "the last axis of {dtype} must be made of whole blocks of {block}"
    );
    Ok(())
}

/// The same, of a dense tensor of this shape.
pub fn packed_rows(dtype: DType, shape: &[Dim]) -> Checked {
    blocks(dtype, &Layout::dense(&Vec::from_iter(shape.last().map(|width| width.get()))))
}

/// For an axis that kernels count along with an `i32`.
pub fn countable(name: &str, length: impl Into<Dim>) -> Checked {
    let length = length.into().get();
    require!(i32::try_from(length).is_ok(), "{name} is {length}, past the limit of {}", i32::MAX);
    Ok(())
}

/// An axis that may count from the end, as an index among `rank` axes.
pub fn axis(rank: usize, axis: isize) -> Checked<usize> {
    let index = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
    let missing = || format!("there is no axis {axis} in a tensor of {rank} axes");
    index.filter(|&index| index < rank).ok_or_else(missing)
}

/// For an axis whose indices an op looks up or sorts.
pub fn indexable(dims: &[Dim], axis: usize) -> Checked {
    let lengths = lengths(dims);
    shape(&lengths)?;
    countable("the length of the axis", lengths[axis])?;
    require!(
        lengths.iter().product::<usize>() as u64 <= MAX_INDEXED,
        "the shape {lengths:?} is past the limit of {MAX_INDEXED} elements"
    );
    Ok(())
}

pub fn sortable(shape: &[Dim], axis: usize) -> Checked {
    indexable(shape, axis)?;
    let length = shape[axis].get();
    require!(
        length <= MAX_SORTED,
        "it orders at most {MAX_SORTED} elements along an axis, not {length}"
    );
    Ok(())
}

/// The shape that both shapes repeat to.
pub fn broadcast(first: &[Dim], second: &[Dim]) -> Checked<Shape> {
    let (long, short) = if first.len() < second.len() { (second, first) } else { (first, second) };
    let mut shape = Shape::from_slice(long);
    for (own, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        require!(
            own.get() == other.get() || own.get() == 1 || other.get() == 1,
            "the shapes {first:?} and {second:?} do not broadcast; from the last axis back, their \
             lengths must match or be 1"
        );
        // A symbolic length may be 1 in the example alone.
        let claim = |dim: Dim| (dim.get() != 1, dim != Dim::ONE, !dim.is_symbolic());
        if claim(other) > claim(*own) {
            *own = other;
        }
    }
    Ok(shape)
}

/// Whether one shape repeats to another.
pub fn broadcasts_to(shape: &[Dim], wanted: &[Dim]) -> bool {
    Layout::dense(&lengths(shape)).broadcast(&lengths(wanted)).is_some()
}

pub fn same_dtype(first: DType, second: DType) -> Checked {
    require!(
        first == second,
        "the dtypes {first} and {second} must match; convert one with `astype`"
    );
    Ok(())
}

/// Requires one of some dtypes and an exact shape.
pub fn form(name: &str, found: &Type, dtypes: &[DType], shape: &[Dim]) -> Checked {
    require!(
        dtypes.contains(&found.dtype) && found.lengths() == lengths(shape),
        "`{name}` must be {} of shape {shape:?}, not {found}",
        Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(" or ")
    );
    Ok(())
}

/// Requires one of several tensors to have the dtype and the lengths of another.
pub fn alike(what: &str, index: usize, found: &Type, wanted: &Type) -> Checked {
    require!(
        found.dtype == wanted.dtype && found.lengths() == wanted.lengths(),
        "{what} {index} is {found}, and must be {wanted}"
    );
    plain(found.dtype)
}

/// Requires a vector of this length, in any dtype.
pub fn vector(name: &str, found: &Type, length: Dim) -> Checked {
    form(name, found, &[found.dtype], &[length])
}

/// The lengths of an operand that must have the named axes.
pub fn axes<const N: usize>(name: &str, found: &Type, axes: [&str; N]) -> Checked<[Dim; N]> {
    found.shape[..].try_into().map_err(|_| {
        format!("`{name}` must have the shape [{}], not {:?}", axes.join(", "), found.shape)
    })
}

/// The last axis and those before it.
pub fn rows(x: &Type) -> Checked<(Dim, &[Dim])> {
    let (&width, leading) = x.shape.split_last().ok_or("`x` needs at least one axis")?;
    Ok((width, leading))
}

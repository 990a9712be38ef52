//! Checks a call's arguments, and names the call in its errors.

use heapwise_backend::{BackendError, Dims, Layout, MAX_RANK};

use crate::error::Fault;
use crate::{CallSite, DType, Device, Error, Result, Tensor};

/// The most elements in a shape, counting an empty axis as 1. No offset or size can overflow.
const MAX_ELEMENTS: u64 = if usize::BITS < 64 { i32::MAX as u64 } else { 1 << 56 };

/// The most elements that an op looks rows up among. It bounds the pieces that the op is cut into.
const MAX_INDEXED: u64 = 1 << 44;

/// The most operands that an error lists.
const MAX_LISTED: usize = 16;

/// The dtypes that an op takes.
#[derive(Clone, Copy)]
pub(crate) enum Takes {
    Any,
    Numbers,
    Floats,
    Integers,
    /// Integers and bool.
    Bits,
    Bool,
}

/// A call in progress. It costs nothing until it fails.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub op: &'static str,
    pub device: &'a Device,
    pub operands: &'a [&'a Tensor],
    /// The tensor that a call with no operands makes.
    result: Option<(DType, &'a [usize])>,
}

impl<'a> Site<'a> {
    pub fn on(op: &'static str, device: &'a Device) -> Self {
        Self { op, device, operands: &[], result: None }
    }

    /// A call that makes a tensor from nothing on the device.
    pub fn making(op: &'static str, device: &'a Device, dtype: DType, shape: &'a [usize]) -> Self {
        Self { result: Some((dtype, shape)), ..Self::on(op, device) }
    }

    /// A call on one or more tensors, which must be on one device and not quantised.
    pub fn new(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        let site = Self::packed(op, operands)?;
        operands.iter().try_for_each(|tensor| site.require_plain(tensor.dtype()))?;
        Ok(site)
    }

    /// As [`new`](Self::new), for an op that takes quantised tensors.
    pub fn packed(op: &'static str, operands: &'a [&'a Tensor]) -> Result<Self> {
        let site = Self { operands, ..Self::on(op, operands[0].device()) };
        operands.iter().try_for_each(|tensor| site.require_here(tensor))?;
        Ok(site)
    }

    fn describe(&self) -> CallSite {
        let operands = self.operands.iter().map(|tensor| (tensor.dtype(), tensor.shape()));
        let operands = operands.chain(self.result).take(MAX_LISTED);
        let others = self.operands.len().checked_sub(MAX_LISTED + 1);
        let operands = operands.map(|(dtype, shape)| format!("{dtype}{shape:?}"));
        let operands = operands.chain(others.map(|count| format!("and {} more", count + 1)));
        CallSite { op: self.op, operands: operands.collect(), device: self.device.to_string() }
    }

    pub fn failed(&self, fault: impl Into<Fault>) -> Error {
        fault.into().at(self.describe())
    }

    /// As [`failed`](Self::failed), for a call whose arguments only the backend can judge.
    pub fn refused(&self, error: BackendError) -> Error {
        match error {
            BackendError::Failed(problem) => self.invalid(problem),
            other => self.failed(other),
        }
    }

    pub fn invalid(&self, problem: impl ToString) -> Error {
        Error::InvalidArgument { call: self.describe(), problem: problem.to_string() }
    }

    /// Give `problem` as `format_args!`, so that it is written only when needed.
    pub fn require(&self, holds: bool, problem: impl ToString) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(problem)) }
    }

    pub fn require_here(&self, tensor: &Tensor) -> Result<()> {
        if tensor.device() == self.device {
            return Ok(());
        }
        Err(Error::DeviceMismatch { call: self.describe(), other: tensor.device().to_string() })
    }

    pub fn require_shape(&self, shape: &[usize]) -> Result<()> {
        let rank = shape.len();
        self.require(
            rank <= MAX_RANK,
            format_args!("a tensor has at most {MAX_RANK} axes, not {rank}"),
        )?;
        let count =
            shape.iter().fold(1u64, |count, &axis| count.saturating_mul(axis.max(1) as u64));
        self.require(
            count <= MAX_ELEMENTS,
            format_args!("the shape {shape:?} is past the limit of {MAX_ELEMENTS} elements"),
        )
    }

    pub fn require_plain(&self, dtype: DType) -> Result<()> {
        self.require(
            !dtype.is_quantized(),
            format_args!(
                "{dtype} is only for the weights of `nn::linear` and `nn::embedding`; `astype` \
                 makes floats of it, and `Tensor::quantize` or `Tensor::from_bytes` makes it"
            ),
        )
    }

    /// The rows of a quantised tensor are contiguous, and made of whole blocks.
    pub fn require_blocks(&self, dtype: DType, layout: &Layout) -> Result<()> {
        let block = dtype.block_len();
        self.require(
            block == 1
                || layout.rank() > 0 && (layout.is_empty() || layout.has_aligned_rows(block)),
            format_args!("the last axis of {dtype} must be made of whole blocks of {block}"),
        )
    }

    /// For an axis that kernels count along with an `i32`.
    pub fn require_countable(&self, name: &str, length: usize) -> Result<()> {
        self.require(
            i32::try_from(length).is_ok(),
            format_args!("{name} is {length}, past the limit of {}", i32::MAX),
        )
    }

    pub fn require_dtype(&self, takes: Takes, dtype: DType) -> Result<()> {
        let (holds, wanted) = match takes {
            Takes::Any => return Ok(()),
            Takes::Numbers => (dtype != DType::Bool, "floats or integers"),
            Takes::Floats => (dtype.is_float(), "f32, f16 or bf16"),
            Takes::Integers => (dtype.is_integer(), "integers"),
            Takes::Bits => (!dtype.is_float(), "integers or bool"),
            Takes::Bool => (dtype == DType::Bool, "bool"),
        };
        self.require(holds, format_args!("it takes {wanted}, not {dtype}; convert with `astype`"))
    }

    pub fn require_floats(&self, tensors: &[&Tensor]) -> Result<()> {
        tensors.iter().try_for_each(|tensor| self.require_dtype(Takes::Floats, tensor.dtype()))
    }

    /// An axis that may count from the end, as an index among `rank` axes.
    pub fn axis(&self, rank: usize, axis: isize) -> Result<usize> {
        let index = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
        index.filter(|&index| index < rank).ok_or_else(|| {
            self.invalid(format_args!("there is no axis {axis} in a tensor of {rank} axes"))
        })
    }

    /// For an axis whose indices an op looks up or sorts.
    pub fn require_indexable(&self, shape: &[usize], axis: usize) -> Result<()> {
        self.require_shape(shape)?;
        self.require_countable("the length of the axis", shape[axis])?;
        self.require(
            shape.iter().product::<usize>() as u64 <= MAX_INDEXED,
            format_args!("the shape {shape:?} is past the limit of {MAX_INDEXED} elements"),
        )
    }

    /// The shape that both shapes repeat to.
    pub fn broadcast(&self, first: &[usize], second: &[usize]) -> Result<Dims> {
        let (long, short) =
            if first.len() < second.len() { (second, first) } else { (first, second) };
        let mut shape = Dims::from(long);
        for (length, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            self.require(
                *length == other || *length == 1 || other == 1,
                format_args!(
                    "the shapes {first:?} and {second:?} do not broadcast; from the last axis \
                     back, their lengths must match or be 1"
                ),
            )?;
            *length = if other == 1 { *length } else { other };
        }
        Ok(shape)
    }

    pub fn require_same_dtype(&self, first: DType, second: DType) -> Result<()> {
        self.require(
            first == second,
            format_args!("the dtypes {first} and {second} must match; convert one with `astype`"),
        )
    }

    /// Requires one of some dtypes and an exact shape.
    pub fn require_form(
        &self,
        name: &str,
        tensor: &Tensor,
        dtypes: &[DType],
        shape: &[usize],
    ) -> Result<()> {
        if dtypes.contains(&tensor.dtype()) && tensor.shape() == shape {
            return Ok(());
        }
        let dtypes = dtypes.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(" or ");
        let (found_dtype, found_shape) = (tensor.dtype(), tensor.shape());
        Err(self.invalid(format_args!(
            "`{name}` must be {dtypes} of shape {shape:?}, not {found_dtype}{found_shape:?}"
        )))
    }

    /// The lengths of a tensor that must have the named axes.
    pub fn axes<const N: usize>(
        &self,
        name: &str,
        tensor: &Tensor,
        axes: [&str; N],
    ) -> Result<[usize; N]> {
        tensor.shape().try_into().map_err(|_| {
            let (axes, shape) = (axes.join(", "), tensor.shape());
            self.invalid(format_args!("`{name}` must have the shape [{axes}], not {shape:?}"))
        })
    }
}

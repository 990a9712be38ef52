//! Tensors that are computed from nothing, on the device.

use heapwise_backend::Scalar;
use heapwise_graph::check::DTypeClass;
use heapwise_graph::ops::{Create, Pattern};

use super::{Literal, Number, specialized};
use crate::runtime::OpContext;
use crate::{DType, Device, Length, Result, Tensor};

fn fill(
    name: &'static str,
    device: &Device,
    dtype: DType,
    shape: &[usize],
    value: impl Number,
) -> Result<Tensor> {
    let context = OpContext::making(name, device, dtype, shape);
    let value = value.literal();
    if dtype == DType::Q8_0 && matches!(value, Literal::Integer(0) | Literal::Float(0.0)) {
        let op = Create { pattern: Pattern::PackedZeros, dtype, shape: context.shape(shape)? };
        return context.apply_one(op, &[], &[]);
    }
    let value = value.resolve(&context, dtype)?;
    let op = Create { pattern: Pattern::Full, dtype, shape: context.shape(shape)? };
    context.apply_one(op, &[], &[value])
}

/// How many numbers a range has, with its start and its step.
struct Progression {
    count: usize,
    numbers: [heapwise_graph::Number; 2],
}

impl Progression {
    fn new(
        context: &OpContext<'_>,
        dtype: DType,
        [start, stop, step]: [Literal; 3],
    ) -> Result<Self> {
        let step = step.specialize();
        let length = |literal| match literal {
            Literal::Length(length) => Some(Length::from(length)),
            Literal::Integer(integer) => isize::try_from(integer)
                .ok()
                .and_then(|n| usize::try_from(n).ok())
                .map(Length::from),
            Literal::Float(_) => None,
        };
        // Whether a narrow integer holds the last number depends on the lengths.
        let is_wide = dtype.is_float() || dtype.size() >= 4;
        let stays_symbolic = (start.is_symbolic() || stop.is_symbolic()) && is_wide;
        let (true, [Some(first), Some(end), Some(gap)]) =
            (stays_symbolic, [start, stop, step].map(length))
        else {
            return Self::fixed(context, dtype, [start.specialize(), stop.specialize(), step]);
        };
        Self::fixed(context, dtype, [first, end, gap].map(|own| Literal::Length(own.example())))?;
        let count = (end - first.min(end) + (gap - 1usize)).div_floor(gap).get();
        Ok(Self { count, numbers: [start.resolve(context, dtype)?, step.resolve(context, dtype)?] })
    }

    fn fixed(
        context: &OpContext<'_>,
        dtype: DType,
        [start, stop, step]: [Literal; 3],
    ) -> Result<Self> {
        if dtype.is_float() {
            let count = ((stop.float() - start.float()) / step.float()).ceil() as usize;
            let numbers = [start.resolve(context, dtype)?, step.resolve(context, dtype)?];
            return Ok(Self { count, numbers });
        }
        let whole = |number: Literal| {
            number.constant(context, DType::I64).map(|bits| i128::from(bits.0 as i64))
        };
        let (start, stop, step) = (whole(start)?, whole(stop)?, whole(step)?);
        let count = ((stop - start + step - step.signum()) / step).max(0);
        for end in [start, start + (count - 1) * step].into_iter().filter(|_| count > 0) {
            Literal::Integer(end as i64).constant(context, dtype)?;
        }
        let numbers =
            [start, step].map(|number| Scalar::from(dtype).constant(number as i64).into());
        Ok(Self { count: usize::try_from(count).unwrap_or(usize::MAX), numbers })
    }
}

impl Tensor {
    /// A tensor of zeros. Of the quantised dtypes it takes q8_0, for a KV cache.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        fill("zeros", device, dtype, shape, 0)
    }

    /// A tensor of ones.
    pub fn ones(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        fill("ones", device, dtype, shape, 1)
    }

    /// A tensor that holds one number everywhere.
    pub fn full(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        value: impl Number,
    ) -> Result<Self> {
        fill("full", device, dtype, shape, value)
    }

    /// A matrix of zeros, with ones on the diagonal that is `k` above the main one.
    pub fn eye(device: &Device, dtype: DType, shape: [usize; 2], k: isize) -> Result<Self> {
        let context = OpContext::making("eye", device, dtype, &shape);
        let height = Literal::Integer(k as i64).resolve(&context, DType::I64)?;
        let op = Create { pattern: Pattern::Eye, dtype, shape: context.shape(&shape)? };
        context.apply_one(op, &[], &[height])
    }

    /// The numbers from `start`, `step` apart, that come before `stop`.
    pub fn arange<T: Number>(
        device: &Device,
        dtype: DType,
        start: T,
        stop: T,
        step: T,
    ) -> Result<Self> {
        let context = OpContext::making("arange", device, dtype, &[]);
        context.check(DTypeClass::Numbers.check(dtype))?;
        context.check(heapwise_graph::check::plain(dtype))?;
        let literals = [start, stop, step].map(|number| number.literal());
        for literal in literals {
            match literal {
                Literal::Length(length) => context.dim(length).map(drop)?,
                Literal::Float(_) | Literal::Integer(_) => context.check_number(literal.float())?,
            }
        }
        let is_finite = literals.iter().all(|number| number.float().is_finite());
        context.require(
            is_finite && literals[2].float() != 0.0,
            "it takes finite numbers, and a step that is not 0",
        )?;
        let Progression { count, numbers } = Progression::new(&context, dtype, literals)?;
        let op = Create { pattern: Pattern::Arange, dtype, shape: context.shape(&[count])? };
        context.apply_one(op, &[], &numbers)
    }

    /// `count` evenly spaced floats, from `start` to `stop` and with both.
    pub fn linspace(
        device: &Device,
        dtype: DType,
        start: f64,
        stop: f64,
        count: usize,
    ) -> Result<Self> {
        // The step depends on the count.
        let shape = [specialized(count)];
        let context = OpContext::making("linspace", device, dtype, &shape);
        let step = (stop - start) / shape[0].saturating_sub(1).max(1) as f64;
        let [start, stop, step] =
            [start, stop, step].map(|float| Literal::Float(float).resolve(&context, DType::F32));
        let op = Create { pattern: Pattern::Linspace, dtype, shape: context.shape(&shape)? };
        context.apply_one(op, &[], &[start?, stop?, step?])
    }
}

//! Tensors that are computed from nothing, on the device.

use heapwise_backend::{Scalar, View};

use super::number::sealed::Literal;
use super::number::{Number, constant};
use crate::graph::{Graph, map, maps};
use crate::runtime::{Call, Site, Takes};
use crate::{DType, Device, Result, Tensor};

/// Makes a tensor where its device places new ones, and has `write` fill it.
pub(super) fn generate(
    site: Site<'_>,
    dtype: DType,
    shape: &[usize],
    write: impl FnOnce(&mut Graph, &View),
) -> Result<Tensor> {
    site.require_plain(dtype)?;
    let tensor = Tensor::allocate(&site, site.device.placement(), dtype, shape)?;
    let mut call = Call::from(site);
    let out = call.input(&tensor);
    write(&mut call.graph, &out);
    call.finish_one(out)
}

fn fill(site: Site<'_>, dtype: DType, shape: &[usize], value: impl Number) -> Result<Tensor> {
    let value = constant(&site, value.literal(), dtype)?;
    generate(site, dtype, shape, |graph, out| graph.push(maps::fill(value, out)))
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        fill(Site::making("zeros", device, dtype, shape), dtype, shape, 0)
    }

    /// A tensor of ones.
    pub fn ones(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        fill(Site::making("ones", device, dtype, shape), dtype, shape, 1)
    }

    /// A tensor that holds one number everywhere.
    pub fn full(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        value: impl Number,
    ) -> Result<Self> {
        fill(Site::making("full", device, dtype, shape), dtype, shape, value)
    }

    /// A matrix of zeros, with ones on the diagonal that is `k` above the main one.
    pub fn eye(device: &Device, dtype: DType, shape: [usize; 2], k: isize) -> Result<Self> {
        let site = Site::making("eye", device, dtype, &shape);
        shape.iter().try_for_each(|&length| site.require_countable("a length", length))?;
        generate(site, dtype, &shape, |graph, out| {
            graph.push(map(out, |f| f.diagonal().equals(f.long(k as i64))));
        })
    }

    /// The numbers from `start`, `step` apart, that come before `stop`.
    pub fn arange<T: Number>(
        device: &Device,
        dtype: DType,
        start: T,
        stop: T,
        step: T,
    ) -> Result<Self> {
        let site = Site::making("arange", device, dtype, &[]);
        site.require_dtype(Takes::Numbers, dtype)?;
        let literals @ [start, stop, step] = [start, stop, step].map(|number| number.literal());
        let is_finite = literals.iter().all(|number| number.float().is_finite());
        site.require(
            is_finite && step.float() != 0.0,
            "it takes finite numbers, and a step that is not 0",
        )?;
        let (count, scalar, [start, step]) = if dtype.is_float() {
            let count = ((stop.float() - start.float()) / step.float()).ceil() as usize;
            let numbers = [constant(&site, start, dtype)?, constant(&site, step, dtype)?];
            (count, Scalar::F32, numbers)
        } else {
            let whole =
                |number| constant(&site, number, DType::I64).map(|n| i128::from(n.0 as i64));
            let (start, stop, step) = (whole(start)?, whole(stop)?, whole(step)?);
            let count = ((stop - start + step - step.signum()) / step).max(0);
            for end in [start, start + (count - 1) * step].into_iter().filter(|_| count > 0) {
                constant(&site, Literal::Integer(end as i64), dtype)?;
            }
            let scalar = Scalar::from(dtype);
            let count = usize::try_from(count).unwrap_or(usize::MAX);
            (count, scalar, [start, step].map(|number| scalar.constant(number as i64)))
        };
        site.require_countable("the number of elements", count)?;
        generate(site, dtype, &[count], |graph, out| {
            graph.push(map(out, |f| {
                f.index(0).cast(scalar) * f.constant(scalar, step) + f.constant(scalar, start)
            }));
        })
    }

    /// `count` evenly spaced floats, from `start` to `stop` and with both.
    pub fn linspace(
        device: &Device,
        dtype: DType,
        start: f64,
        stop: f64,
        count: usize,
    ) -> Result<Self> {
        let shape = [count];
        let site = Site::making("linspace", device, dtype, &shape);
        site.require_dtype(Takes::Floats, dtype)?;
        site.require_countable("`count`", count)?;
        let last = count.saturating_sub(1).max(1);
        generate(site, dtype, &shape, |graph, out| {
            graph.push(map(out, |f| {
                // Each is measured from the nearer end, so both ends are exact.
                let step = f.float(((stop - start) / last as f64) as f32);
                let (before, after) = (f.index(0), f.word(last as u32) - f.index(0));
                let rising = f.float(start as f32) + before.cast(Scalar::F32) * step;
                let falling = f.float(stop as f32) - after.cast(Scalar::F32) * step;
                rising.unless(after.less(before), falling)
            }));
        })
    }
}

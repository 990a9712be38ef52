//! Random numbers, and the keys that they come from.

use std::ops::Range;

use heapwise::random;
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::Result;
use crate::length::{Extent, Shape};
use crate::tensor::{Given, Handle, Tensor, dtype, make};

#[derive(FromPyObject)]
pub enum Law {
    Integers(i64, i64),
    IsNormal(bool),
}

#[pyfunction]
pub fn draw_by_seed(
    py: Python<'_>,
    device: &Device,
    kind: &str,
    shape: Shape,
    seed: u64,
    law: Law,
) -> Result<Tensor> {
    let (device, dtype, shape) = (&device.0, dtype(kind)?, &shape.0);
    make(py, || match law {
        Law::Integers(start, end) => {
            heapwise::Tensor::random_integers(device, dtype, shape, Range { start, end }, seed)
        }
        Law::IsNormal(true) => heapwise::Tensor::random_normal(device, dtype, shape, seed),
        Law::IsNormal(false) => heapwise::Tensor::random_uniform(device, dtype, shape, seed),
    })
}

#[pyfunction]
pub fn draw_by_key(
    py: Python<'_>,
    key: Given,
    kind: &str,
    shape: Shape,
    law: Law,
) -> Result<Tensor> {
    let (dtype, shape) = (dtype(kind)?, &shape.0);
    make(py, move || match law {
        Law::Integers(start, end) => random::integers(&key.0, dtype, shape, Range { start, end }),
        Law::IsNormal(true) => random::normal(&key.0, dtype, shape),
        Law::IsNormal(false) => random::uniform(&key.0, dtype, shape),
    })
}

#[pyfunction]
pub fn key(py: Python<'_>, device: &Device, seed: u64) -> Result<Tensor> {
    make(py, || random::key(&device.0, seed))
}

#[pyfunction]
pub fn split_key(py: Python<'_>, key: Given, count: Extent) -> Result<Tensor> {
    make(py, move || random::split(&key.0, count.0))
}

#[pyfunction]
pub fn next_key(py: Python<'_>, key: Handle) -> Result<Tensor> {
    Ok(key.0.write(py, random::next_key)?.into())
}

//! Random numbers from keys that live on the device.
//!
//! A key is a u32 `[2]`, and one key always gives the same draw. A program that has a key among its
//! state and calls [`next_key`] draws anew on each run, with nothing from the host.

use std::ops::Range;

use heapwise_graph::ops::SplitKey;

use crate::ops::{Draw, seed_words};
use crate::runtime::OpContext;
use crate::{DType, Device, Result, Tensor};

/// The key of a seed. It draws what [`Tensor::random_uniform`] and the others draw with that seed.
pub fn key(device: &Device, seed: u64) -> Result<Tensor> {
    Tensor::from_slice(device, &seed_words(seed), &[2])
}

/// So many independent keys, as the rows of a u32 `[count, 2]`.
pub fn split(key: &Tensor, count: usize) -> Result<Tensor> {
    split_as("split_key", key, count)
}

/// Advances `key`, and gives a fresh key for one draw.
pub fn next_key(key: &mut Tensor) -> Result<Tensor> {
    let keys = split_as("next_key", key, 2)?;
    let fresh = keys.slice(1)?;
    *key = keys.slice(0)?;
    Ok(fresh)
}

fn split_as(name: &'static str, key: &Tensor, count: usize) -> Result<Tensor> {
    let operands = [key];
    let context = OpContext::new(name, &operands)?;
    context.apply_one(SplitKey(context.dim(count)?), &operands, &[])
}

/// Floats from 0 to under 1. A key gives the same bits on every backend.
pub fn uniform(key: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    Draw::Uniform.by_key(key, dtype, shape)
}

/// Normal floats of mean 0 and variance 1. A key gives the same on every backend, but for the
/// rounding of a logarithm and a cosine.
pub fn normal(key: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    Draw::Normal.by_key(key, dtype, shape)
}

/// Integers from a range of under 2^63. A key gives the same on every backend.
pub fn integers(key: &Tensor, dtype: DType, shape: &[usize], range: Range<i64>) -> Result<Tensor> {
    Draw::Integers(range).by_key(key, dtype, shape)
}

//! Seeded weights, for benchmarks and tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use heapwise::{DType, Device, Element, OpenDevice, Tensor, bf16, f16};
use rayon::prelude::*;

use super::{Decoder, uniform_dtype};
use crate::architecture::{Blueprint, WeightSpec};
use crate::{Config, Error, GeneratorOptions, MemoryPlan, MemoryTarget, Result};

impl Decoder {
    /// Makes a decoder with random weights in `dtype`, which are the same on every device for one
    /// `seed`. Their scale keeps the activations near 1 and the output varied. With a quantised type,
    /// vectors are f32 and the embedding and output tables are q6_k or q8_0, as in GGUF files, and
    /// q4_k and q5_k are the mixes called Q4_K_M and Q5_K_M.
    ///
    /// They are placed as [`load`](Self::load) places them.
    pub fn random(
        devices: impl AsRef<[Device]>,
        config: &Config,
        room_for: &GeneratorOptions,
        dtype: DType,
        seed: u64,
    ) -> Result<Self> {
        let devices = devices.as_ref();
        let targets = Vec::from_iter(devices.iter().map(MemoryTarget::of));
        let plan = MemoryPlan::for_config(config, dtype, &targets, room_for)?;
        let blueprint = Arc::new(Blueprint::of(config)?);
        Self::place(devices, (config, &blueprint), &plan, &mut |device, weight| {
            seeded(device, config, weight, dtype, seed)
        })
    }
}

/// Every weight of [`Decoder::random`] with a seed of 0, by its name.
pub(crate) fn random_weights(
    device: &Device,
    config: &Config,
    dtype: DType,
) -> Result<BTreeMap<String, Tensor>> {
    let named =
        |weight: &WeightSpec| Ok((weight.name.clone(), seeded(device, config, weight, dtype, 0)?));
    Blueprint::of(config)?.weights.iter().map(named).collect()
}

fn seeded(
    device: &Device,
    config: &Config,
    weight: &WeightSpec,
    dtype: DType,
    seed: u64,
) -> Result<Tensor> {
    let WeightSpec { name, shape, .. } = weight;
    // A weight may be made twice, so its values follow from its name.
    let seed = name.bytes().fold(seed, |seed, byte| scramble(seed ^ u64::from(byte)));
    let (mean, deviation) = match shape[..] {
        _ if name.ends_with("bias") => (0.0, 0.2),
        [.., _, inputs] => (0.0, 1.5 / (inputs as f32).sqrt()),
        _ if config.zero_centered_norms => (0.0, 0.2),
        _ => (1.0, 0.2),
    };
    let dtype = uniform_dtype(weight, config.layers, dtype);
    let shape = shape.to_vec();
    let make = move |device: &Device| random_tensor(device, dtype, &shape, (mean, deviation), seed);
    Ok(make(device)?.with_source(move || Ok(make(&Device::cpu()?)?.to_bytes()?))?)
}

/// Values that are the same on every device. Those of a quantised type have a mean of 0.
pub fn random_tensor(
    device: &Device,
    dtype: DType,
    shape: &[usize],
    (mean, deviation): (f32, f32),
    seed: u64,
) -> Result<Tensor> {
    // One random byte picks each value, from a uniform spread with that deviation.
    let step = deviation * 12f32.sqrt() / 256.0;
    let levels = std::array::from_fn(|byte| mean + (byte as f32 - 127.5) * step);
    match dtype {
        DType::F32 => draw(device, shape, levels, seed),
        DType::F16 => draw(device, shape, levels.map(f16::from_f32), seed),
        DType::BF16 => draw(device, shape, levels.map(bf16::from_f32), seed),
        _ if dtype.is_quantized() => draw_blocks(device, dtype, shape, deviation, seed),
        _ => Err(Error::NotFloat { what: "weights".into(), dtype }),
    }
}

/// Each block of elements has a seed of its own, so the values do not depend on where pieces end.
fn draw<T: Element>(
    device: &Device,
    shape: &[usize],
    levels: [T; 256],
    seed: u64,
) -> Result<Tensor> {
    const BLOCK: usize = 4096;
    const TASK: usize = 16 * BLOCK;
    let fill = |mut next: usize, mut task: &mut [T]| {
        let mut bytes = [0; BLOCK];
        while let Some(part) = task.split_off_mut(..task.len().min(BLOCK - next % BLOCK))
            && !part.is_empty()
        {
            fastrand::Rng::with_seed(scramble(seed ^ (next / BLOCK) as u64)).fill(&mut bytes);
            for (value, &byte) in part.iter_mut().zip(&bytes[next % BLOCK..]) {
                *value = levels[usize::from(byte)];
            }
            next += part.len();
        }
    };
    Ok(Tensor::from_pieces(device, shape, |first, piece: &mut [T]| {
        piece.par_chunks_mut(TASK).enumerate().for_each(|(at, task)| fill(first + at * TASK, task));
    })?)
}

/// Random bytes in every block, but for its scale and shift, which have one size and either sign.
fn draw_blocks(
    device: &Device,
    dtype: DType,
    shape: &[usize],
    deviation: f32,
    seed: u64,
) -> Result<Tensor> {
    const TASK_BLOCKS: usize = 1024;
    let layout = dtype.blocks().expect("the dtype is quantised");
    let make = |device: &Device, shape: &[usize], scale: f32| {
        let mut bytes = vec![0; dtype.bytes(shape.iter().product()) as usize];
        let scales = [scale, -scale].map(|scale| match dtype {
            DType::MXFP4 => vec![(scale.abs().log2().round() + 128.0) as u8],
            DType::FP8 => scale.to_le_bytes().into(),
            _ => f16::from_f32(scale).to_le_bytes().into(),
        });
        bytes.par_chunks_mut(TASK_BLOCKS * layout.bytes).enumerate().for_each(|(at, task)| {
            fastrand::Rng::with_seed(scramble(seed ^ at as u64)).fill(task);
            for block in task.chunks_mut(layout.bytes) {
                let scale = &scales[usize::from(block[layout.scale] & 1)];
                if dtype == DType::FP8 {
                    // Its NaNs are odd.
                    block.iter_mut().for_each(|code| *code &= !1);
                }
                for at in layout.shift.into_iter().chain([layout.scale]) {
                    block[at..][..scale.len()].copy_from_slice(scale);
                }
            }
        });
        Tensor::from_bytes(device, dtype, shape, &bytes)
    };
    let unscaled = make(&Device::cpu()?, &[4096], 1.0)?.astype(DType::F32)?.to_vec::<f32>()?;
    let mean_square = unscaled.iter().map(|x| x * x).sum::<f32>() / unscaled.len() as f32;
    Ok(make(device, shape, deviation / mean_square.sqrt())?)
}

fn scramble(seed: u64) -> u64 {
    fastrand::Rng::with_seed(seed).u64(..)
}

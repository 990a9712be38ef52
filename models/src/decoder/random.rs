//! Seeded weights, for benchmarks and tests.

use heapwise::{DType, Device, Element, Tensor, bf16, f16};

use super::Decoder;
use crate::{Config, Error, Result};

impl Decoder {
    /// Makes a decoder with random weights in `dtype`, which are the same on every device for one
    /// `seed`. Their scale keeps the activations near 1 and the output varied.
    pub fn random(device: &Device, config: &Config, dtype: DType, seed: u64) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::new(device, config, |name, shape| {
            let (mean, deviation) = match *shape {
                [_, inputs] => (0.0, 1.5 / (inputs as f32).sqrt()),
                _ if name.ends_with("bias") => (0.0, 0.2),
                _ => (1.0, 0.2),
            };
            // One random byte picks each value, from a uniform spread with that deviation.
            let step = deviation * 12f32.sqrt() / 256.0;
            let levels = std::array::from_fn(|byte| mean + (byte as f32 - 127.5) * step);
            match dtype {
                DType::F32 => draw(device, shape, levels, &mut random),
                DType::F16 => draw(device, shape, levels.map(f16::from_f32), &mut random),
                DType::BF16 => draw(device, shape, levels.map(bf16::from_f32), &mut random),
                _ => Err(Error::NotFloat { what: "weights".into(), dtype }),
            }
        })
    }
}

fn draw<T: Element>(
    device: &Device,
    shape: &[usize],
    levels: [T; 256],
    random: &mut fastrand::Rng,
) -> Result<Tensor> {
    let length = shape.iter().fold(1usize, |length, &axis| length.saturating_mul(axis));
    let mut values = Vec::new();
    values.try_reserve_exact(length).map_err(|_| Error::NoHostMemory { shape: shape.into() })?;
    let mut block = [0; 4096];
    while values.len() < length {
        let bytes = &mut block[..(length - values.len()).min(4096)];
        random.fill(bytes);
        values.extend(bytes.iter().map(|&byte| levels[usize::from(byte)]));
    }
    Ok(Tensor::from_slice(device, &values, shape)?)
}

//! Packs floats into blocks, with the same bytes as llama.cpp gives.

use half::f16;

use crate::DType;

/// Packs the 32 numbers of one block into its bytes.
pub(crate) type Packer = fn(&[f32; 32], &mut [u8]);

pub(crate) fn packer(dtype: DType) -> Option<Packer> {
    match dtype {
        DType::Q8_0 => Some(q8_0),
        DType::Q4_0 => Some(q4_0),
        _ => None,
    }
}

/// Writes the scale that gives `extreme` this code, and returns its reciprocal and the other bytes.
fn start(block: &mut [u8], extreme: f32, code: f32) -> (f32, &mut [u8]) {
    let (scale, (head, codes)) = (extreme / code, block.split_at_mut(2));
    head.copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    (if scale == 0.0 { 0.0 } else { 1.0 / scale }, codes)
}

/// The first of the numbers that are furthest from zero. NaN is, so that its block decodes to NaN.
fn extreme(numbers: &[f32; 32]) -> f32 {
    let size = |x: &f32| x.abs().to_bits();
    let largest = numbers.iter().map(size).max();
    numbers.iter().copied().find(|x| Some(size(x)) == largest).unwrap_or_default()
}

fn q8_0(numbers: &[f32; 32], block: &mut [u8]) {
    let (inverse, codes) = start(block, extreme(numbers).abs(), 127.0);
    for (code, x) in codes.iter_mut().zip(numbers.map(|x| x * inverse)) {
        // `round` would be a call on a CPU of the baseline.
        *code = (x + 0.5f32.next_down().copysign(x)) as i8 as u8;
    }
}

fn q4_0(numbers: &[f32; 32], block: &mut [u8]) {
    let (inverse, bytes) = start(block, extreme(numbers), -8.0);
    let codes = numbers.map(|x| ((x * inverse + 8.5) as u8).min(15));
    (0..16).for_each(|i| bytes[i] = codes[i] | codes[i + 16] << 4);
}

//! Quantised arrays. The oracle has no decoder: it builds them from blocks whose elements the
//! `gguf` package or PyTorch has given, in `data/blocks`.

use fastrand::Rng;
use heapwise_core::DType;

use super::{Array, Estimate, Number};

const ELEMENTS: usize = 4096;

/// The bytes of each known block of a dtype, and its elements.
pub fn samples(dtype: DType) -> Vec<(&'static [u8], Vec<f32>)> {
    macro_rules! files {
        ($($name:literal)*) => {
            match dtype.name() {
                $($name => &include_bytes!(concat!("../../data/blocks/", $name, ".bin"))[..],)*
                other => panic!("the suite does not know {other}"),
            }
        };
    }
    let file = files!("q4_0" "q4_1" "q5_0" "q5_1" "q8_0" "q2_k" "q3_k" "q4_k" "q5_k" "q6_k" "iq4_nl" "iq4_xs"
        "mxfp4" "fp8" "iq2_xxs" "iq2_xs" "iq2_s" "iq3_xxs" "iq3_s");
    let (blocks, floats) = file.split_at(file.len() - 4 * ELEMENTS);
    assert_eq!(blocks.len() as u64, dtype.bytes(ELEMENTS), "the size of {dtype}");
    let decoded = floats.as_chunks().0.chunks(dtype.block_len());
    let decoded = decoded.map(|block| block.iter().copied().map(f32::from_le_bytes).collect());
    blocks.chunks(dtype.size()).zip(decoded).collect()
}

pub fn draw(dtype: DType, shape: &[usize], rng: &mut Rng) -> Array {
    let (samples, count) = (samples(dtype), shape.iter().product::<usize>() / dtype.block_len());
    let elements = (0..count).flat_map(|_| &samples[rng.usize(..samples.len())].1);
    Array::from_reals(dtype, shape, elements.map(|&element| Estimate::exact(element.into())))
}

/// The blocks of such an array. One that it does not know, as padding is, decodes to NaN.
pub fn encode(array: &Array) -> Vec<u8> {
    let (samples, unknown) = (samples(array.dtype()), vec![0xff; array.dtype().size()]);
    let find = |block: &[Number]| {
        let elements = || block.iter().map(|number| (number.real().value as f32).to_bits());
        let known = samples.iter().find(|(_, own)| own.iter().map(|x| x.to_bits()).eq(elements()));
        known.map_or(&unknown[..], |(bytes, _)| bytes)
    };
    array.elements.chunks(array.dtype().block_len()).flat_map(find).copied().collect()
}

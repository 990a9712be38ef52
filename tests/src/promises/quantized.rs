//! Quantised tensors: their exact elements, their bytes, and the few ops that take them.

use heapwise_core::DType::{self, BF16, F32, I32, Q4_0, Q4_K, Q6_K, Q8_0};
use heapwise_core::{Device, DeviceOptions, Error, Residency, Tensor, bf16, nn};

use super::assert_same;
use super::errors::refused;
use crate::case::Outcome;
use crate::lab::Lab;
use crate::oracle::blocks;

promises![
    each_format_decodes_as_gguf_does,
    floats_are_packed_as_gguf_does,
    bytes_survive_views_shards_and_moves,
    other_ops_are_refused,
];

/// All the known blocks of a dtype as `[4, 1024]`, with their bytes and their elements.
fn known(device: &Device, dtype: DType) -> Result<(Tensor, Vec<u8>, Vec<f32>), Error> {
    let (bytes, elements): (Vec<_>, Vec<_>) = blocks::samples(dtype).into_iter().unzip();
    let bytes = bytes.concat();
    Ok((Tensor::from_bytes(device, dtype, &[4, 1024], &bytes)?, bytes, elements.concat()))
}

fn each_format_decodes_as_gguf_does(lab: &Lab) -> Outcome {
    let device = lab.guarded_device(&DeviceOptions::default())?;
    for &dtype in DType::QUANTIZED {
        let (tensor, _, elements) = known(&device, dtype)?;
        assert_same(&tensor.astype(F32)?.to_vec()?, &elements);
    }
    let (tensor, _, elements) = known(&device, Q6_K)?;
    let rounded = Vec::from_iter(elements.into_iter().map(bf16::from_f32));
    assert_same(&tensor.astype(BF16)?.to_vec()?, &rounded);
    Ok(())
}

fn floats_are_packed_as_gguf_does(lab: &Lab) -> Outcome {
    let (floats, packed) = include_bytes!("../../data/blocks/packed.bin").split_at(4096);
    let (eights, fours) = packed.split_at(32 * 34);
    let device = lab.device_with(|options| options.max_buffer = Some(256))?;
    for (dtype, expected) in [(Q8_0, eights), (Q4_0, fours)] {
        let tensor = Tensor::quantize(&device, dtype, &[2, 512], (F32, floats))?;
        assert_same(&tensor.to_bytes()?, expected);
    }
    let nan = Vec::from_iter([1.0, f32::NAN].repeat(16).into_iter().flat_map(f32::to_le_bytes));
    let decoded = Tensor::quantize(&device, Q8_0, &[32], (F32, &nan))?.astype(F32)?;
    assert!(decoded.to_vec::<f32>()?.iter().all(|x| x.is_nan()), "a NaN is not hidden");
    refused(Tensor::quantize(&device, Q4_K, &[1024], (F32, floats)), &["q8_0 or q4_0"]);
    refused(Tensor::quantize(&device, Q8_0, &[64, 16], (F32, floats)), &["blocks of 32"]);
    refused(Tensor::quantize(&device, Q8_0, &[32], (F32, floats)), &["128 bytes, not 4096"]);
    Ok(())
}

fn bytes_survive_views_shards_and_moves(lab: &Lab) -> Outcome {
    let whole = lab.device()?;
    let sharded = lab.device_with(|options| options.max_buffer = Some(512))?;
    for dtype in [Q8_0, Q6_K, Q4_K] {
        let (tensor, bytes, elements) = known(&whole, dtype)?;
        let on_host = tensor.to_device(&whole.with_residency(Residency::Host))?;
        for tensor in [tensor.to_device(&sharded)?, on_host, tensor] {
            assert_same(&tensor.reshape(&[16, 256])?.to_bytes()?, &bytes);
            // The second quarter of each row.
            let part = tensor.narrow(1, 256, 256)?;
            let quarters = bytes.chunks(bytes.len() / 16).skip(1).step_by(4);
            assert_same(&part.to_bytes()?, &Vec::from_iter(quarters).concat());
            let quarters = elements.chunks(256).skip(1).step_by(4);
            let decoded = part.reshape(&[1024])?.astype(F32)?;
            assert_same(&decoded.to_vec()?, &Vec::from_iter(quarters).concat());
        }
    }
    Ok(())
}

fn other_ops_are_refused(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (weight, x) = (known(&device, Q4_K)?.0, Tensor::zeros(&device, F32, &[4, 1024])?);
    let words = &["q4_k is only for the weights of `nn::linear`", "astype"];
    for outcome in [
        weight.add(1),
        weight.transpose(0, 1),
        x.matmul(&weight),
        x.astype(Q4_K),
        Tensor::zeros(&device, Q4_K, &[256]),
        Tensor::eye(&device, Q4_K, [256, 256], 0),
        Tensor::random_integers(&device, Q4_K, &[256], 0..1, 0),
    ] {
        refused(outcome, words);
    }
    refused(nn::linear(&weight, &x), &["linear", "not q4_k"]);
    refused(weight.astype(I32), &["convert to f32"]);
    for outcome in [
        weight.narrow(1, 128, 256),
        weight.narrow(1, 0, 255),
        weight.reshape(&[32, 128]),
        Tensor::from_bytes(&device, Q4_K, &[], &[]),
    ] {
        refused(outcome, &["whole blocks of 256"]);
    }
    assert_eq!(weight.narrow(0, 0, 0)?.astype(F32)?.shape(), [0, 1024]);
    assert!(weight.to_string().contains("q4_k[4, 1024]"));
    Ok(())
}

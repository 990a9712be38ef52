//! The tokens and logprobs of transformers, on every backend.

use heapwise::formats::SafeTensors;
use heapwise::{DType, Device, DeviceKind, DeviceOptions, Residency, Tensor};
use heapwise_models::{Decoder, Generator, ModelFiles};

use crate::common::open;
use crate::fixtures::{Case, GGUF, LLAMA, QWEN3, cases, endless, load_on, path};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![
        qwen3 on heapwise_conformance::BACKENDS,
        llama_with_prefill_in_chunks on heapwise_conformance::BACKENDS,
        quantised_gguf on heapwise_conformance::BACKENDS,
        qwen3_in_small_buffers on heapwise_conformance::BACKENDS,
        qwen3_with_its_weights_in_host_memory on heapwise_conformance::BACKENDS,
    ]
}

/// The error allowed in a logprob. In 16 bits, transformers' own is under half of it.
pub const TOLERANCES: [(DType, f32); 3] =
    [(DType::F32, 0.002), (DType::F16, 0.05), (DType::BF16, 0.25)];

/// Compares every step. After a near tie that fell the other way, it resumes from the right token.
fn compare(generator: &mut Generator, case: &Case, steps: usize, tolerance: f32, label: &str) {
    let (mut step, mut ties) = (0, 0);
    while step < steps {
        let prompt = [&case.prompt_tokens, &case.tokens[..step]].concat();
        let resumed_at = step;
        for token in generator.generate(&prompt, steps - step).unwrap() {
            let token = token.unwrap();
            let (id, logprob, margin) =
                (case.tokens[step], case.logprobs[step], case.margins[step]);
            let position = case.prompt_tokens.len() + step;
            assert!(
                (token.id == id || margin < 2.0 * tolerance)
                    && (token.logprob - logprob).abs() <= tolerance,
                "{label}, position {position}: {token:?}, expected {id} with {logprob}"
            );
            step += 1;
            if token.id != id {
                ties += 1;
                break;
            }
        }
        assert!(step > resumed_at, "{label}: no token came");
    }
    assert!(ties <= steps / 4, "{label}: {ties} of {steps} tokens differ");
}

pub fn check(
    device: &Device,
    model: &str,
    types: &[(DType, f32)],
    most_steps: usize,
    prefill_chunk: usize,
) {
    check_decoder(&load_on(device, path(model)).unwrap(), model, types, most_steps, prefill_chunk);
}

fn check_decoder(
    decoder: &Decoder,
    model: &str,
    types: &[(DType, f32)],
    most_steps: usize,
    prefill_chunk: usize,
) {
    let device = decoder.device();
    for &(dtype, tolerance) in types {
        let mut options = endless(decoder.config().max_positions.min(324));
        options.dtype = Some(dtype);
        options.prefill_chunk = prefill_chunk.try_into().unwrap();
        let mut generator = Generator::new(decoder, &options).unwrap();
        let label = format!("{model} on {device} in {dtype}");
        let cases = cases(model);
        // Steps that are queued and then abandoned must not disturb the next generation.
        generator.generate(&cases[0].prompt_tokens, 8).unwrap().nth(1).unwrap().unwrap();
        // The longest is last in the file. After it, the others run over a cache with stale rows.
        for case in cases.iter().rev() {
            compare(&mut generator, case, case.tokens.len().min(most_steps), tolerance, &label);
        }
    }
}

fn qwen3(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    check(&device, QWEN3, &TOLERANCES, usize::MAX, 512);
}

fn llama_with_prefill_in_chunks(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    // A software driver takes seconds to compile each set of kernels for f16 weights.
    let types = if device.info().kind == DeviceKind::Software { 1 } else { 3 };
    check(&device, LLAMA, &TOLERANCES[..types], usize::MAX, 15);
}

fn quantised_gguf(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    let types = if device.info().kind == DeviceKind::Software { 1 } else { 3 };
    check(&device, GGUF, &TOLERANCES[..types], usize::MAX, 512);
}

/// The embedding, attention's projections, the cache and a long prompt's activations
/// each take several shards.
fn qwen3_in_small_buffers(backend: &str) {
    let mut options = DeviceOptions::default();
    options.max_buffer = Some(32 << 10);
    let device = open(backend, &options);
    check(&device, QWEN3, &TOLERANCES, 8, 128);
}

fn qwen3_with_its_weights_in_host_memory(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    let file = SafeTensors::open(path(QWEN3).join("model.safetensors")).unwrap();
    let host = device.with_residency(Residency::Host);
    let config = ModelFiles::open(path(QWEN3)).unwrap().config().clone();
    let decoder = Decoder::new(&config, |name, shape| {
        let weight = file.get(name)?;
        Ok(Tensor::from_bytes(&host, weight.dtype, shape, weight.bytes)?)
    });
    check_decoder(&decoder.unwrap(), QWEN3, &TOLERANCES[..1], 8, 512);
}

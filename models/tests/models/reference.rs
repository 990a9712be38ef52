//! The tokens and logprobs of transformers, on every backend.

use heapwise::{DType, Device, DeviceOptions};
use heapwise_models::{Generator, GeneratorOptions};

use crate::common::open;
use crate::fixtures::{Case, LLAMA, QWEN3, cases, load_on, path};

/// The error allowed in a logprob. In 16 bits, transformers' own is under half of it.
const TOLERANCES: [(DType, f32); 3] =
    [(DType::F32, 0.002), (DType::F16, 0.05), (DType::BF16, 0.25)];

/// Compares every step. After a near tie that fell the other way, it resumes from the expected token.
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

fn check(device: &Device, model: &str, most_steps: usize, prefill_chunk: usize) {
    let decoder = load_on(device, path(model)).unwrap();
    for (dtype, tolerance) in TOLERANCES {
        let mut options = GeneratorOptions::new(decoder.config().max_positions.min(324));
        options.dtype = Some(dtype);
        options.prefill_chunk = prefill_chunk.try_into().unwrap();
        let mut generator = Generator::new(&decoder, &options).unwrap();
        let label = format!("{model} on {device} in {dtype}");
        // Longest first, so that the others run over a cache with stale rows.
        for case in cases(model).iter().rev() {
            compare(&mut generator, case, case.tokens.len().min(most_steps), tolerance, &label);
        }
    }
}

macro_rules! backends {
    ($($backend:ident),*) => {$(
        mod $backend {
            use super::*;

            #[test]
            fn qwen3() {
                let Some(device) = open(stringify!($backend), &DeviceOptions::default()) else { return };
                check(&device, QWEN3, usize::MAX, 512);
            }

            #[test]
            fn llama_with_prefill_in_chunks() {
                let Some(device) = open(stringify!($backend), &DeviceOptions::default()) else { return };
                check(&device, LLAMA, usize::MAX, 15);
            }

            /// The embedding, attention's projections, the cache and a long prompt's activations
            /// each take several shards.
            #[test]
            fn qwen3_in_small_buffers() {
                let mut options = DeviceOptions::default();
                options.max_buffer = Some(32 << 10);
                let Some(device) = open(stringify!($backend), &options) else { return };
                check(&device, QWEN3, 8, 128);
            }
        }
    )*};
}

backends!(cpu, cuda, vulkan, wgpu);

//! Every benchmark, on a model small enough for a test.

use std::time::Duration;

use heapwise::prelude::*;
use heapwise_benches::model::{Bench, Work};
use heapwise_benches::{Effort, Error, ops};
use heapwise_models::{Config, Decoder, GeneratorOptions};

fn twice() -> Effort {
    Effort::new(2, Duration::ZERO)
}

fn small() -> Config {
    let mut config = Config::qwen3_0_6b();
    (config.vocab_size, config.hidden_size, config.intermediate_size) = (200, 32, 48);
    (config.layers, config.heads, config.kv_heads, config.head_dim) = (2, 2, 1, 16);
    config.eos_tokens.clear();
    config
}

#[test]
fn each_step_passes_its_check_and_is_one_kernel() {
    let device = Device::cpu().unwrap();
    for step in ops::steps(&small(), DType::F16, DType::BF16, &[1, 9]) {
        let speed = step.measure(&device, twice()).unwrap();
        assert_eq!(speed.kernels.len(), 1, "{}: {:?}", step.name, speed.kernels);
    }
}

#[test]
fn a_model_is_timed_only_if_it_agrees_with_the_reference() {
    let (device, mut bench) = (Device::cpu().unwrap(), Bench::new(small(), DType::BF16));
    let right = bench.load(&device).unwrap();
    let wrong =
        Decoder::random(&device, &small(), &GeneratorOptions::new(16), DType::BF16, 99).unwrap();
    for work in [Work::Prefill { tokens: 20 }, Work::Decode { tokens: 5, depth: 0 }] {
        assert!(bench.measure(&right, DType::F32, work, twice()).unwrap().median() > 0.0);
        assert!(matches!(bench.measure(&wrong, DType::F32, work, twice()), Err(Error::Wrong(_))));
    }
}

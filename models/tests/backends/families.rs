//! Each family gives what transformers does, past its windows. The models' windows are 6 tokens.

use heapwise::DeviceOptions;
use heapwise::prelude::*;
use heapwise_conformance::{Fault, Trial, trials};
use heapwise_models::Generator;

use crate::batches::{assert_follows, check_rows_and_reordering, options, prompt, rows};
use crate::common::open;
use crate::fixtures::{QWEN3, cases, load, load_on, path};
use crate::recovery::sweep;
use crate::reference::{TOLERANCES, check};

pub fn trials() -> Vec<Trial> {
    trials![
        every_family_runs_alone_from_safetensors_and_from_gguf,
        every_family_runs_in_a_batch_whose_rows_change_places,
        gpus_run_every_family on ["cuda", "vulkan", "wgpu"],
        families_run_in_small_buffers,
        every_family_gives_the_logits_of_each_token,
        a_cache_that_forgets_goes_on_only_from_its_end,
        experts_and_states_outlast_a_fault_at_every_call,
    ]
}

pub const FAMILIES: [&str; 10] = [
    "families/gemma3",
    "families/gemma4",
    "families/gemma4-moe",
    "families/gpt-oss",
    "families/gpt-oss-mxfp4",
    "families/phi3",
    "families/qwen3-moe",
    FP8,
    "families/qwen3_5",
    "families/qwen3_5-moe",
];
/// GGUF has no such type.
const FP8: &str = "families/qwen3-moe-fp8";
/// Between them, these have every kind of cache and of block.
pub const MOST_VARIED: [&str; 3] =
    ["families/gemma4", "families/gpt-oss-mxfp4", "families/qwen3_5-moe"];

fn every_family_runs_alone_from_safetensors_and_from_gguf() {
    let cpu = Device::cpu().unwrap();
    for model in FAMILIES {
        // Chunks both shorter and longer than a window.
        check(&cpu, model, &TOLERANCES[..1], usize::MAX, 4);
        if model != FP8 {
            check(&cpu, &format!("{model}.gguf"), &TOLERANCES[..1], usize::MAX, 16);
        }
    }
}

fn every_family_runs_in_a_batch_whose_rows_change_places() {
    for model in FAMILIES {
        check_rows_and_reordering(&load(path(model)).unwrap(), model);
    }
}

fn gpus_run_every_family(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    // A software driver takes seconds to compile each model's kernels.
    let is_software = device.info().kind == heapwise::DeviceKind::Software;
    for model in if is_software { &MOST_VARIED[..] } else { &FAMILIES } {
        check_rows_and_reordering(&load_on(&device, path(model)).unwrap(), model);
    }
}

fn every_family_gives_the_logits_of_each_token() {
    for model in FAMILIES.into_iter().chain([QWEN3]) {
        let (decoder, case) = (load(path(model)).unwrap(), &cases(model)[2]);
        let ids = prompt(case, case.tokens.len() - 1);
        let logits = decoder.logits(&ids, None).unwrap();
        let logprobs = heapwise::nn::log_softmax(&logits, 1).unwrap().to_vec::<f32>().unwrap();
        let rows = logprobs.chunks(decoder.config().vocab_size).skip(case.prompt_tokens.len() - 1);
        assert_eq!(rows.len(), case.tokens.len());
        for ((row, &id), expected) in rows.zip(&case.tokens).zip(&case.logprobs) {
            assert!((row[id as usize] - expected).abs() < TOLERANCES[0].1, "{model}");
        }
    }
}

fn families_run_in_small_buffers() {
    let mut small = DeviceOptions::default();
    small.max_buffer = Some(4 << 10);
    let device = Device::open("cpu", &small).unwrap();
    for model in MOST_VARIED {
        check(&device, model, &TOLERANCES[..1], 4, 16);
    }
}

fn a_cache_that_forgets_goes_on_only_from_its_end() {
    for model in MOST_VARIED {
        let mut generator = Generator::new(&load(path(model)).unwrap(), &options(1)).unwrap();
        let case = &cases(model)[2];
        // It goes on from the end of an answer twice, and then goes back.
        for (steps, run) in [(0, 33), (2, 1), (8, 5), (4, 37)] {
            let (rows, new) = rows(generator.resume(&[prompt(case, steps)], 2));
            assert_follows(&rows[0], case, steps..steps + 2);
            assert_eq!(new, run, "{model}");
        }
    }
}

fn experts_and_states_outlast_a_fault_at_every_call() {
    for fault in [Fault::Refusal, Fault::Refusals, Fault::Loss] {
        sweep("cpu", "families/qwen3_5-moe", fault, 1);
    }
    sweep("cpu", "families/gpt-oss", Fault::Loss, 1);
}

//! Rows that run together, go on from their caches, and change places.

use heapwise::prelude::*;
use heapwise::{DType, DeviceOptions};
use heapwise_models::{
    Decoder, Generation, Generator, GeneratorOptions, MemoryPlan, MemoryTarget, Result, Token,
};

use crate::common::open;
use crate::fixtures::{Case, QWEN3, assert_error, cases, endless, load, load_on, path};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![
        a_row_gives_in_a_batch_what_it_gives_alone_wherever_it_is_moved on heapwise_conformance::BACKENDS,
        a_quantised_cache_is_half_the_size_and_gives_nearly_the_same on heapwise_conformance::BACKENDS,
        heads_that_are_not_whole_blocks_are_not_quantised,
        rows_run_in_shards_and_across_devices,
        each_row_has_its_own_end,
        a_conversation_runs_only_what_is_new,
        rows_with_one_prompt_draw_differently,
        a_batch_of_the_wrong_size_is_refused,
    ]
}

pub fn options(batch: usize) -> GeneratorOptions {
    let mut options = endless(64);
    (options.batch, options.dtype) = (batch.try_into().unwrap(), Some(DType::F32));
    options
}

fn generator(batch: usize, change: impl FnOnce(&mut GeneratorOptions)) -> Generator {
    let mut options = options(batch);
    change(&mut options);
    Generator::new(&load(path(QWEN3)).unwrap(), &options).unwrap()
}

/// The tokens of each row, and the number of prompt tokens that were run for them.
pub fn rows(generation: Result<Generation<'_>>) -> ([Vec<Token>; 3], usize) {
    let (mut generation, mut rows) = (generation.unwrap(), <[Vec<Token>; 3]>::default());
    for token in generation.by_ref().map(Result::unwrap) {
        rows[token.row].push(token);
    }
    (rows, generation.timings().prompt_tokens)
}

fn ids(row: &[Token]) -> Vec<u32> {
    row.iter().map(|token| token.id).collect()
}

pub fn prompt(case: &Case, steps: usize) -> Vec<u32> {
    [&case.prompt_tokens, &case.tokens[..steps]].concat()
}

#[track_caller]
pub fn assert_follows(row: &[Token], case: &Case, steps: std::ops::Range<usize>) {
    assert_eq!(ids(row), case.tokens[steps.clone()]);
    for (token, expected) in row.iter().zip(&case.logprobs[steps]) {
        assert!((token.logprob - expected).abs() < 0.002, "{token:?}, not {expected}");
    }
}

fn a_quantised_cache_is_half_the_size_and_gives_nearly_the_same(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    let (decoder, case) = (load_on(&device, path(QWEN3)).unwrap(), &cases(QWEN3)[2]);
    // lavapipe takes seconds over each set of kernels, and the suite has its plain cache.
    for batch in if device.info().kind == heapwise::DeviceKind::Software { 2..3 } else { 1..3 } {
        let mut options = options(batch);
        (options.quantize_cache, options.warm_up) = (true, false);
        let mut generator = Generator::new(&decoder, &options).unwrap();
        let row = &rows(generator.generate(&case.prompt_tokens, 4)).0[0];
        assert_eq!(ids(row), case.tokens[..4]);
        let errors = row.iter().zip(&case.logprobs).map(|(token, own)| (token.logprob - own).abs());
        let worst = errors.fold(0.0, f32::max);
        assert!((1e-4..0.05).contains(&worst), "{worst}");

        let (config, target) = (decoder.config(), [MemoryTarget::of(&device)]);
        let plan = MemoryPlan::for_config(config, DType::F32, &target, &options).unwrap();
        let elements = 2 * config.layers * config.kv_heads * config.head_dim * batch * 64;
        assert_eq!(plan.devices[0].cache, elements as u64 * 34 / 32);
    }
}

fn heads_that_are_not_whole_blocks_are_not_quantised() {
    let (decoder, mut options) = (load(path("families/phi3")).unwrap(), options(1));
    options.quantize_cache = true;
    assert_error(Generator::new(&decoder, &options), &["KV cache", "8 wide", "32"]);
}

/// Prompts of up to 33 tokens in several chunks; then a beam search's step, in which one row
/// is dropped and another is doubled.
pub fn check_rows_and_reordering(decoder: &Decoder, model: &str) {
    let (cases, mut options) = (cases(model), options(3));
    options.prefill_chunk = 33.try_into().unwrap();
    let mut generator = Generator::new(decoder, &options).unwrap();
    let (first, _) = rows(generator.generate_batch(&[0, 1, 2].map(|at| prompt(&cases[at], 0)), 6));
    first.iter().zip(&cases).for_each(|(row, case)| assert_follows(row, case, 0..6));

    let sources = [2, 0, 2];
    let (second, run) = rows(generator.resume(&sources.map(|at| prompt(&cases[at], 6)), 4));
    second.iter().zip(sources).for_each(|(row, at)| assert_follows(row, &cases[at], 6..10));
    // Two rows share the one full block. In a batch, a cache that forgets is filled again.
    assert!(run == 7 + 7 + 7 || model != QWEN3, "{run}");
}

fn a_row_gives_in_a_batch_what_it_gives_alone_wherever_it_is_moved(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    check_rows_and_reordering(&load_on(&device, path(QWEN3)).unwrap(), QWEN3);
}

fn rows_run_in_shards_and_across_devices() {
    let mut small = DeviceOptions::default();
    small.max_buffer = Some(12 << 10);
    let sharded = Device::open("cpu", &small).unwrap();
    check_rows_and_reordering(&load_on(&sharded, path(QWEN3)).unwrap(), QWEN3);

    let file = heapwise::formats::SafeTensors::open(path(QWEN3).join("model.safetensors")).unwrap();
    let devices = [Device::cpu().unwrap(), sharded];
    let split = Decoder::new(load(path(QWEN3)).unwrap().config(), |name, _| {
        Ok(file.load(name, &devices[usize::from(name.contains("layers.1."))])?)
    });
    check_rows_and_reordering(&split.unwrap(), QWEN3);
}

fn each_row_has_its_own_end() {
    let cases = cases(QWEN3);
    let end = cases[0].tokens[2];
    assert!(!cases[1].tokens.contains(&end) && !cases[2].tokens.contains(&end));
    let mut generator =
        generator(3, |options| (options.context, options.end_tokens) = (38, Some(vec![end])));
    let (ended, _) = rows(generator.generate_batch(&[0, 1, 2].map(|at| prompt(&cases[at], 0)), 9));
    // The end token, the count and the context.
    for ((row, case), steps) in ended.iter().zip(&cases).zip([3, 9, 5]) {
        assert_follows(row, case, 0..steps);
        assert_eq!(row[steps - 1].is_end, steps == 3);
    }
    // The steps that others took have not harmed the block of a row that had ended.
    let (resumed, run) = rows(generator.resume(&[prompt(&cases[2], 0)], 1));
    assert_follows(&resumed[0], &cases[2], 0..1);
    assert_eq!((run, resumed[1].len()), (1, 0));
}

fn a_conversation_runs_only_what_is_new() {
    let (case, mut generator) = (&cases(QWEN3)[2], generator(1, |_| {}));
    let mut turn = |prompt: &[u32]| rows(generator.resume(&[prompt], 3));
    assert_eq!(turn(&[&case.prompt_tokens[..20], &[1, 2, 3]].concat()).1, 23);
    // It leaves the cache where it differs, then goes past it, then stops short of it.
    for (steps, run) in [(0, 13), (8, 6), (4, 1)] {
        let (rows, new) = turn(&prompt(case, steps));
        assert_follows(&rows[0], case, steps..steps + 3);
        assert_eq!(new, run);
    }
}

fn rows_with_one_prompt_draw_differently() {
    let mut generator = generator(2, |options| options.sampling.temperature = 1.0);
    let ([first, second, _], _) = rows(generator.generate_batch(&[[7], [7]], 8));
    assert_ne!(ids(&first), ids(&second));
}

fn a_batch_of_the_wrong_size_is_refused() {
    let mut generator = generator(2, |_| {});
    assert_error(generator.generate_batch(&[[1]; 3], 1), &["3 prompts", "batch of 2"]);
    assert_error(generator.generate_batch(&[[1]; 0], 1), &["0 prompts"]);
}

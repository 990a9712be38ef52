//! What a generator promises, beyond the right numbers.

use std::collections::HashSet;

use heapwise::prelude::*;
use heapwise::{DType, Device};
use heapwise_models::{Config, Decoder, Generator, GeneratorOptions};

use crate::fixtures::{QWEN3, assert_error, cases, generate, load, path, sample_of};

fn generator(context: usize, change: impl FnOnce(&mut GeneratorOptions)) -> Generator {
    let mut options = GeneratorOptions::new(context);
    change(&mut options);
    Generator::new(&load(path(QWEN3)).unwrap(), &options).unwrap()
}

fn ids(generator: &mut Generator, prompt: &[u32], count: usize) -> Vec<u32> {
    generate(generator, prompt, count).unwrap().iter().map(|token| token.id).collect()
}

fn tiny_config() -> Config {
    load(path(QWEN3)).unwrap().config().clone()
}

#[test]
fn any_chunk_size_gives_the_reference_tokens() {
    let case = &cases(QWEN3)[2];
    assert_eq!(case.prompt_tokens.len(), 33);
    for chunk in [1, 11, 32, 33, 34] {
        let mut generator =
            generator(64, |options| options.prefill_chunk = chunk.try_into().unwrap());
        assert_eq!(
            ids(&mut generator, &case.prompt_tokens, 6),
            case.tokens[..6],
            "chunks of {chunk}"
        );
    }
}

#[test]
fn generation_ends_at_the_count_or_the_context() {
    let case = &cases(QWEN3)[1];
    let mut generator = generator(case.prompt_tokens.len() + 5, |_| {});
    for (asked, given) in [(0, 0), (1, 1), (5, 5), (6, 5), (usize::MAX, 5)] {
        assert_eq!(ids(&mut generator, &case.prompt_tokens, asked), case.tokens[..given]);
    }
}

#[test]
fn a_bad_request_names_its_cause_and_leaves_the_generator_usable() {
    let mut generator = generator(8, |_| {});
    assert_error(generator.generate(&[], 1), &["empty"]);
    assert_error(
        generator.generate(&[999, 1000], 1),
        &["id 1000", "position 1", "vocabulary of 1000"],
    );
    assert_error(generator.generate(&[1; 9], 1), &["9 tokens", "context of 8"]);
    assert_error(generator.generate(&[1; 8], 1), &["8 tokens", "one new token"]);
    let case = &cases(QWEN3)[0];
    assert_eq!(ids(&mut generator, &case.prompt_tokens, 4), case.tokens[..4]);
}

#[test]
fn bad_options_name_their_cause() {
    let decoder = load(path(QWEN3)).unwrap();
    let mut options = GeneratorOptions::new(32_769);
    assert_error(
        Generator::new(&decoder, &options),
        &["32769", "32768", "max_position_embeddings"],
    );
    options.context = 0;
    assert_error(Generator::new(&decoder, &options), &["context"]);
    (options.context, options.dtype) = (8, Some(DType::I32));
    assert_error(Generator::new(&decoder, &options), &["activations", "i32"]);
}

#[test]
fn draws_follow_the_seed_and_not_the_chunk_size() {
    let draw = |seed, chunk: usize| {
        let mut generator = generator(40, |options| {
            (options.sampling.temperature, options.sampling.seed) = (1.5, seed);
            options.prefill_chunk = chunk.try_into().unwrap();
        });
        ids(&mut generator, &[1, 2, 3, 4, 5], 30)
    };
    let first = draw(1, 512);
    assert_eq!(first, draw(1, 2));
    assert_ne!(first, draw(2, 512));
    // The same noise at each step would favour the same few tokens.
    assert!(HashSet::<&u32>::from_iter(&first).len() > 24, "{first:?}");
}

#[test]
fn a_new_seed_gives_the_draws_of_a_generator_made_with_it_and_plans_nothing() {
    let decoder = load(path(QWEN3)).unwrap();
    let seeded = |seed| {
        let mut options = GeneratorOptions::new(40);
        (options.sampling.temperature, options.sampling.seed) = (1.5, seed);
        Generator::new(&decoder, &options).unwrap()
    };
    let (prompt, other_seed) = ([1, 2, 3], 7 << 32 | 5);
    let expected = ids(&mut seeded(other_seed), &prompt, 20);
    let mut generator = seeded(1);
    assert_ne!(ids(&mut generator, &prompt, 20), expected);
    let before = decoder.device().counters().plans_prepared;
    generator.set_seed(other_seed);
    assert_eq!(ids(&mut generator, &prompt, 20), expected);
    assert_eq!(decoder.device().counters().plans_prepared, before);
}

#[test]
fn one_generator_gives_the_reference_token_at_every_prompt_length() {
    let case = &cases(QWEN3)[0];
    let text = [&case.prompt_tokens[..], &case.tokens].concat();
    let mut generator = generator(text.len(), |_| {});
    let lengths = case.prompt_tokens.len()..text.len();
    for length in lengths.clone().rev().chain(lengths) {
        let expected = &text[length..text.len().min(length + 2)];
        assert_eq!(ids(&mut generator, &text[..length], 2), expected, "{length} tokens");
    }
}

#[test]
fn generators_on_several_threads_share_one_decoder() {
    let (decoder, cases) = (load(path(QWEN3)).unwrap(), cases(QWEN3));
    std::thread::scope(|scope| {
        for case in &cases[..3] {
            let mut generator = Generator::new(&decoder, &GeneratorOptions::new(64)).unwrap();
            scope.spawn(move || {
                assert_eq!(ids(&mut generator, &case.prompt_tokens, 24), case.tokens)
            });
        }
    });
}

#[test]
fn a_layer_is_six_steps() {
    let steps = |layers| {
        let mut config = tiny_config();
        config.layers = layers;
        let decoder = Decoder::random(
            Device::cpu().unwrap(),
            &config,
            &GeneratorOptions::new(8),
            DType::BF16,
            0,
        )
        .unwrap();
        let generator = Generator::new(&decoder, &GeneratorOptions::new(8)).unwrap();
        generator.decode_programs().flat_map(heapwise::Program::kernels).count()
    };
    assert_eq!(steps(3) - steps(2), 6);
}

#[test]
fn a_prompt_of_a_length_that_came_before_plans_nothing() {
    let decoder = load(path(QWEN3)).unwrap();
    let mut generator = Generator::new(&decoder, &GeneratorOptions::new(16)).unwrap();
    for prompt in [&[1, 2, 3][..], &[1; 7], &[3, 2, 1], &[2; 7]] {
        generate(&mut generator, prompt, 4).unwrap();
    }
    let before = decoder.device().counters();
    let mut generation = generator.generate(&[4, 5, 6], 4).unwrap();
    assert_eq!(generation.by_ref().count(), 4);
    let (timings, after) = (generation.timings(), decoder.device().counters());
    assert_eq!((timings.prompt_tokens, timings.decoded_tokens), (3, 3));
    assert_eq!(
        (after.plans_prepared, after.allocations),
        (before.plans_prepared, before.allocations)
    );
}

#[test]
fn random_weights_follow_their_seed_alone() {
    let sample = |seed, max_buffer| {
        let mut options = DeviceOptions::default();
        options.max_buffer = max_buffer;
        let (device, room) = (Device::open("cpu", &options).unwrap(), GeneratorOptions::new(16));
        let decoder = Decoder::random(&device, &tiny_config(), &room, DType::F16, seed).unwrap();
        Vec::from_iter(sample_of(&decoder).unwrap().iter().map(|token| token.id))
    };
    assert_eq!(sample(3, None), sample(3, Some(5000)));
    assert_ne!(sample(3, None), sample(4, None));
}

#[test]
fn overflow_in_f16_is_an_error_with_a_remedy() {
    let device = Device::cpu().unwrap();
    let decoder = Decoder::new(&tiny_config(), |name, shape| {
        let value = if name.contains("down_proj") { 1e4 } else { 0.5 };
        Ok(heapwise::Tensor::full(&device, DType::BF16, shape, value)?)
    });
    let (decoder, mut options) = (decoder.unwrap(), GeneratorOptions::new(8));
    options.dtype = Some(DType::F16);
    let mut generator = Generator::new(&decoder, &options).unwrap();
    let mut generation = generator.generate(&[1], 4).unwrap();
    assert_error(generation.next().unwrap(), &["not finite in f16", "try bf16"]);
    assert!(generation.next().is_none());
    assert_eq!(sample_of(&decoder).unwrap().len(), 8);
}

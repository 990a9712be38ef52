//! The history that penalties read, through prefills, batches and conversations.

use heapwise::nn::Sampling;
use heapwise::{DType, DeviceOptions};
use heapwise_conformance::{BACKENDS, Trial};
use heapwise_models::{Generation, Generator};

use crate::common::open;
use crate::fixtures::{QWEN3, endless, load_on, path};

pub fn trials() -> Vec<Trial> {
    heapwise_conformance::trials![
        a_repetition_penalty_gives_the_tokens_of_transformers on BACKENDS,
        only_the_answer_counts_for_presence_and_frequency on BACKENDS,
        a_window_forgets_older_tokens,
    ]
}

fn generator(backend: &str, adjust: impl FnOnce(&mut Sampling)) -> Generator {
    let mut options = endless(32);
    (options.batch, options.dtype) = (2.try_into().unwrap(), Some(DType::F32));
    options.prefill_chunk = 4.try_into().unwrap();
    adjust(&mut options.sampling);
    let decoder = load_on(&open(backend, &DeviceOptions::default()), path(QWEN3)).unwrap();
    Generator::new(&decoder, &options).unwrap()
}

fn rows(generation: Generation<'_>) -> [Vec<u32>; 2] {
    let mut rows = [Vec::new(), Vec::new()];
    generation.map(Result::unwrap).for_each(|token| rows[token.row].push(token.id));
    rows
}

fn a_repetition_penalty_gives_the_tokens_of_transformers(backend: &str) {
    // From `generate(do_sample=False, repetition_penalty=1.3)` of transformers 5.27, in f32.
    let expected = [
        [417, 772, 722, 224, 901, 114, 280, 206, 106, 943, 484, 534, 79, 947, 14, 193],
        [346, 222, 552, 968, 802, 74, 675, 365, 725, 854, 24, 381, 500, 219, 344, 803],
    ];
    let mut generator = generator(backend, |sampling| sampling.repetition_penalty = Some(1.3));
    let prompts = [&[134][..], &[5, 417, 9, 224, 77]];
    assert_eq!(rows(generator.generate_batch(&prompts, 16).unwrap()), expected);
    // The tokens after these are forgotten, though they were drawn.
    let longer = [0, 1].map(|row| [prompts[row], &expected[row][..7]].concat());
    assert_eq!(rows(generator.resume(&longer, 9).unwrap()), expected.map(|row| row[7..].to_vec()));
}

/// With no penalty, 134 is followed by 417, 417 and 224.
fn only_the_answer_counts_for_presence_and_frequency(backend: &str) {
    let penalties: [fn(&mut Sampling); 2] =
        [|s| s.presence_penalty = 99.0, |s| s.frequency_penalty = 99.0];
    for penalty in penalties {
        let mut generator = generator(backend, penalty);
        for _ in 0..2 {
            let [first, second] =
                rows(generator.generate_batch(&[&[134][..], &[134, 417]], 2).unwrap());
            assert!(
                first[0] == 417 && first[1] != 417 && second == [417, 224],
                "{first:?} {second:?}"
            );
        }
    }
}

fn a_window_forgets_older_tokens() {
    let answer = |window| {
        let mut generator = generator("cpu", |s| {
            (s.repetition_penalty, s.repetition_window) = (Some(99.0), window)
        });
        let [answer, _] = rows(generator.generate(&[134], 24).unwrap());
        answer
    };
    let shortest_gap = |tokens: Vec<u32>| {
        (1..tokens.len()).find(|&gap| tokens.iter().zip(&tokens[gap..]).any(|(a, b)| a == b))
    };
    assert_eq!([Some(0), None].map(|window| shortest_gap(answer(window))), [Some(1), None]);
    assert!(shortest_gap(answer(Some(1))).is_some_and(|gap| gap > 1));
}

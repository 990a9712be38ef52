//! Requests that come and go, with settings of their own, through a cache that cannot hold them all.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use heapwise::prelude::*;
use heapwise::{DeviceKind, DeviceOptions};
use heapwise_conformance::{BACKENDS, Fault, Faults, Trial, trials};
use heapwise_models::{
    Completion, Decoder, FinishReason, GeneratorOptions, Request, RequestOptions, Session,
};

use crate::common::open;
use crate::families::{FAMILIES, MOST_VARIED};
use crate::fixtures::{QWEN3, cases, endless, load, load_on, path};
use crate::recovery::backend;

pub fn trials() -> Vec<Trial> {
    trials![
        random_requests_get_what_they_get_alone on BACKENDS,
        so_do_those_of_hybrids_and_of_sliding_windows,
        a_shared_prefix_is_computed_once on BACKENDS,
        a_long_prompt_is_prefilled_beside_a_running_decode,
        a_cache_of_whole_contexts_runs_a_whole_batch,
        a_mixed_batch_gives_each_family_its_own_tokens,
        requests_come_from_many_threads,
        no_request_is_lost_with_a_device_or_to_a_refusal,
        a_paged_layer_is_six_steps,
    ]
}

/// The error of a logprob in f32, and twice that is a near tie.
const TOLERANCE: f32 = 0.002;

pub fn sizes(context: usize, batch: usize, cache_tokens: usize) -> GeneratorOptions {
    let mut options = endless(context);
    (options.batch, options.dtype) = (batch.try_into().unwrap(), Some(DType::F32));
    options.cache_tokens = NonZeroUsize::new(cache_tokens);
    options
}

/// A request that follows from its seed. Many prompts start with one of a few texts.
fn job(seed: u64, vocab_size: usize, is_plain: bool) -> (Vec<u32>, RequestOptions) {
    let (mut rng, ids) = (Rng::with_seed(seed), ..vocab_size as u32);
    let mut shared = Rng::with_seed(rng.u64(..3));
    let mut prompt = Vec::from_iter((0..rng.usize(..80)).map(|_| shared.u32(ids)));
    prompt.extend((0..rng.usize(1..12)).map(|_| rng.u32(ids)));
    let mut options = RequestOptions::new(rng.usize(1..60));
    options.sampling.seed = seed;
    match if is_plain { 0 } else { rng.u8(..8) } {
        1 => options.sampling.temperature = 0.9,
        2 => (options.sampling.temperature, options.sampling.top_k) = (2.0, NonZeroUsize::new(5)),
        3 => options.sampling.repetition_penalty = Some(1.5),
        4 => (options.sampling.temperature, options.sampling.frequency_penalty) = (1.0, 2.0),
        5 => options.logit_bias = vec![(rng.u32(ids), 3.0), (rng.u32(ids), f32::NEG_INFINITY)],
        6 => {
            options.mask = Some(Box::new(|tokens, allowed| {
                allowed.iter_mut().skip(tokens.len() % 2).step_by(2).for_each(|own| *own = false);
                Ok(())
            }));
        }
        _ => {}
    }
    (prompt, options)
}

/// Compares up to the first difference, which a greedy choice may make at a near tie. It says whether
/// there was none.
#[track_caller]
fn assert_agrees(found: &Completion, alone: &Completion, label: &str) -> bool {
    for (at, (id, logprob)) in found.tokens.iter().zip(&found.logprobs).enumerate() {
        let error = (logprob - alone.logprobs[at]).abs();
        assert!(error <= 2.0 * TOLERANCE, "{label}, token {at}: {found:?}, not {alone:?}");
        if *id != alone.tokens[at] {
            return false;
        }
    }
    let is_cut = found.finish_reason == FinishReason::Cancelled;
    assert!(is_cut || found.tokens.len() == alone.tokens.len(), "{label}: {found:?}");
    true
}

fn churn(decoder: &Decoder, reference: &Decoder, seed: u64, count: u64, is_plain: bool) {
    let mut options = sizes(160, 5, 7 * 32);
    options.prefill_chunk = 48.try_into().unwrap();
    let session = Session::new(decoder, &options, None).unwrap();
    let job = |number| job(1000 * seed + number, decoder.config().vocab_size, is_plain);
    let (mut rng, mut requests) = (Rng::with_seed(seed), Vec::<Request>::new());
    while requests.len() < count as usize {
        match rng.u8(..12) {
            0..3 => {
                let (prompt, options) = job(requests.len() as u64);
                requests.push(session.submit(&prompt, options).unwrap());
            }
            3 => rng.choice(&requests).into_iter().for_each(Request::cancel),
            _ => (0..rng.u8(1..16)).for_each(|_| _ = session.step().unwrap()),
        }
    }
    let results = Vec::from_iter(requests.iter().map(|request| request.result().unwrap()));
    let stats = session.stats();
    assert_eq!((stats.running, stats.waiting, stats.free_blocks, stats.blocks), (0, 0, 7, 7));
    let cancelled =
        results.iter().filter(|own| own.finish_reason == FinishReason::Cancelled).count();
    assert!(
        stats.preemptions > 0 && (1..results.len() / 2).contains(&cancelled),
        "{stats:?}, {cancelled}"
    );

    let lone = Session::new(reference, &sizes(160, 1, 0), None).unwrap();
    let ties = (0..).zip(&results).filter(|&(number, found)| {
        let (prompt, mut options) = job(number);
        options.reuses_cache = false;
        let alone = lone.submit(&prompt, options).unwrap().result().unwrap();
        !assert_agrees(found, &alone, &format!("seed {seed}, request {number}"))
    });
    assert!(ties.count() <= 1);
}

fn random_requests_get_what_they_get_alone(backend: &str) {
    let device = open(backend, &DeviceOptions::default());
    let (decoder, reference) = (load_on(&device, path(QWEN3)).unwrap(), load(path(QWEN3)).unwrap());
    // A software driver takes a second to compile each set of kernels.
    let is_software = device.info().kind == DeviceKind::Software;
    for seed in 0..if is_software { 1 } else { 3 } {
        churn(&decoder, &reference, seed, 30, is_software && backend == "wgpu");
    }
}

fn so_do_those_of_hybrids_and_of_sliding_windows() {
    for model in MOST_VARIED {
        let decoder = load(path(model)).unwrap();
        churn(&decoder, &decoder, 0, 30, true);
    }
}

fn a_shared_prefix_is_computed_once(backend: &str) {
    let decoder = load_on(&open(backend, &DeviceOptions::default()), path(QWEN3)).unwrap();
    let prompt = |end: u32| Vec::from_iter((0..600).map(|at| at * 7 % 1000).chain([end; 9]));
    for (batch, most_run_again) in [(1, 0), (4, 31)] {
        let session = Session::new(&decoder, &sizes(640, batch, 0), None).unwrap();
        let submit = |end, reuses_cache| {
            let mut options = RequestOptions::new(3);
            options.reuses_cache = reuses_cache;
            session.submit(&prompt(end), options).unwrap()
        };
        // They arrive together, so the first has not been computed when the others come.
        let results = [1, 2, 3].map(|end| submit(end, true)).map(|own| own.result().unwrap());
        let cached = results.each_ref().map(|own| own.cached_tokens);
        assert!(cached[0] == 0 && cached[1..].iter().all(|&own| own + most_run_again >= 600));
        assert_eq!(session.stats().timings.prompt_tokens, 3 * 609 - cached.iter().sum::<usize>());
        let fresh = submit(3, false).result().unwrap();
        assert!(fresh.cached_tokens == 0 && assert_agrees(&results[2], &fresh, backend));
    }
}

fn a_long_prompt_is_prefilled_beside_a_running_decode() {
    let mut options = sizes(256, 2, 0);
    options.prefill_chunk = 20.try_into().unwrap();
    // A recurrent state cannot be in a mixed batch, so there the two take turns.
    for (model, passes) in [(QWEN3, 10), (MOST_VARIED[2], 20)] {
        let session = Session::new(&load(path(model)).unwrap(), &options, None).unwrap();
        let short = session.submit(&[1], RequestOptions::new(99)).unwrap();
        short.token(0).unwrap();
        let long = session.submit(&[2; 200], RequestOptions::new(1)).unwrap();
        for _ in 0..passes {
            assert!(!long.is_finished() && session.step().unwrap());
        }
        // It got a token for each of the ten chunks.
        assert!(long.is_finished() && short.is_ready(10) && !short.is_ready(11), "{model}");
    }
}

fn a_cache_of_whole_contexts_runs_a_whole_batch() {
    let session = Session::new(&load(path(QWEN3)).unwrap(), &sizes(32, 4, 0), None).unwrap();
    let _requests = [1, 2, 3, 4].map(|id| {
        let request = session.submit(&[id; 20], RequestOptions::new(99)).unwrap();
        request.token(0).unwrap();
        request
    });
    assert_eq!((session.stats().running, session.stats().free_blocks), (4, 0));
}

/// The context is no longer than any window, so that those models can mix too.
fn a_mixed_batch_gives_each_family_its_own_tokens() {
    for model in FAMILIES {
        let decoder = load(path(model)).unwrap();
        let [mixed, lone] =
            [4, 1].map(|batch| Session::new(&decoder, &sizes(6, batch, 0), None).unwrap());
        let prompts: [&[u32]; 4] = [&[5], &[7, 8, 9], &[9, 8, 7], &[3]];
        let submit = |session: &Session, at: usize| {
            session.submit(prompts[at], RequestOptions::new(5)).unwrap()
        };
        let first = submit(&mixed, 0);
        first.token(0).unwrap();
        let requests = [first, submit(&mixed, 1), submit(&mixed, 2), submit(&mixed, 3)];
        for (at, request) in requests.iter().enumerate() {
            let alone = submit(&lone, at).result().unwrap();
            assert!(assert_agrees(&request.result().unwrap(), &alone, model), "{model}");
        }
    }
}

fn requests_come_from_many_threads() {
    let session = Session::new(&load(path(QWEN3)).unwrap(), &sizes(64, 3, 128), None).unwrap();
    let cases = Arc::new(cases(QWEN3));
    let threads = [0, 1, 2, 0, 1, 2, 2].map(|at| {
        let (session, cases) = (session.clone(), cases.clone());
        std::thread::spawn(move || {
            for _ in 0..3 {
                let request = session.submit(&cases[at].prompt_tokens, RequestOptions::new(24));
                let tokens = Vec::from_iter(request.unwrap().stream().map(|own| own.unwrap().id));
                assert_eq!(tokens, cases[at].tokens);
            }
        })
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(session.stats().free_blocks, 4);
}

fn no_request_is_lost_with_a_device_or_to_a_refusal() {
    let cases = cases(QWEN3);
    for fault in [Fault::Loss, Fault::Refusal] {
        for call in (1..).step_by(3) {
            let faults = Faults::default();
            let device = faults.device(backend("cpu"), &DeviceOptions::default()).unwrap();
            let decoder = load_on(&device, path(QWEN3)).unwrap();
            let session = Session::new(&decoder, &sizes(64, 2, 0), None).unwrap();
            faults.plant(fault(call));
            let submit =
                |at: usize| session.submit(&cases[at].prompt_tokens, RequestOptions::new(5));
            for (request, case) in [0, 1, 2].map(submit).into_iter().zip(&cases) {
                assert_eq!(request.unwrap().result().unwrap().tokens, case.tokens[..5], "{call}");
            }
            assert_eq!(session.stats().free_blocks, 4);
            if !faults.clear() {
                assert!(call > 10, "only {call} calls were made");
                break;
            }
        }
    }
}

fn a_paged_layer_is_six_steps() {
    let steps = |layers| {
        let (mut config, options) = (load(path(QWEN3)).unwrap().config().clone(), sizes(64, 4, 0));
        config.layers = layers;
        let decoder = Decoder::random(Device::cpu().unwrap(), &config, &options, DType::BF16, 0);
        let generator = heapwise_models::Generator::new(&decoder.unwrap(), &options).unwrap();
        generator.decode_programs().flat_map(heapwise::Program::kernels).count()
    };
    assert_eq!(steps(3) - steps(2), 6);
}

//! What one request can ask of a session, and how it is refused.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use heapwise_models::{
    Completion, FinishReason, GeneratorOptions, ModelFiles, RequestOptions, Result, Session,
    Tokenizer,
};

use crate::fixtures::{LLAMA, QWEN3, assert_error, cases, endless, load, path};

fn session(model: &str, change: impl FnOnce(&mut GeneratorOptions)) -> Session {
    let mut options = endless(128);
    options.batch = 3.try_into().unwrap();
    change(&mut options);
    let tokenizer = Tokenizer::open(&ModelFiles::open(path(model)).unwrap()).ok().map(Arc::new);
    Session::new(&load(path(model)).unwrap(), &options, tokenizer).unwrap()
}

fn ask(
    session: &Session,
    prompt: &[u32],
    change: impl FnOnce(&mut RequestOptions),
) -> Result<Completion> {
    let mut options = RequestOptions::new(12);
    change(&mut options);
    session.submit(prompt, options)?.result()
}

#[test]
fn a_stop_string_ends_the_text_wherever_it_lies_among_the_tokens() {
    let (session, prompt) = (session(LLAMA, |_| {}), &cases(LLAMA)[0].prompt_tokens);
    let whole = ask(&session, prompt, |_| {}).unwrap().text.unwrap();
    let starts = Vec::from_iter(whole.char_indices().map(|(at, _)| at));
    assert!(starts.len() > 6, "{whole:?}");
    for stop in starts.windows(4).map(|own| &whole[own[0]..own[3]]) {
        let mut options = RequestOptions::new(12);
        options.stop = vec!["never there".into(), stop.into()];
        let request = session.submit(prompt, options).unwrap();
        let streamed = String::from_iter(request.stream().map(|token| token.unwrap().text));
        let result = request.result().unwrap();
        assert_eq!(streamed, whole[..whole.find(stop).unwrap()]);
        assert_eq!((result.text, result.finish_reason), (Some(streamed), FinishReason::Stop));
    }
    // What only began like one is given in the end.
    let begun = format!("{}!", &whole[starts[starts.len() - 2]..]);
    assert_eq!(ask(&session, prompt, |own| own.stop = vec![begun]).unwrap().text, Some(whole));
}

#[test]
fn logprobs_are_the_models_whatever_the_bias() {
    let (session, decoder) = (session(QWEN3, |_| {}), load(path(QWEN3)).unwrap());
    let result = ask(&session, &[134], |own| {
        (own.max_tokens, own.top_logprobs, own.logit_bias) = (3, 5, vec![(7, 100.0)]);
    });
    let result = result.unwrap();
    assert_eq!(result.tokens, [7; 3]);
    let logits = decoder.logits(&[134, 7, 7], None).unwrap();
    let all = heapwise::nn::log_softmax(&logits, 1).unwrap().to_vec::<f32>().unwrap();
    for ((row, logprob), top) in all.chunks(1000).zip(result.logprobs).zip(result.top_logprobs) {
        let mut order = Vec::from_iter(0..1000);
        order.sort_by(|&a: &u32, &b| row[b as usize].total_cmp(&row[a as usize]));
        assert_eq!(Vec::from_iter(top.iter().map(|own| own.0)), order[..5]);
        assert!(
            top.iter()
                .chain([&(7, logprob)])
                .all(|&(id, own)| (own - row[id as usize]).abs() < 1e-4)
        );
    }
    // The next request in that slot has no bias.
    assert_eq!(ask(&session, &[134], |_| {}).unwrap().tokens, cases(QWEN3)[0].tokens[..12]);
}

#[test]
fn a_mask_steers_its_own_request_and_fails_alone() {
    let (session, case) = (session(QWEN3, |_| {}), &cases(QWEN3)[0]);
    let masked = |fails_at: usize, allows: bool| {
        let mut options = RequestOptions::new(4);
        options.mask = Some(Box::new(move |tokens, allowed| {
            allowed.fill(false);
            allowed[tokens.last().map_or(10, |last| *last as usize + 2)] = allows;
            if tokens.len() == fails_at { Err("no grammar".into()) } else { Ok(()) }
        }));
        session.submit(&[134], options).unwrap()
    };
    let plain = session.submit(&[134], RequestOptions::new(24)).unwrap();
    let [steered, early, late, barred] =
        [masked(9, true), masked(0, true), masked(2, true), masked(9, false)];
    assert_eq!(steered.result().unwrap().tokens, [10, 12, 14, 16]);
    assert_error(early.result(), &["mask failed", "no grammar"]);
    assert_eq!(Vec::from_iter(late.stream().map(|own| own.is_ok())), [true, true, false]);
    assert_error(barred.result(), &["allow no token at position 1"]);
    assert_eq!(plain.result().unwrap().tokens, case.tokens);
}

#[test]
fn a_hook_that_waits_or_panics_leaves_the_session_usable() {
    let (session, case) = (session(QWEN3, |_| {}), &cases(QWEN3)[0]);
    let plain = Arc::new(session.submit(&[134], RequestOptions::new(24)).unwrap());
    let other = plain.clone();
    let waits = ask(&session, &[1], |own| {
        own.mask = Some(Box::new(move |_, _| Ok(other.result().map(drop)?)))
    });
    assert_error(waits, &["cannot wait for the session"]);
    let once = OnceLock::new();
    let panics = std::panic::AssertUnwindSafe(|| {
        ask(&session, &[1], |own| {
            own.mask =
                Some(Box::new(move |_, _| once.set(()).map_or(Ok(()), |()| panic!("planted"))))
        })
    });
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(plain.result().unwrap().tokens, case.tokens);
}

#[test]
fn a_hook_may_own_another_request() {
    let session = session(QWEN3, |_| {});
    let owned = session.submit(&[134], RequestOptions::new(24)).unwrap();
    let mut options = RequestOptions::new(24);
    options.mask = Some(Box::new(move |_, _| Err(format!("{owned:?}").into())));
    drop(session.submit(&[1], options).unwrap());
    assert!(!session.step().unwrap());
}

#[test]
fn each_way_to_end_has_its_reason() {
    let session = session(QWEN3, |own| {
        (own.end_tokens, own.cache_tokens) = (Some(vec![224]), NonZeroUsize::new(64));
    });
    let ending = |prompt: &[u32], change: fn(&mut RequestOptions)| {
        let result = ask(&session, prompt, change).unwrap();
        (result.tokens.len(), result.finish_reason)
    };
    assert_eq!(ending(&[134], |_| {}), (3, FinishReason::Eos));
    assert_eq!(ending(&[134], |own| own.ignore_eos = true), (12, FinishReason::MaxTokens));
    assert_eq!(ending(&[134], |own| own.max_tokens = 0), (0, FinishReason::MaxTokens));
    assert_eq!(ending(&[134; 60], |own| own.ignore_eos = true), (4, FinishReason::Context));
    let request = session.submit(&[134], RequestOptions::new(9)).unwrap();
    request.token(1).unwrap();
    request.cancel();
    let result = request.result().unwrap();
    assert_eq!((result.tokens, result.finish_reason), (vec![417, 417], FinishReason::Cancelled));
    drop(session.submit(&[134], RequestOptions::new(9)).unwrap().token(0));
    assert_eq!((session.stats().free_blocks, session.step().unwrap()), (2, false));
}

#[test]
fn a_request_that_cannot_be_served_is_refused_alone() {
    let session =
        session(QWEN3, |own| (own.cache_tokens, own.max_queue) = (NonZeroUsize::new(50), 2));
    let first = session.submit(&[134], RequestOptions::new(24)).unwrap();
    assert_error(ask(&session, &[1; 64], |_| {}), &["64 tokens", "cache holds 64", "cache_tokens"]);
    assert_error(ask(&session, &[1; 128], |_| {}), &["context of 128"]);
    assert_error(ask(&session, &[1000], |_| {}), &["id 1000"]);
    assert_error(ask(&session, &[1], |own| own.sampling.top_p = Some(2.0)), &["top_p", "0 to 1"]);
    assert_error(ask(&session, &[1], |own| own.logit_bias = vec![(1000, 1.0)]), &["token 1000"]);
    assert_error(ask(&session, &[1], |own| own.logit_bias = vec![(1, f32::NAN)]), &["NaN"]);
    assert_error(ask(&session, &[1], |own| own.top_logprobs = 129), &["at most 128"]);
    assert_error(ask(&session, &[1], |own| own.stop = vec!["a".into()]), &["need a tokenizer"]);
    let others = [(); 4].map(|()| session.submit(&[1], RequestOptions::new(1)).unwrap());
    assert_error(ask(&session, &[1], |_| {}), &["queue is full", "2 requests"]);
    others[3].cancel();
    ask(&session, &[1], |_| {}).unwrap();
    assert_eq!(first.result().unwrap().tokens, cases(QWEN3)[0].tokens);
}

#[test]
fn new_sampling_settings_plan_nothing() {
    let decoder = load(path(QWEN3)).unwrap();
    let session = Session::new(&decoder, &endless(64), None).unwrap();
    let plans = [(0.7, 20, 0.9), (0.7, 20, 0.9), (1.3, 17, 0.5)].map(|(temperature, k, p)| {
        let before = decoder.device().counters().plans_prepared;
        let draw = |own: &mut RequestOptions| {
            own.sampling.temperature = temperature;
            (own.sampling.top_k, own.sampling.top_p) = (NonZeroUsize::new(k), Some(p));
        };
        ask(&session, &[134], draw).unwrap();
        decoder.device().counters().plans_prepared - before
    });
    assert!(plans[0] > 0 && plans[2] == 0, "{plans:?}");
}

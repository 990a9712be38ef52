//! A generation goes on through refusals and losses, on every backend.

use std::sync::Arc;

use heapwise::{DeviceOptions, open_backend};
use heapwise_backend::{Backend, BackendError};
use heapwise_conformance::{Fault, Faults, skip};
use heapwise_models::{Generator, Result};

use crate::fixtures::{GGUF, QWEN3, assert_error, cases, copy, endless, generate, load_on, path};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![
        the_cpu_meets_a_fault_at_every_call,
        gpus_meet_a_fault_at_every_seventh_call on ["cuda", "vulkan", "wgpu"],
        a_batch_of_draws_is_the_same_after_a_loss,
        weights_are_not_restored_from_a_file_that_has_changed,
    ]
}

const STEPS: usize = 6;

pub fn backend(name: &str) -> Arc<dyn Backend> {
    match open_backend(name, 0, &DeviceOptions::default()) {
        Err(BackendError::Unavailable(reason)) => skip(name, reason),
        opened => opened.unwrap().into(),
    }
}

/// Plants a fault at one call in every `stride`, from the load to the last token.
pub fn sweep(name: &str, model: &str, fault: fn(usize) -> Fault, stride: usize) {
    let (backend, case) = (backend(name), &cases(model)[1]);
    let mut options = endless(64);
    options.dtype = Some(heapwise::DType::F32);
    for call in (1..).step_by(stride) {
        let faults = Faults::default();
        let device = faults.device(backend.clone(), &DeviceOptions::default()).unwrap();
        faults.plant(fault(call));
        let run = || -> Result<Vec<u32>> {
            let mut generator = Generator::new(&load_on(&device, path(model))?, &options)?;
            let tokens = generate(&mut generator, &case.prompt_tokens, STEPS)?;
            Ok(tokens.iter().map(|token| token.id).collect())
        };
        match (run(), fault(call)) {
            (Err(error), Fault::Refusals(_)) => assert_error::<()>(Err(error), &["out of memory"]),
            (Err(error), fault) => panic!("{fault:?}: {error}"),
            (Ok(ids), fault) => assert_eq!(ids, case.tokens[..STEPS], "{fault:?}"),
        }
        if !faults.clear() {
            return assert!(call > 30, "only {call} calls were made");
        }
        device.recover().and_then(|()| device.trim()).unwrap();
        assert_eq!(faults.buffers(), 0, "{:?} leaks", fault(call));
    }
}

fn the_cpu_meets_a_fault_at_every_call() {
    for fault in [Fault::Refusal, Fault::Refusals, Fault::Loss] {
        sweep("cpu", QWEN3, fault, 1);
    }
    sweep("cpu", GGUF, Fault::Loss, 1);
}

fn gpus_meet_a_fault_at_every_seventh_call(backend: &str) {
    for fault in [Fault::Refusal, Fault::Refusals, Fault::Loss] {
        sweep(backend, QWEN3, fault, 7);
    }
}

fn a_batch_of_draws_is_the_same_after_a_loss() {
    let faults = Faults::default();
    let device = faults.device(backend("cpu"), &DeviceOptions::default()).unwrap();
    let mut options = endless(32);
    (options.batch, options.sampling.temperature) = (2.try_into().unwrap(), 1.5);
    (options.sampling.repetition_penalty, options.sampling.frequency_penalty) = (Some(2.0), -9.0);
    let mut generator = Generator::new(&load_on(&device, path(QWEN3)).unwrap(), &options).unwrap();
    generator.set_first_place(5);
    let mut draws = |lose_after: usize| {
        let tokens = generator.generate_batch(&[&[1, 2, 3][..], &[4]], 8).unwrap().enumerate();
        Vec::from_iter(tokens.map(|(at, token)| {
            if at == lose_after {
                faults.plant(Fault::Loss(1));
            }
            token.map(|token| (token.row, token.id)).unwrap()
        }))
    };
    assert_eq!(draws(usize::MAX), draws(6));
    assert_eq!(device.counters().recoveries, 1);
}

fn weights_are_not_restored_from_a_file_that_has_changed() {
    let (faults, folder) = (Faults::default(), copy(QWEN3));
    let device = faults.device(backend("cpu"), &DeviceOptions::default()).unwrap();
    let mut generator = Generator::new(&load_on(&device, &folder).unwrap(), &endless(8)).unwrap();
    std::fs::write(folder.path().join("model.safetensors"), "another model").unwrap();
    faults.plant(Fault::Loss(1));
    assert_error(generate(&mut generator, &[1], 2), &["model.safetensors", "changed"]);
}

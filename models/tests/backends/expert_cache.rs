//! Experts that do not fit go through a cache, which changes no token.

use heapwise::prelude::*;
use heapwise_conformance::{Fault, Faults, Trial, trials};
use heapwise_models::{
    Config, Decoder, Generator, GeneratorOptions, Overflow, RequestOptions, Result, Session, Token,
};

use crate::fixtures::{assert_error, endless, generate, path};
use crate::placement::{GPUS, assert_same, mixture, within};
use crate::recovery::backend;

pub fn trials() -> Vec<Trial> {
    trials![
        generators_share_a_cache_that_warms_and_changes_no_bit on GPUS,
        it_yields_to_a_kv_cache_that_was_not_planned_for on ["cuda", "vulkan"],
        it_serves_a_mixed_batch on ["cuda", "vulkan"],
        gpt_oss_and_gemma_4_have_one on ["cuda", "vulkan"],
        it_outlasts_a_fault_in_a_generation on ["cuda", "vulkan"],
    ]
}

const PROMPT: [u32; 3] = [7, 1, 20];

fn options() -> GeneratorOptions {
    let mut options = endless(16);
    (options.dtype, options.overflow) = (Some(DType::F32), Overflow::Link);
    options.warm_up = false;
    options
}

fn load(device: &Device) -> Decoder {
    let decoder = Decoder::random(device, &mixture(), &options(), DType::Q8_0, 5).unwrap();
    let is_cpu = device.info().kind == heapwise::DeviceKind::Cpu;
    assert_eq!(decoder.expert_cache().unwrap().bytes == 0, is_cpu);
    decoder
}

fn answer(decoder: &Decoder, prompt: &[u32]) -> Result<Vec<Token>> {
    generate(&mut Generator::new(decoder, &options())?, prompt, 4)
}

fn ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}

fn resident_ids() -> Vec<u32> {
    ids(&answer(&load(&Device::cpu().unwrap()), &PROMPT).unwrap())
}

fn generators_share_a_cache_that_warms_and_changes_no_bit(backend: &str) {
    let decoder = load(&within(backend, 17));
    let misses = || decoder.expert_cache().unwrap().misses;
    let (cold, cold_misses) = (answer(&decoder, &PROMPT).unwrap(), misses());
    assert_eq!(ids(&cold), resident_ids());
    assert_eq!(answer(&decoder, &PROMPT).unwrap(), cold);
    assert!(misses() - cold_misses < cold_misses, "{} after {cold_misses}", misses());

    std::thread::scope(|scope| {
        scope.spawn(|| (30..34).for_each(|id| drop(answer(&decoder, &[id; 3]).unwrap())));
        (0..4).for_each(|_| assert_eq!(answer(&decoder, &PROMPT).unwrap(), cold));
    });
}

fn it_yields_to_a_kv_cache_that_was_not_planned_for(backend: &str) {
    let (decoder, mut long) = (load(&within(backend, 17)), options());
    let on_host = || decoder.device().memory().host.in_use;
    let (before, host_before) = (decoder.weight_bytes().streamed, on_host());
    // It takes 6 MiB.
    long.context = 2048;
    let tokens = generate(&mut Generator::new(&decoder, &long).unwrap(), &PROMPT, 4).unwrap();
    assert_eq!((ids(&tokens), decoder.weight_bytes().streamed), (resident_ids(), before));
    assert!(on_host() > host_before, "nothing had to yield");
}

fn it_serves_a_mixed_batch(backend: &str) {
    let (decoder, mut options) = (load(&within(backend, 17)), options());
    options.batch = 2.try_into().unwrap();
    let session = Session::new(&decoder, &options, None).unwrap();
    let requests = [(); 2].map(|()| {
        let request = session.submit(&PROMPT, RequestOptions::new(4)).unwrap();
        session.step().unwrap();
        request
    });
    assert!(requests[0].is_ready(1) && requests[1].is_ready(0));
    let expected = resident_ids();
    requests.iter().for_each(|own| assert_eq!(own.result().unwrap().tokens, expected));
}

fn gpt_oss_and_gemma_4_have_one(backend: &str) {
    let families = [
        ("gpt-oss", ["num_local_experts", "intermediate_size"]),
        ("gemma4-moe", ["num_experts", "moe_intermediate_size"]),
    ];
    for (family, [count, units]) in families {
        let file = std::fs::read(path(&format!("families/{family}/config.json"))).unwrap();
        let mut settings: serde_json::Value = serde_json::from_slice(&file).unwrap();
        (settings[count], settings[units]) = (64.into(), 512.into());
        let config = Config::from_json(&settings.to_string()).unwrap();
        let [resident, cached] = [Device::cpu().unwrap(), within(backend, 13)]
            .map(|device| Decoder::random(&device, &config, &options(), DType::BF16, 5).unwrap());
        let [expected, tokens] = [&resident, &cached].map(|own| answer(own, &PROMPT).unwrap());
        assert_same(&tokens, expected, family);
        let stats = cached.expert_cache().unwrap();
        assert!(stats.hits > 0 && stats.misses > 0, "{family}: {stats:?}");
    }
}

fn it_outlasts_a_fault_in_a_generation(name: &str) {
    let (faults, mut cramped, expected) =
        (Faults::default(), DeviceOptions::default(), resident_ids());
    cramped.budget = Some(17 << 20);
    let device = faults.device(backend(name), &cramped).unwrap();
    let decoder = load(&device);
    for fault in [Fault::Refusal, Fault::Refusals, Fault::Loss] {
        for call in (1..).step_by(11) {
            faults.plant(fault(call));
            match (answer(&decoder, &PROMPT), fault(call)) {
                (Err(error), Fault::Refusals(_)) => {
                    assert_error::<()>(Err(error), &["out of memory"])
                }
                (outcome, fault) => assert_eq!(ids(&outcome.unwrap()), expected, "{fault:?}"),
            }
            if !faults.clear() {
                break;
            }
        }
    }
    assert!(device.counters().recoveries > 3);
}

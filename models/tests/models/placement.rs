//! Models that are larger than the device.

use heapwise::Residency::{self, Host};
use heapwise::{DType, DeviceInfo, DeviceKind, DeviceOptions, Heap};
use heapwise_models::{Config, Decoder, Generator, GeneratorOptions, MemoryPlan, MemoryTarget};

use crate::common::open;
use crate::fixtures::{assert_error, generate};

const GIB: u64 = 1 << 30;

/// The plan for Qwen3-8B, 15.3 GiB in bf16, on a card with this much memory and host memory.
fn plan_8b(card: u64, host: u64, context: usize) -> MemoryPlan {
    let mut device = DeviceInfo::new("vulkan", 0, String::new(), DeviceKind::Discrete);
    device.heaps = vec![Heap::new(card, true, false), Heap::new(host, false, true)];
    (device.upload.heap, device.fast_dtypes) = (Some(0), vec![DType::F16]);
    let generator = GeneratorOptions::new(context);
    let target = MemoryTarget::new(&device, &generator);
    MemoryPlan::for_config(&Config::qwen3_8b(), DType::BF16, target).unwrap()
}

#[test]
fn what_fits_stays_on_the_device_and_the_embedding_leaves_first() {
    assert_eq!(plan_8b(20 * GIB, 16 * GIB, 4096).weight_bytes(Host), 0);
    let tight = plan_8b(16 * GIB, 16 * GIB, 4096);
    let overflow = tight.weights.iter().filter(|weight| weight.residency == Host);
    assert_eq!(Vec::from_iter(overflow.map(|weight| &weight.name)), ["model.embed_tokens.weight"]);
    assert_eq!(tight.cache, 2 * 36 * 4096 * 8 * 128 * 2);
}

#[test]
fn a_small_card_is_filled_but_for_the_drivers_share() {
    let plan = plan_8b(8 * GIB, 16 * GIB, 4096);
    plan.check().unwrap();
    let used = plan.weight_bytes(Residency::Device) + plan.cache + plan.working;
    assert!((15 * GIB / 2 - (8 << 20)..=15 * GIB / 2).contains(&used), "{used}");
}

#[test]
fn a_model_that_fits_nowhere_says_what_it_needs_and_what_is_free() {
    let no_host_memory = plan_8b(8 * GIB, 4 * GIB, 4096).check();
    assert_error(no_host_memory, &["the weights that overflow", "host memory", "4,294,967,296"]);
    let long_context = plan_8b(4 * GIB, 64 * GIB, 40_960).check();
    assert_error(long_context, &["the cache", "device memory", "3.5 GiB", "shorter context"]);
}

#[test]
fn a_model_over_its_budget_gives_the_tokens_of_its_resident_run() {
    let mut config = Config::qwen3_0_6b();
    (config.layers, config.vocab_size, config.hidden_size) = (4, 512, 256);
    (config.intermediate_size, config.heads, config.kv_heads) = (1024, 4, 2);
    let mut options = GeneratorOptions::new(32);
    options.dtype = Some(DType::F32);
    for backend in ["cuda", "vulkan", "wgpu"] {
        let run = |budget| {
            let mut device_options = DeviceOptions::default();
            device_options.budget = budget;
            let device = open(backend, &device_options)?;
            let decoder = Decoder::random(&device, &config, &options, DType::BF16, 5).unwrap();
            let mut generator = Generator::new(&decoder, &options).unwrap();
            let tokens = generate(&mut generator, &Vec::from_iter(1..=20), 6).unwrap();
            Some((tokens, decoder.host_weight_bytes(), decoder.weight_bytes()))
        };
        let (Some((resident, 0, _)), Some((streamed, host, all))) =
            (run(None), run(Some(12 << 20)))
        else {
            assert!(open(backend, &DeviceOptions::default()).is_none(), "{backend} overflowed");
            continue;
        };
        assert!(host > all / 4 && host < all * 3 / 4, "{backend}: {host} of {all} bytes");
        for (resident, streamed) in resident.iter().zip(&streamed) {
            assert_eq!(resident.id, streamed.id, "{backend}");
            assert!((resident.logprob - streamed.logprob).abs() < 1e-3, "{backend}");
        }
    }
}

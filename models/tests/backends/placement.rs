//! Models that are larger than the device, or split among several.

use heapwise::Residency::{self, Host};
use heapwise::prelude::*;
use heapwise::{DeviceInfo, DeviceKind, Heap};
use heapwise_models::architecture::{Architecture, Blueprint, Names, Settings};
use heapwise_models::blocks::{
    self, ATTENTION_NORM, Attention, AttentionConfig, FEED_FORWARD_NORM, Mlp, Norm,
};
use heapwise_models::{
    Config, Decoder, Generator, GeneratorOptions, MemoryPlan, MemoryTarget, Overflow, Token,
    WeightBytes,
};

use crate::common::open;
use crate::fixtures::{assert_error, generate};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![
        what_fits_stays_on_the_device_and_the_embedding_leaves_first,
        a_small_card_is_filled_but_for_the_drivers_share_and_feed_forward_blocks_leave_evenly,
        memory_that_other_programs_hold_is_not_planned_for,
        half_of_what_a_nearly_full_card_has_left_is_used,
        a_model_that_fits_nowhere_says_what_it_needs_and_what_is_free,
        a_device_with_no_host_heap_overflows_too_and_keeps_room_to_upload,
        gpus_share_the_layers_by_their_room_and_a_cpu_takes_only_the_rest,
        a_model_over_its_budget_gives_the_tokens_of_its_resident_run_by_each_route on GPUS,
        a_feed_forward_block_has_its_position_on_each_route on ["cuda", "vulkan"],
        experts_leave_a_small_card_and_all_else_stays,
        the_host_holds_twice_the_experts_that_a_card_lacks_if_it_has_the_room,
        experts_three_times_the_budget_give_the_tokens_of_their_resident_run on GPUS,
        a_model_split_among_devices_gives_the_tokens_of_its_resident_run on GPUS,
        weights_yield_to_a_cache_that_was_not_planned_for on GPUS,
    ]
}

const GIB: u64 = 1 << 30;
pub const GPUS: [&str; 3] = ["cuda", "vulkan", "wgpu"];

fn describe(kind: DeviceKind, heaps: Vec<Heap>) -> DeviceInfo {
    let mut device = DeviceInfo::new("vulkan", 0, String::new(), kind);
    (device.heaps, device.upload.heap, device.fast_dtypes) = (heaps, Some(0), vec![DType::F16]);
    device.reads_host_memory = true;
    device
}

fn card(own: u64, host: u64) -> DeviceInfo {
    describe(
        DeviceKind::Discrete,
        vec![Heap::new(own * GIB, true, false), Heap::new(host * GIB, false, true)],
    )
}

fn shared(kind: DeviceKind, gibibytes: u64) -> DeviceInfo {
    describe(kind, vec![Heap::new(gibibytes * GIB, true, true)])
}

/// The plan for Qwen3-8B, 15.3 GiB in bf16.
fn plan_for(targets: &[MemoryTarget<'_>], context: usize) -> MemoryPlan {
    let generator = GeneratorOptions::new(context);
    MemoryPlan::for_config(&Config::qwen3_8b(), DType::BF16, targets, &generator).unwrap()
}

fn plan_8b(devices: &[DeviceInfo], context: usize) -> MemoryPlan {
    plan_for(&Vec::from_iter(devices.iter().map(MemoryTarget::new)), context)
}

fn overflow_of(plan: &MemoryPlan) -> Vec<&str> {
    plan.weights
        .iter()
        .filter(|weight| weight.residency == Host)
        .map(|weight| &*weight.name)
        .collect()
}

fn what_fits_stays_on_the_device_and_the_embedding_leaves_first() {
    assert_eq!(plan_8b(&[card(20, 16)], 4096).weight_bytes(0, Host), 0);
    let tight = plan_8b(&[card(16, 16)], 4096);
    assert_eq!(overflow_of(&tight), ["model.embed_tokens.weight"]);
    assert_eq!(tight.devices[0].cache, 2 * 36 * 4096 * 8 * 128 * 2);
}

fn a_small_card_is_filled_but_for_the_drivers_share_and_feed_forward_blocks_leave_evenly() {
    let plan = plan_8b(&[card(12, 16)], 4096);
    plan.check().unwrap();
    let used =
        plan.weight_bytes(0, Residency::Device) + plan.devices[0].cache + plan.devices[0].working;
    assert!((23 * GIB / 2 - (96 << 20)..=23 * GIB / 2).contains(&used), "{used}");
    assert!(overflow_of(&plan)[1..].iter().all(|name| name.contains(".mlp.")));
    let streamed = plan.weights.iter().filter(|weight| weight.residency == Host);
    let mut layers = Vec::from_iter(streamed.filter_map(|weight| weight.layer));
    layers.dedup();
    assert!(
        layers.len() > 8 && layers.windows(2).all(|pair| (2..=4).contains(&(pair[1] - pair[0])))
    );
}

fn memory_that_other_programs_hold_is_not_planned_for() {
    let device = card(24, 16);
    let mut target = MemoryTarget::new(&device);
    target.free = Some(8 * GIB);
    assert_eq!(plan_for(&[target], 4096).weights, plan_8b(&[card(8, 16)], 4096).weights);
}

fn half_of_what_a_nearly_full_card_has_left_is_used() {
    let device = card(80, 64);
    let mut target = MemoryTarget::new(&device);
    target.free = Some(500 << 20);
    assert_eq!(plan_for(&[target], 16).devices[0].device_room, Some(250 << 20));
}

fn a_model_that_fits_nowhere_says_what_it_needs_and_what_is_free() {
    let no_host_memory = plan_8b(&[card(8, 4)], 4096).check();
    assert_error(no_host_memory, &["the weights that overflow", "host memory", "4,294,967,296"]);
    let long_context = plan_8b(&[card(4, 64)], 40_960).check();
    assert_error(
        long_context,
        &["the cache", "device memory on vulkan:0", "3.5 GiB", "shorter context"],
    );
    let one_memory = plan_8b(&[shared(DeviceKind::Integrated, 12)], 4096).check();
    assert_error(one_memory, &["the weights, the cache", "11.5 GiB"]);
    let generator = GeneratorOptions::new(8);
    assert_error(
        Decoder::random([], &Config::qwen3_8b(), &generator, DType::BF16, 0),
        &["no device"],
    );
}

fn a_device_with_no_host_heap_overflows_too_and_keeps_room_to_upload() {
    let device = DeviceInfo::new("wgpu", 0, String::new(), DeviceKind::OtherGpu);
    let within = |gibibytes: u64| {
        let mut target = MemoryTarget::new(&device);
        target.budget = Some(gibibytes * GIB);
        let plan = plan_for(&[target], 4096);
        plan.check().unwrap();
        plan
    };
    let (roomy, tight) = (within(24), within(16));
    assert!(overflow_of(&roomy).is_empty());
    assert_eq!(overflow_of(&tight)[0], "model.embed_tokens.weight");
    assert!(tight.devices[0].working > roomy.devices[0].working);
    assert!(within(8).weight_bytes(0, Host) > 7 * GIB);
}

fn gpus_share_the_layers_by_their_room_and_a_cpu_takes_only_the_rest() {
    let layers = |devices: &[DeviceInfo]| {
        let plan = plan_8b(devices, 4096);
        plan.check().unwrap();
        assert!(overflow_of(&plan).len() <= 1, "a layer overflowed");
        Vec::from_iter(plan.devices.into_iter().map(|device| device.layers))
    };
    let cpu = shared(DeviceKind::Cpu, 32);
    assert_eq!(layers(&[card(24, 16), card(12, 16)]), [0..24, 24..36]);
    assert_eq!(layers(&[card(24, 16), cpu.clone()]), [0..36, 36..36]);
    // 7,680 MiB, less the output table (1,187) and working memory (342), at 384 MiB a layer.
    assert_eq!(layers(&[cpu, card(8, 16)]), [16..36, 0..16]);
}

fn config() -> Config {
    let mut config = Config::qwen3_0_6b();
    (config.layers, config.vocab_size, config.hidden_size) = (4, 512, 256);
    (config.intermediate_size, config.heads, config.kv_heads) = (1024, 4, 2);
    config.mlp_bias = true;
    config
}

/// 37 MiB, nearly all of it experts.
pub fn mixture() -> Config {
    let settings = serde_json::json!({
        "model_type": "qwen3_moe", "vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 6,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "num_experts": 32,
        "num_experts_per_tok": 4, "moe_intermediate_size": 256, "norm_topk_prob": true,
    });
    Config::from_json(&settings.to_string()).unwrap()
}

fn run(devices: &[Device], overflow: Overflow) -> (Vec<Token>, WeightBytes, usize) {
    run_model(&config(), devices, overflow)
}

/// Continues two prompts, each of several chunks, so that the second meets a used cache.
fn run_model(
    config: &Config,
    devices: &[Device],
    overflow: Overflow,
) -> (Vec<Token>, WeightBytes, usize) {
    let mut options = GeneratorOptions::new(32);
    (options.dtype, options.overflow) = (Some(DType::F32), overflow);
    options.prefill_chunk = 8.try_into().unwrap();
    let decoder = Decoder::random(devices, config, &options, DType::BF16, 5).unwrap();
    let mut generator = Generator::new(&decoder, &options).unwrap();
    let prompts = [Vec::from_iter(1..=20), Vec::from_iter(30..39)];
    let tokens = prompts.map(|prompt| generate(&mut generator, &prompt, 6).unwrap()).concat();
    (tokens, generator.weight_bytes(), generator.decode_programs().count())
}

pub fn within(backend: &str, mebibytes: u64) -> Device {
    let mut options = DeviceOptions::default();
    options.budget = Some(mebibytes << 20);
    open(backend, &options)
}

#[track_caller]
fn assert_agrees(tokens: &[Token], context: &str) {
    assert_same(tokens, run(&[Device::cpu().unwrap()], Overflow::Link).0, context);
}

#[track_caller]
pub fn assert_same(tokens: &[Token], resident: Vec<Token>, context: &str) {
    assert_eq!(tokens.len(), resident.len());
    for (token, resident) in tokens.iter().zip(resident) {
        assert_eq!(token.id, resident.id, "{context}");
        assert!((token.logprob - resident.logprob).abs() < 1e-3, "{context}");
    }
}

fn a_model_over_its_budget_gives_the_tokens_of_its_resident_run_by_each_route(backend: &str) {
    for overflow in [Overflow::Link, Overflow::Cpu, Overflow::Both, Overflow::Measured] {
        let device = within(backend, 13);
        let (tokens, bytes, stages) = run(&[device], overflow);
        let context = format!("{backend}, {overflow:?}: {bytes:?} in {stages} stages");
        assert_agrees(&tokens, &context);
        assert!(
            bytes.resident > bytes.total() / 4 && bytes.resident < bytes.total() * 3 / 4,
            "{context}"
        );
        assert_eq!(bytes.cpu > 0, stages > 1, "{context}");
        assert!(
            overflow == Overflow::Measured || (bytes.cpu > 0) == (overflow != Overflow::Link),
            "{context}"
        );
    }
}

/// A Llama whose feed-forward networks are scaled by a function of the position. So many layers attend.
#[derive(Debug)]
struct Positional(usize);

impl Architecture for Positional {
    fn names() -> Names {
        Names { json: &[], gguf: &[] }
    }

    fn from_json(name: &str, _: &Settings) -> heapwise_models::Result<(Config, Self)> {
        Err(heapwise_models::Error::UnknownArchitecture { name: name.into() })
    }

    fn describe(&self, config: &Config, model: &mut Blueprint) {
        let embedding = blocks::embed(model, config, 1.0);
        model.layers(|layer, index| {
            if index < self.0 {
                let norm = Norm::of_hidden(layer, config, ATTENTION_NORM);
                Attention::new(layer, config, AttentionConfig::new(config, index))
                    .into_block(layer, norm);
            }
            let norm = Norm::of_hidden(layer, config, FEED_FORWARD_NORM);
            let mlp = Mlp::new(layer, config, config.intermediate_size);
            layer.feed_forward(move |x, cx| {
                let offsets =
                    Tensor::arange(x.device(), DType::I32, 0.into(), x.length(1)?, 1.into())?;
                let positions = cx.past().expand_dims(1)?.add(offsets)?.expand_dims(2)?;
                mlp.forward(&norm.forward(x, cx)?, cx)?
                    .multiply(positions.astype(x.dtype())?.cos()?)
            });
        });
        blocks::logits(model, config, embedding);
    }
}

fn a_feed_forward_block_has_its_position_on_each_route(backend: &str) {
    let config = config().with_architecture(Positional(usize::MAX));
    let (resident, ..) = run_model(&config, &[Device::cpu().unwrap()], Overflow::Link);
    // The CPU takes the last layer's block alone, and then those of several layers.
    for (mebibytes, overflow) in [(15, Overflow::Cpu), (13, Overflow::Cpu), (13, Overflow::Both)] {
        let (tokens, bytes, stages) = run_model(&config, &[within(backend, mebibytes)], overflow);
        let context = format!("{backend}, {overflow:?}: {bytes:?} in {stages} stages");
        assert_same(&tokens, resident.clone(), &context);
        assert_eq!((bytes.cpu > 0, stages == 3), (true, mebibytes == 15), "{context}");
    }

    // The second device has no cache, so it sees only a prompt's last token.
    let config = config.with_architecture(Positional(1));
    let (resident, ..) = run_model(&config, &[Device::cpu().unwrap()], Overflow::Link);
    let devices = [within(backend, 11), Device::cpu().unwrap()];
    let (tokens, _, stages) = run_model(&config, &devices, Overflow::Link);
    assert!(stages > 1);
    assert_same(&tokens, resident, "a device with no cache");
}

fn experts_leave_a_small_card_and_all_else_stays() {
    let (card, options) = (card(8, 64), GeneratorOptions::new(4096));
    for config in [Config::qwen3_30b_a3b(), Config::qwen3_5_35b_a3b()] {
        let targets = [MemoryTarget::new(&card)];
        let plan = MemoryPlan::for_config(&config, DType::Q4_K, &targets, &options).unwrap();
        plan.check().unwrap();
        assert!(overflow_of(&plan)[1..].iter().all(|name| name.contains(".mlp.experts.")));
        let own = &plan.devices[0];
        let used = plan.weight_bytes(0, Residency::Device) + own.expert_cache;
        assert!(own.expert_cache > 4 * GIB && own.device_room > Some(used) && used > 6 * GIB);
    }
}

fn the_host_holds_twice_the_experts_that_a_card_lacks_if_it_has_the_room() {
    // The bytes on the host, and the slots of each layer that has a cache.
    let plan = |card: &DeviceInfo, overflow| {
        let (config, mut options) = (Config::qwen3_30b_a3b(), GeneratorOptions::new(4096));
        options.overflow = overflow;
        let targets = [MemoryTarget::new(card)];
        let plan = MemoryPlan::for_config(&config, DType::Q4_K, &targets, &options).unwrap();
        plan.check().unwrap();
        let mut slots = Vec::from_iter(plan.weights.iter().map(|own| own.cached_experts));
        slots.retain(|&own| own > 0);
        (plan.weight_bytes(0, Host), slots)
    };
    let (lacking, none) = plan(&card(14, 64), Overflow::Both);
    let (doubled, slots) = plan(&card(14, 64), Overflow::Measured);
    assert!(none.is_empty() && (lacking * 7 / 4..lacking * 9 / 4).contains(&doubled));
    assert!(slots.len() < 3 * 48 && slots.iter().all(|own| (64..72).contains(own)), "{slots:?}");

    let small_host = lacking / GIB + 2;
    let (held, slots) = plan(&card(14, small_host), Overflow::Measured);
    assert!(held > lacking && (1..64).contains(&slots[0]), "{slots:?}");

    let mut uploads = card(14, 64);
    uploads.reads_host_memory = false;
    assert_eq!([&uploads, &card(24, 64)].map(|own| plan(own, Overflow::Link).1.len()), [0; 2]);
}

fn experts_three_times_the_budget_give_the_tokens_of_their_resident_run(backend: &str) {
    let (resident, ..) = run_model(&mixture(), &[Device::cpu().unwrap()], Overflow::Link);
    for overflow in [Overflow::Link, Overflow::Cpu, Overflow::Both, Overflow::Measured] {
        let (tokens, bytes, _) = run_model(&mixture(), &[within(backend, 12)], overflow);
        let context = format!("{backend}, {overflow:?}: {bytes:?}");
        assert_same(&tokens, resident.clone(), &context);
        assert!(bytes.total() > 3 * (12 << 20) && bytes.resident > 0, "{context}");
        let is_on_cpu = overflow != Overflow::Link;
        assert!(overflow == Overflow::Measured || (bytes.cpu > 0) == is_on_cpu, "{context}");
    }
}

fn a_model_split_among_devices_gives_the_tokens_of_its_resident_run(backend: &str) {
    let (first, second) = (within(backend, 13), within(backend, 13));
    let (tokens, bytes, stages) = run(&[first.clone(), second], Overflow::Link);
    assert_agrees(&tokens, backend);
    assert_eq!((bytes.resident, stages), (bytes.total(), 3), "{backend}");

    let (tokens, bytes, stages) = run(&[Device::cpu().unwrap(), first], Overflow::Link);
    assert_agrees(&tokens, backend);
    assert!(bytes.resident > 0 && bytes.cpu > 0 && bytes.streamed == 0, "{backend}: {bytes:?}");
    assert_eq!(stages, 3, "{backend}");
}

fn weights_yield_to_a_cache_that_was_not_planned_for(backend: &str) {
    let mut options = GeneratorOptions::new(32);
    (options.dtype, options.overflow) = (Some(DType::F32), Overflow::Link);
    options.prefill_chunk = 8.try_into().unwrap();
    let device = within(backend, 24);
    let decoder = Decoder::random(&device, &config(), &options, DType::BF16, 5).unwrap();
    assert_eq!(decoder.weight_bytes().streamed, 0);
    // The KV cache takes 16 MiB, and the weights 9.3.
    options.context = 2048;
    let mut generator = Generator::new(&decoder, &options).unwrap();
    let prompts = [Vec::from_iter(1..=20), Vec::from_iter(30..39)];
    let tokens = prompts.map(|prompt| generate(&mut generator, &prompt, 6).unwrap()).concat();
    assert_agrees(&tokens, backend);
    let bytes = generator.weight_bytes();
    assert!(bytes.streamed > 0 && bytes.host == 0, "{backend}: {bytes:?}");
}

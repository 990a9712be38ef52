//! What the engine asks a driver for, and what it does when refused.

use std::sync::atomic::Ordering::Relaxed;

use heapwise_backend::Action;
use heapwise_core::{DType, Device, Error, Residency, Result, Tensor, compile, nn};

use crate::dry::Dry;

const MIB: u64 = 1 << 20;

fn mebibytes(device: &Device, count: usize) -> Result<Tensor> {
    Tensor::zeros(device, DType::F32, &[count, 1 << 18])
}

#[test]
fn a_repeated_op_neither_plans_nor_allocates() {
    let device = Dry::default().open(|_| ());
    let x = mebibytes(&device, 1).unwrap();
    x.add(1).unwrap();
    let before = device.counters();
    x.add(1).unwrap();
    let after = device.counters();
    assert_eq!((after.allocations, after.plans_prepared), (2, 2));
    assert_eq!(after.kernels, before.kernels + 1);
}

#[test]
fn a_hidden_cap_is_found_once() {
    let dry = Dry { hidden_cap: 1024 * MIB, ..Dry::default() };
    let device = dry.open(|_| ());
    let x = Tensor::zeros(&device, DType::F32, &[83, 1584, 2048]).unwrap();
    let refusals = dry.tally.refusals.load(Relaxed);
    assert!(refusals > 0);
    assert_eq!((x.shard_count(), x.add(1).unwrap().shard_count()), (2, 2));
    assert_eq!(dry.tally.refusals.load(Relaxed), refusals);
}

#[test]
fn a_tensor_past_32_bits_is_held_in_shards() {
    let device = Dry::default().open(|_| ());
    let x = Tensor::zeros(&device, DType::F16, &[92_000, 50_000]).unwrap();
    assert_eq!(x.shard_count(), 5);
    assert_eq!(x.transpose(0, 1).unwrap().matmul(&x).unwrap().shape(), [50_000, 50_000]);
}

#[test]
fn the_cache_is_released_before_giving_up() {
    let dry = Dry { capacity: 10 * MIB, ..Dry::default() };
    let device = dry.open(|options| options.no_host_overflow = true);
    drop(mebibytes(&device, 4).unwrap());
    let held = mebibytes(&device, 8).unwrap();
    let error = mebibytes(&device, 4).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    drop(held);
    mebibytes(&device, 4).unwrap();
}

#[test]
fn the_cache_is_released_when_the_backend_needs_memory_too() {
    let dry = Dry { capacity: 10 * MIB, ..Dry::default() };
    let device = dry.open(|options| options.no_host_overflow = true);
    let x = mebibytes(&device, 2).unwrap();
    drop(Tensor::from_pieces::<f32>(&device, &[8, 1 << 18], |_, _| ()).unwrap());
    x.add(1).unwrap();
}

#[test]
fn a_budget_tells_never_from_not_now() {
    let device = Dry::default()
        .open(|options| (options.budget, options.no_host_overflow) = (Some(10 * MIB), true));
    assert_eq!(
        mebibytes(&device, 11).unwrap_err().to_string(),
        "zeros(f32[11, 262144]) on dry:0 (Dry): out of memory: it needs 11 MiB (11,534,336 bytes), \
         but the device or its budget has 10 MiB in all, and 10 MiB (10,485,760 bytes) free; use a \
         smaller shape or dtype, or a larger budget or device"
    );
    let x = mebibytes(&device, 6).unwrap();
    assert!(matches!(x.add(1), Err(Error::OutOfMemory { .. })));
    drop(x);
    mebibytes(&device, 9).unwrap();
    assert_eq!(device.memory().device.peak, 9 * MIB);
}

#[test]
fn shapes_that_keep_growing_do_not_fill_the_cache() {
    let dry = Dry::default();
    let device = dry.open(|_| ());
    (1..=200).for_each(|count| drop(mebibytes(&device, count).unwrap()));
    assert!(device.memory().device.peak <= 400 * MIB);
    device.trim().unwrap();
    assert_eq!(dry.tally.held.load(Relaxed), 0);
}

#[test]
fn absurd_shapes_are_refused_quickly() {
    let device = Dry::default().open(|options| options.max_buffer = Some(256));
    for shape in [&[usize::MAX, 2][..], &[1 << 40], &[0, usize::MAX, usize::MAX], &[1; 9]] {
        let error = Tensor::zeros(&device, DType::F32, shape).unwrap_err();
        assert!(matches!(error, Error::InvalidArgument { .. }), "{error}");
    }
}

#[test]
fn a_lost_device_is_a_typed_error() {
    let x = mebibytes(&Dry::default().open(|_| ()), 1).unwrap();
    assert!(matches!(x.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
}

#[test]
fn a_weight_in_host_memory_streams_through_one_slot_unless_there_is_one_row() {
    let device = Dry::default().open(|options| options.budget = Some(256 * MIB));
    let host = device.with_residency(Residency::Host);
    let weight = Tensor::zeros(&host, DType::F16, &[8192, 8192]).unwrap();
    let steps = |rows| {
        let x = [Tensor::zeros(&device, DType::F16, &[rows, 8192]).unwrap()];
        let twice = |x: &Tensor| nn::linear(&nn::linear(x, &weight)?, &weight);
        Vec::from_iter(compile(&x, &[], |x, _| Ok(vec![twice(&x[0])?])).unwrap().kernels())
    };
    assert_eq!(steps(1), ["linear"; 8]);
    assert!(device.memory().device.peak < MIB);
    assert_eq!(steps(64), ["map", "linear"].repeat(8));
    assert_eq!(device.memory().device.peak / MIB, 35);
    assert_eq!(device.memory().host.in_use, 128 * MIB);
}

#[test]
fn small_operands_do_not_take_slots_of_a_weights_size() {
    let mut dry = Dry { can_download: true, ..Dry::default() };
    dry.info.reads_host_memory = false;
    let device = dry.open(|options| options.budget = Some(32 * MIB));
    let host = device.with_residency(Residency::Host);
    let on_host = |shape: &[usize]| Tensor::zeros(&host, DType::F32, shape).unwrap();
    let layers = [(); 8].map(|()| [&[1024, 1024][..], &[1024], &[1024]].map(on_host));
    let x = [Tensor::zeros(&device, DType::F32, &[4, 1024]).unwrap()];
    let layer = |x: Tensor, [weight, scale, bias]: &[Tensor; 3]| {
        nn::layer_norm(&nn::linear(&x, weight)?, Some(scale), Some(bias), 1e-5)
    };
    let forward = |x: &Tensor| layers.iter().try_fold(x.clone(), layer);
    let program = compile(&x, &[], |x, _| Ok(vec![forward(&x[0])?])).unwrap();
    assert_eq!(device.memory().device.in_use / MIB, 4, "{program}");
}

#[test]
fn a_ring_that_small_weights_have_filled_grows_by_one_large_slot() {
    let device = Dry::default().open(|options| options.budget = Some(32 * MIB));
    let host = device.with_residency(Residency::Host);
    let widths = [[128; 5], [1024; 5]].concat();
    let weight = |pair: &[usize]| Tensor::zeros(&host, DType::F32, &[pair[1], pair[0]]).unwrap();
    let weights = Vec::from_iter(widths.windows(2).map(weight));
    let x = [Tensor::zeros(&device, DType::F32, &[32, 128]).unwrap()];
    let forward = |x: &Tensor| weights.iter().try_fold(x.clone(), |x, own| nn::linear(&x, own));
    let program = compile(&x, &[], |x, _| Ok(vec![forward(&x[0])?])).unwrap();
    assert_eq!(device.memory().device.in_use / MIB, 4, "{program}");
}

#[test]
fn quantised_experts_are_read_in_one_launch_and_still_copied_in_pieces() {
    let device = Dry::default().open(|options| options.budget = Some(3072 * MIB));
    let host = device.with_residency(Residency::Host);
    // 136 MiB.
    let experts = Tensor::zeros(&host, DType::Q8_0, &[64, 1024, 2048]).unwrap();
    for (tokens, products, most_bytes) in [(1, 1, MIB), (256, 5, 97 * MIB)] {
        let x = Tensor::zeros(&device, DType::F16, &[tokens, 1, 2048]).unwrap();
        let inputs = [x, Tensor::zeros(&device, DType::I32, &[tokens, 4]).unwrap()];
        let before = device.memory().device.in_use;
        let program =
            compile(&inputs, &[], |x, _| Ok(vec![nn::grouped_linear(&x[0], &experts, &x[1])?]));
        let program = program.unwrap();
        let count = program.kernels().filter(|&name| name == "grouped_linear").count();
        assert_eq!(count, products, "{program}");
        assert!(device.memory().device.in_use - before <= most_bytes + 2 * MIB, "{program}");
    }
}

#[test]
fn experts_are_made_and_evicted_under_a_hidden_cap_on_host_memory() {
    for starts_in_host in [true, false] {
        let dry = Dry { host_cap: 32 * MIB, can_download: true, ..Dry::default() };
        let device = dry.open(|options| options.budget = Some(1024 * MIB));
        let first = match starts_in_host {
            true => device.with_residency(Residency::Host),
            false => device.with_priority(-1),
        };
        let experts = Tensor::zeros(&first, DType::Q8_0, &[64, 1024, 2048]).unwrap();
        let pinned = device.with_residency(Residency::Device);
        let _large = Tensor::zeros(&pinned, DType::U8, &[960 * MIB as usize]).unwrap();
        assert_eq!(experts.residency(), Residency::Host);
    }
}

#[test]
fn with_room_for_a_ring_each_copy_starts_as_soon_as_its_slot_has_been_read() {
    let dry = Dry::default();
    let device = dry.open(|options| options.budget = Some(3072 * MIB));
    let weight =
        Tensor::zeros(&device.with_residency(Residency::Host), DType::F16, &[10_240, 8192]);
    nn::linear(&Tensor::zeros(&device, DType::F16, &[64, 8192]).unwrap(), &weight.unwrap())
        .unwrap();
    let actions = dry.tally.last_plan.lock().unwrap().actions();
    let words = actions.into_iter().map(|action| match action {
        Action::Run(_) => "run".into(),
        Action::Start(transfer) => format!("start{}", transfer.step / 2 + 1),
        Action::Await(count) => format!("await{count}"),
    });
    assert_eq!(
        Vec::from_iter(words).join(" "),
        "start1 start2 start3 await1 run start4 await2 run start5 await3 run await4 run await5 run"
    );
}

//! A decode step allocates nothing and uploads nothing. This is a binary of its own, whose tests take
//! turns, because it counts the allocations of every thread.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise::nn::{self, Interpolation, Window};
use heapwise::{DType, Device, DeviceOptions, Tensor};
use heapwise_models::{Config, Decoder, Generator, GeneratorOptions};

const WARM_UP: usize = 16;
const WINDOW: usize = 32;
/// Ends the generation after the last window, so that each token in a window queues one step.
const SPARE: usize = 8;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: both methods pass their arguments unchanged to `System`. The provided `realloc` and
// `alloc_zeroed` go through them.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The host allocations in each of three windows of decode steps, in which the device's counters
/// must show the steps' kernels and readbacks, and nothing else.
fn host_allocations(device: &Device, dtype: DType, temperature: f32, batch: usize) -> [u64; 3] {
    let mut config = Config::qwen3_0_6b();
    (config.layers, config.vocab_size) = (2, 512);
    (config.hidden_size, config.intermediate_size, config.heads, config.kv_heads) =
        (256, 384, 4, 2);
    let mut options = GeneratorOptions::new(256);
    options.dtype = Some(dtype);
    options.sampling.temperature = temperature;
    options.sampling.top_p = (temperature > 0.0).then_some(0.9);
    options.batch = batch.try_into().unwrap();
    let decoder = Decoder::random(device, &config, &options, DType::BF16, 1).unwrap();

    let at_start = ALLOCATIONS.load(Relaxed);
    let mut generator = Generator::new(&decoder, &options).unwrap();
    assert!(ALLOCATIONS.load(Relaxed) > at_start, "the allocator does not count");
    let prompts = [&[1, 2, 3][..], &[4]];
    assert_eq!(generator.generate_batch(&prompts[..batch], 2).unwrap().count(), 2 * batch);
    let kernels = generator.decode_programs().flat_map(heapwise::Program::kernels).count();
    let steps = WARM_UP + 3 * WINDOW + SPARE;
    let mut generation = generator.generate_batch(&prompts[..batch], steps).unwrap();
    let mut take = |steps| (0..steps * batch).for_each(|_| _ = generation.next().unwrap().unwrap());
    take(WARM_UP);

    std::array::from_fn(|_| {
        let held = device.memory().device.held();
        let (before, host_before) = (device.counters(), ALLOCATIONS.load(Relaxed));
        take(WINDOW);
        let (host_after, after) = (ALLOCATIONS.load(Relaxed), device.counters());
        assert_eq!(after.kernels - before.kernels, (WINDOW * kernels) as u64, "{device}: kernels");
        assert_eq!(after.downloads - before.downloads, WINDOW as u64, "{device}: readbacks");
        assert_eq!(after.allocations, before.allocations, "{device}: device allocations");
        assert_eq!(device.memory().device.held(), held, "{device}: device memory");
        assert_eq!(after.uploads, before.uploads, "{device}: uploads");
        assert_eq!(after.uploaded_bytes, before.uploaded_bytes, "{device}: uploaded bytes");
        assert_eq!(after.plans_prepared, before.plans_prepared, "{device}: plans");
        host_after - host_before
    })
}

fn main() -> std::process::ExitCode {
    use heapwise_conformance::{BACKENDS, run_trials_in_turn, trials};
    // The count is of the whole process.
    run_trials_in_turn(
        trials![a_decode_step_allocates_and_uploads_nothing on BACKENDS, a_replay_of_image_ops_allocates_nothing on ["cpu"]],
    )
}

fn a_replay_of_image_ops_allocates_nothing(backend: &str) {
    let device = common::open(backend, &DeviceOptions::default());
    let ones = |shape: &[usize]| Tensor::ones(&device, DType::F32, shape).unwrap();
    let inputs = [ones(&[1, 8, 40, 40]), ones(&[8, 8, 3, 3]), ones(&[8, 1, 3, 3]), ones(&[8])];
    let mut program = heapwise::compile(&inputs, &[], |x, _| {
        let mixed = nn::conv2d(&x[0], &x[1], Some(&x[3]), Window::new(1, 1), 1)?.relu()?;
        let spread = nn::conv2d(&mixed, &x[2], Some(&x[3]), Window::new(1, 1), 8)?;
        let pooled = nn::max_pool2d(&spread, [2, 2], Window::new(2, 0))?;
        Ok(vec![nn::softmax(&nn::resize(&pooled, [30, 30], Interpolation::Bicubic)?, -1)?])
    })
    .unwrap();
    let mut replay = || (0..WARM_UP).for_each(|_| _ = program.run(&inputs, &mut []).unwrap());
    replay();
    let before = ALLOCATIONS.load(Relaxed);
    replay();
    assert_eq!(ALLOCATIONS.load(Relaxed), before);
}

fn a_decode_step_allocates_and_uploads_nothing(backend: &str) {
    let device = common::open(backend, &DeviceOptions::default());
    for (dtype, temperature, batch) in [(DType::F32, 0.0, 1), (DType::F16, 0.8, 2)] {
        let counts = host_allocations(&device, dtype, temperature, batch);
        // wgpu's encoder allocates. What it recycles depends on the device's timing, so windows may
        // differ a little; growth by one allocation a step does not pass.
        let passes = match backend {
            "wgpu" => counts[2] < counts[0] + WINDOW as u64,
            _ => counts == [0; 3],
        };
        assert!(passes, "{device}, {dtype}: {counts:?} host allocations in {WINDOW} steps each");
    }
}

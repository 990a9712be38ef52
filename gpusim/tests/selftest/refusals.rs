//! Failures that a correct program must survive.

use std::thread;

use ash::vk;
use heapwise_conformance::Trial;
use serde_json::json;

use crate::gpu::{Gpu, OUT_OF_MEMORY, SYSTEM, VIDEO, WINDOW};
use crate::{Case, MIB, cases};

pub fn trials() -> Vec<Trial> {
    cases![
        a_full_heap,
        a_stated_cap,
        a_hidden_cap,
        too_many_allocations,
        one_injected_failure,
        injected_failures_from_one_on,
        a_lost_device,
    ]
}

fn a_full_heap(case: &Case) {
    let program = |gpu: Gpu| {
        let whole = gpu.allocate(WINDOW, 16 * MIB).unwrap();
        assert_eq!(gpu.allocate(WINDOW, 1), Err(OUT_OF_MEMORY));
        gpu.allocate(VIDEO, MIB).unwrap();
        gpu.free(whole);
        gpu.allocate(WINDOW, 8 * MIB).unwrap();
    };
    let expected = json!({
        "refused_by/heap_full": 1,
        "allocations": 3,
        "largest_allocation_bytes": 16 * MIB,
        "peak_mib": [1, 0, 16],
        "held_at_exit_mib": [1, 0, 8],
    });
    case.check("", program, expected);
}

fn meet_a_cap_of_8_mib(gpu: Gpu) {
    assert_eq!(gpu.allocate(SYSTEM, 8 * MIB + 1), Err(OUT_OF_MEMORY));
    gpu.allocate(SYSTEM, 8 * MIB).unwrap();
}

fn a_stated_cap(case: &Case) {
    let expected = json!({"refused_by/max_size": 1, "refused_allocations": 1});
    case.check("--max-alloc 8", meet_a_cap_of_8_mib, expected);
}

fn a_hidden_cap(case: &Case) {
    let expected = json!({"refused_by/hidden_cap": 1, "refused_allocations": 1});
    case.check("--hidden-cap 8", meet_a_cap_of_8_mib, expected);
}

fn too_many_allocations(case: &Case) {
    let program = |gpu: Gpu| {
        let all = [(); 8].map(|()| gpu.allocate(SYSTEM, MIB).unwrap());
        assert_eq!(gpu.allocate(VIDEO, MIB), Err(vk::Result::ERROR_TOO_MANY_OBJECTS));
        gpu.free(all[7]);
        gpu.allocate(VIDEO, MIB).unwrap();
    };
    case.check("", program, json!({"refused_by/max_count": 1, "allocations": 9}));
}

fn errors_of_three_allocations(gpu: &Gpu) -> [Option<vk::Result>; 3] {
    [VIDEO, VIDEO, SYSTEM].map(|memory_type| gpu.allocate(memory_type, MIB).err())
}

fn one_injected_failure(case: &Case) {
    let program =
        |gpu| assert_eq!(errors_of_three_allocations(&gpu), [None, Some(OUT_OF_MEMORY), None]);
    case.check("--fail-alloc 2", program, json!({"refused_by/injected": 1, "allocations": 2}));
}

fn injected_failures_from_one_on(case: &Case) {
    let errors = [None, Some(OUT_OF_MEMORY), Some(OUT_OF_MEMORY)];
    let program = |gpu| assert_eq!(errors_of_three_allocations(&gpu), errors);
    case.check(
        "--fail-allocs-from 2",
        program,
        json!({"refused_by/injected": 2, "allocations": 1}),
    );
}

fn a_lost_device(case: &Case) {
    const LOST: vk::Result = vk::Result::ERROR_DEVICE_LOST;
    // SAFETY: the handles are live, nothing is submitted, and one thread uses each queue.
    let program = |Gpu { device, queue, .. }| unsafe {
        let fence = device.create_fence(&Default::default(), None).unwrap();
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        let semaphores = [device.create_semaphore(&info, None).unwrap()];
        let wait = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&[1]);

        let shared = device.clone();
        let waiter = thread::spawn(move || shared.wait_for_fences(&[fence], true, u64::MAX));
        device.queue_submit(queue, &[], vk::Fence::null()).unwrap();
        assert_eq!(device.wait_semaphores(&wait, 120_000_000), Err(vk::Result::TIMEOUT));
        assert_eq!(device.queue_submit2(queue, &[], vk::Fence::null()), Err(LOST));
        assert_eq!(waiter.join().unwrap(), Err(LOST));
        assert_eq!(device.queue_submit(queue, &[], fence), Err(LOST));
        assert_eq!(device.get_fence_status(fence), Err(LOST));
        assert_eq!(device.wait_semaphores(&wait, u64::MAX), Err(LOST));
        assert_eq!(device.get_semaphore_counter_value(semaphores[0]), Err(LOST));
        assert_eq!(device.queue_wait_idle(queue), Err(LOST));
        assert_eq!(device.device_wait_idle(), Err(LOST));

        let fresh = Gpu::open();
        fresh.device.queue_submit(fresh.queue, &[], vk::Fence::null()).unwrap();
        fresh.device.device_wait_idle().unwrap();
    };
    case.check(
        "--lose-at-submit 2",
        program,
        json!({"devices": 2, "devices_lost": 1, "submits": 4}),
    );
}

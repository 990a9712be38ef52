//! What the report counts, over devices, threads and processes.

use std::process::{self, Command};
use std::{env, thread};

use ash::vk;
use heapwise_conformance::Trial;
use serde_json::json;

use crate::gpu::{Gpu, OUT_OF_MEMORY, SYSTEM, VIDEO, WINDOW};
use crate::{Case, MIB, cases};

pub fn trials() -> Vec<Trial> {
    cases![
        work_is_done_and_counted,
        devices_share_the_heaps,
        a_killed_process_is_reported,
        children_are_reported,
        threads_lose_no_count,
    ]
}

fn work_is_done_and_counted(case: &Case) {
    // SAFETY: the handles are live, and the mapping is read once the queue is idle.
    let program = |gpu: Gpu| unsafe {
        let (video, video_memory) = gpu.buffer(VIDEO, MIB);
        let (system, system_memory) = gpu.buffer(SYSTEM, MIB);
        let (device, commands) = (&gpu.device, gpu.begin());
        device.cmd_dispatch(commands, 2, 2, 2);
        device.cmd_fill_buffer(commands, video, 0, MIB, 0xfeed);
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ);
        let stage = vk::PipelineStageFlags::TRANSFER;
        device.cmd_pipeline_barrier(
            commands,
            stage,
            stage,
            Default::default(),
            &[barrier],
            &[],
            &[],
        );
        device.cmd_copy_buffer(commands, video, system, &[vk::BufferCopy::default().size(MIB)]);
        device.cmd_pipeline_barrier2(commands, &Default::default());
        device.end_command_buffer(commands).unwrap();
        let commands = [commands];
        let submit = vk::SubmitInfo::default().command_buffers(&commands);
        device.queue_submit(gpu.queue, &[submit], vk::Fence::null()).unwrap();
        device.queue_wait_idle(gpu.queue).unwrap();
        let words = device.map_memory(system_memory, 0, MIB, Default::default()).unwrap();
        assert_eq!(*words.cast::<u32>().add(MIB as usize / 4 - 1), 0xfeed);
        gpu.free(video_memory);
        gpu.free(system_memory);
    };
    let expected = json!({
        "submits": 1,
        "dispatches": 1,
        "pipeline_barriers": 2,
        "peak_mib": [1, 1, 0],
        "held_at_exit_mib": [0, 0, 0],
    });
    case.check("", program, expected);
}

/// The first one leaves its heap empty, and its leak on record. The layer outlives its instance.
fn devices_share_the_heaps(case: &Case) {
    let program = |first: Gpu| {
        first.allocate(WINDOW, 10 * MIB).unwrap();
        first.close();
        let [second, third] = [Gpu::open(), Gpu::open()];
        second.allocate(WINDOW, 12 * MIB).unwrap();
        assert_eq!(third.allocate(WINDOW, 5 * MIB), Err(OUT_OF_MEMORY));
        third.allocate(WINDOW, 4 * MIB).unwrap();
    };
    let expected = json!({
        "devices": 3,
        "refused_by/heap_full": 1,
        "peak_mib": [0, 0, 16],
        "held_at_exit_mib": [0, 0, 26],
    });
    case.check("", program, expected);
}

fn a_killed_process_is_reported(case: &Case) {
    let program = |gpu: Gpu| {
        gpu.allocate(VIDEO, 3 * MIB).unwrap();
        let kill = format!("kill -KILL {}", process::id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
    };
    let expected = json!({"status": 137, "exit_status": 137, "held_at_exit_mib": [3, 0, 0]});
    case.check("", program, expected);
}

fn children_are_reported(case: &Case) {
    let program = |gpu: Gpu| {
        for _ in 0..2 {
            let mut child = Command::new(env::current_exe().unwrap());
            child.arg("a_killed_process_is_reported").status().unwrap();
        }
        gpu.allocate(VIDEO, 2 * MIB).unwrap();
    };
    let expected = json!({
        "processes": 3,
        "allocations": 3,
        "peak_mib": [3, 0, 0],
        "held_at_exit_mib": [8, 0, 0],
    });
    case.check("", program, expected);
}

fn threads_lose_no_count(case: &Case) {
    let program = |gpu: Gpu| {
        let churn = || {
            for _ in 0..2000 {
                let (buffer, memory) = gpu.buffer(WINDOW, 4096);
                // SAFETY: nothing uses the buffer.
                unsafe { gpu.device.destroy_buffer(buffer, None) };
                gpu.free(memory);
            }
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(churn);
            }
        });
        gpu.allocate(WINDOW, 16 * MIB).unwrap();
    };
    let expected =
        json!({"allocations": 8001, "refused_allocations": 0, "held_at_exit_mib": [0, 0, 16]});
    case.check("", program, expected);
}

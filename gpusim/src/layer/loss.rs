//! Device loss. From then on that device's submissions, waits and status queries fail.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ash::vk;

use super::dispatch::{DEVICES, Device};
use super::{record, settings};

/// How long a thread that is already waiting may take to notice a loss.
const SLICE_NANOSECONDS: u64 = 50_000_000;

fn unless_lost(device: &Device, call: impl FnOnce() -> vk::Result) -> vk::Result {
    if device.is_lost.load(SeqCst) { vk::Result::ERROR_DEVICE_LOST } else { call() }
}

/// # Safety
///
/// The queue is live, and no other thread is using it.
unsafe fn count_submission(queue: vk::Queue) {
    let number = record().submits.fetch_add(1, Relaxed) + 1;
    if settings().options.lose_at_submit == Some(number) {
        // SAFETY: as the caller promises.
        unsafe {
            let device = DEVICES.of(queue);
            // The program may now free what earlier work is still using.
            let _ = device.next.queue_wait_idle()(queue);
            device.is_lost.store(true, SeqCst);
        }
        record().devices_lost.fetch_add(1, Relaxed);
    }
}

macro_rules! hooks {
    ($($hook:ident($owner:ty $(, $argument:ident: $type:ty)*) $(after $first:ident)?;)*) => {$(
        pub unsafe extern "system" fn $hook(handle: $owner $(, $argument: $type)*) -> vk::Result {
            // SAFETY: the arguments are the caller's, who has a queue to itself during a call.
            unsafe {
                $($first(handle);)?
                let device = DEVICES.of(handle);
                unless_lost(&device, || device.next.$hook()(handle $(, $argument)*))
            }
        }
    )*};
}

hooks! {
    queue_submit(vk::Queue, count: u32, submits: *const vk::SubmitInfo<'_>, fence: vk::Fence)
        after count_submission;
    queue_submit2(vk::Queue, count: u32, submits: *const vk::SubmitInfo2<'_>, fence: vk::Fence)
        after count_submission;
    queue_bind_sparse(vk::Queue, count: u32, binds: *const vk::BindSparseInfo<'_>, fence: vk::Fence);
    queue_wait_idle(vk::Queue);
    device_wait_idle(vk::Device);
    get_fence_status(vk::Device, fence: vk::Fence);
    get_event_status(vk::Device, event: vk::Event);
    get_semaphore_counter_value(vk::Device, semaphore: vk::Semaphore, out: *mut u64);
    get_query_pool_results(
        vk::Device, pool: vk::QueryPool, first: u32, count: u32, size: usize, out: *mut c_void,
        stride: u64, flags: vk::QueryResultFlags
    );
}

fn wait_in_slices(
    device: &Device,
    mut timeout: u64,
    wait: impl Fn(u64) -> vk::Result,
) -> vk::Result {
    let may_be_lost = settings().options.lose_at_submit.is_some();
    loop {
        let slice = if may_be_lost { timeout.min(SLICE_NANOSECONDS) } else { timeout };
        timeout -= slice;
        let result = unless_lost(device, || wait(slice));
        if result != vk::Result::TIMEOUT || timeout == 0 {
            return result;
        }
    }
}

pub unsafe extern "system" fn wait_for_fences(
    handle: vk::Device,
    count: u32,
    fences: *const vk::Fence,
    all: vk::Bool32,
    timeout: u64,
) -> vk::Result {
    // SAFETY: the arguments are the caller's, but for the timeout.
    unsafe {
        let device = DEVICES.of(handle);
        let wait = device.next.wait_for_fences();
        wait_in_slices(&device, timeout, |slice| wait(handle, count, fences, all, slice))
    }
}

pub unsafe extern "system" fn wait_semaphores(
    handle: vk::Device,
    info: *const vk::SemaphoreWaitInfo<'_>,
    timeout: u64,
) -> vk::Result {
    // SAFETY: the arguments are the caller's, but for the timeout.
    unsafe {
        let device = DEVICES.of(handle);
        wait_in_slices(&device, timeout, |slice| device.next.wait_semaphores()(handle, info, slice))
    }
}

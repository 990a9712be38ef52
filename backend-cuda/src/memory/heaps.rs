//! How much memory a card has, how much of it is free, and how much the system lets it pin.

use std::sync::{Arc, OnceLock};

use heapwise_backend::{DeviceInfo, DeviceKind, Heap, SYSTEM_MEMORY, upload_policy};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::{MAX_BUFFER_BYTES, Mapped};
use crate::driver::{Card, Context, Stream};

/// The place of the card's own memory among its heaps.
const CARD_HEAP: usize = 0;
/// That of pinned memory, on a discrete GPU.
const HOST_HEAP: usize = 1;

/// Fills in the heaps, the limit and the upload policy of a card with this much memory.
pub fn describe(info: &mut DeviceInfo, memory_bytes: u64) {
    info.heaps = vec![Heap::new(memory_bytes, true, false)];
    info.max_buffer_bytes = MAX_BUFFER_BYTES.min(memory_bytes / 256 * 256);
    info.upload = upload_policy(info.kind, &info.heaps);
    // An integrated GPU's one heap is the system's memory already. Pinned pages cannot be swapped,
    // so a quarter is left for everything else.
    let system = SYSTEM_MEMORY.filter(|_| info.kind == DeviceKind::Discrete);
    info.heaps.extend(system.map(|memory| Heap::new(memory.ram / 4 * 3, false, true)));
}

/// Cuts the host heap down to what can be pinned where Windows manages the card's memory. It shares
/// at most half of the RAM with a GPU, and under WSL 2 may stop near 1 GiB, which no call tells.
pub fn limit_pinning(info: &mut DeviceInfo, card: &Card, stream: &Arc<Stream>) {
    static WSL_LIMIT: OnceLock<Option<u64>> = OnceLock::new();
    let Some(heap) = info.heaps.get_mut(HOST_HEAP).filter(|_| !card.has_concurrent_managed_access)
    else {
        return;
    };
    let half = SYSTEM_MEMORY.map(|memory| memory.ram / 2);
    let found = if cfg!(windows) { None } else { *WSL_LIMIT.get_or_init(|| low_limit(stream)) };
    heap.bytes = half.into_iter().chain(found).fold(heap.bytes, u64::min);
}

/// The most that can be pinned, if that is less than 1.5 GiB.
fn low_limit(stream: &Arc<Stream>) -> Option<u64> {
    const STEP: u64 = 128 << 20;
    const STEPS: u64 = 12;
    let granted = (1..=STEPS).rev().find(|steps| Mapped::new(stream, steps * STEP).is_ok());
    (granted != Some(STEPS)).then(|| granted.unwrap_or(0) * STEP)
}

/// How many more bytes a heap can give, where that is known.
pub fn free_bytes(info: &DeviceInfo, context: &Context, heap: usize) -> Option<u64> {
    let free = (heap == CARD_HEAP).then(|| context.free_bytes().ok())??;
    if info.kind != DeviceKind::Integrated {
        return Some(free);
    }
    // The driver counts the page cache as used, though the system gives it up on demand.
    Some(available_ram().unwrap_or(0).max(free).min(info.heaps[CARD_HEAP].bytes))
}

fn available_ram() -> Option<u64> {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    Some(System::new_with_specifics(ram).ok()?.available_memory())
}

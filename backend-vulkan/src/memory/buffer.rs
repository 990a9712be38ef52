//! A buffer, and what the queue knows of it.

use std::ops::Deref;
use std::sync::Arc;

use ash::ext;
use heapwise_backend::{BackendResult, Buffer, DeviceInfo};
use heapwise_vulkan_memory::{Allocator, BoundBuffer, Handles, Purpose};

use crate::device::Context;
use crate::queue::Usage;

/// The source of a device's buffers.
pub fn allocator(context: &Arc<Context>, info: &DeviceInfo) -> BackendResult<Arc<Allocator>> {
    let adapter = &context.adapter;
    let handles = Handles {
        instance: adapter.instance.raw.clone(),
        physical: adapter.raw,
        device: ash::Device::clone(context),
        families: adapter.queues.families(),
        has_budget: adapter.has(ext::memory_budget::NAME),
        owner: Some(context.clone()),
    };
    // SAFETY: The handles are those of the context, which the allocator holds.
    unsafe { Allocator::new(handles, info) }
}

/// A buffer. The queue holds it while work on it is in flight, so dropping it frees it at once.
pub struct DeviceBuffer {
    bound: BoundBuffer,
    pub usage: Usage,
}

impl DeviceBuffer {
    pub fn new(
        allocator: &Arc<Allocator>,
        bytes: u64,
        purpose: Purpose,
    ) -> BackendResult<Arc<Self>> {
        Ok(Self::unused(BoundBuffer::new(allocator, bytes, purpose)?))
    }

    pub fn unused(bound: BoundBuffer) -> Arc<Self> {
        Arc::new(Self { bound, usage: Usage::default() })
    }

    /// The engine's handle to the buffer, which was made with this size.
    pub fn into_handle(self: Arc<Self>, bytes: u64) -> Buffer {
        // SAFETY: The handle holds the buffer, and every command buffer ends with a barrier that
        // shows its writes to the host.
        unsafe { self.locate(Buffer::new(bytes, self.clone())) }
    }

    /// The buffer behind one of the engine's handles.
    pub fn of(buffer: &Buffer) -> BackendResult<&Arc<Self>> {
        buffer.native()
    }
}

impl Deref for DeviceBuffer {
    type Target = BoundBuffer;

    fn deref(&self) -> &BoundBuffer {
        &self.bound
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::adapters;

    /// A driver may allow as few as 4,096 allocations.
    #[test]
    #[ignore = "needs a Vulkan driver"]
    fn ten_thousand_small_buffers_take_a_few_allocations_and_do_not_overlap() {
        let adapter = adapters().unwrap().remove(0);
        let (info, features) = adapter.describe(0, &Default::default());
        let allocator = allocator(&Context::open(adapter, features).unwrap(), &info).unwrap();
        let buffer = |_| DeviceBuffer::new(&allocator, 64, Purpose::Readback).unwrap();
        let buffers: Vec<_> = (0..10_000).map(buffer).collect();
        assert!(allocator.allocation_count() < 16);
        let contents = |number: u32| number.to_le_bytes().repeat(16);
        // SAFETY: The device has no work, and no other thread has the buffers.
        unsafe {
            (0..).zip(&buffers).for_each(|(i, buffer)| buffer.write(0, &contents(i)).unwrap());
            assert!((0..).zip(&buffers).all(|(i, buffer)| buffer.read(64).unwrap() == contents(i)));
        }
    }
}

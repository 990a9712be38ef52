//! Takes memory from the driver, of the types that the policy chose.

use std::sync::Arc;

use ash::vk;
use gpu_allocator::vulkan::{
    self, Allocation, AllocationCreateDesc, AllocationScheme, AllocatorCreateDesc,
};
use gpu_allocator::{AllocationError, AllocationSizes, MemoryLocation};
use heapwise_core::DeviceInfo;
use heapwise_core::backend::{BackendError, BackendResult};
use parking_lot::Mutex;

use super::policy::{Purpose, memory_types};
use crate::device::Context;

/// Shared blocks double from the least size to the greatest, so a small program holds little.
const BLOCK_BYTES: [u64; 2] = [4 << 20, 64 << 20];

/// A buffer of this size gets memory of its own, since few would fit in a block.
const DEDICATED_BYTES: u64 = 16 << 20;

/// The largest `nonCoherentAtomSize` that Vulkan allows. Buffers start and end on multiples of
/// it, so that flushing one never touches another.
pub const ATOM_BYTES: u64 = 256;

/// The memory of one device.
pub struct Allocator {
    blocks: Mutex<vulkan::Allocator>,
    /// The memory types of each [`Purpose`], best first.
    types: [Vec<u32>; 4],
    // Declared last, to outlive the blocks.
    pub context: Arc<Context>,
}

impl Allocator {
    pub fn new(context: Arc<Context>, info: &DeviceInfo) -> BackendResult<Arc<Self>> {
        let [least, greatest] = BLOCK_BYTES;
        let blocks = vulkan::Allocator::new(&AllocatorCreateDesc {
            instance: context.adapter.instance.raw.clone(),
            device: ash::Device::clone(&context),
            physical_device: context.adapter.raw,
            debug_settings: Default::default(),
            buffer_device_address: false,
            allocation_sizes: AllocationSizes::new(least, least)
                .with_max_device_memblock_size(greatest)
                .with_max_host_memblock_size(greatest),
        });
        let types = [Purpose::Tensor, Purpose::Staging, Purpose::Readback, Purpose::HostTensor]
            .map(|purpose| memory_types(&context.adapter.memory, info, purpose));
        Ok(Arc::new(Self { blocks: Mutex::new(blocks.map_err(refusal)?), types, context }))
    }

    /// Finds memory for a buffer of this device.
    pub(super) fn allocate(
        &self,
        buffer: vk::Buffer,
        purpose: Purpose,
    ) -> BackendResult<Allocation> {
        // SAFETY: The buffer is alive and belongs to this device.
        let needs = unsafe { self.context.get_buffer_memory_requirements(buffer) };
        let allocate = |kind: u32, allocation_scheme| {
            self.blocks.lock().allocate(&AllocationCreateDesc {
                name: "",
                // With one bit, and no location, gpu-allocator has no say in the type.
                requirements: needs
                    .memory_type_bits(1 << kind)
                    .alignment(needs.alignment.max(ATOM_BYTES)),
                location: MemoryLocation::Unknown,
                linear: true,
                allocation_scheme,
            })
        };
        let mut error = AllocationError::NoCompatibleMemoryTypeFound;
        let types = self.types[purpose as usize].iter();
        for &kind in types.filter(|&kind| needs.memory_type_bits & (1 << kind) != 0) {
            if needs.size < DEDICATED_BYTES
                && let Ok(allocation) = allocate(kind, AllocationScheme::GpuAllocatorManaged)
            {
                return Ok(allocation);
            }
            // The exact size may fit where a new block does not.
            match allocate(kind, AllocationScheme::DedicatedBuffer(buffer)) {
                Ok(allocation) => return Ok(allocation),
                Err(refused) => error = refused,
            }
        }
        Err(refusal(error))
    }

    pub(super) fn free(&self, allocation: Allocation) {
        // It fails only on an allocation that is not its own.
        let _ = self.blocks.lock().free(allocation);
    }
}

fn refusal(error: AllocationError) -> BackendError {
    match error {
        AllocationError::OutOfMemory | AllocationError::FailedToMap(_) => BackendError::OutOfMemory,
        // gpu-allocator keeps only the text of the other codes of `vkAllocateMemory`.
        AllocationError::Internal(text)
            if text.contains("OUT_OF_HOST_MEMORY") || text.contains("TOO_MANY_OBJECTS") =>
        {
            BackendError::OutOfMemory
        }
        _ => BackendError::Failed(format!("allocating memory failed: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::adapters;
    use crate::memory::DeviceBuffer;

    /// A driver may allow as few as 4,096 allocations.
    #[test]
    fn ten_thousand_small_buffers_take_a_few_allocations_and_do_not_overlap() {
        let adapter = match adapters() {
            Ok(mut adapters) => adapters.remove(0),
            Err(reason) => return heapwise_conformance::skip("vulkan", reason),
        };
        let (info, features) = adapter.describe(0, &Default::default());
        let allocator = Allocator::new(Context::open(adapter, features).unwrap(), &info).unwrap();
        let buffer = |_| DeviceBuffer::new(&allocator, 64, Purpose::Readback).unwrap();
        let buffers: Vec<_> = (0..10_000).map(buffer).collect();
        assert!(allocator.blocks.lock().generate_report().blocks.len() < 16);
        let contents = |number: u32| number.to_le_bytes().repeat(16);
        // SAFETY: The device has no work, and no other thread has the buffers.
        unsafe {
            (0..).zip(&buffers).for_each(|(i, buffer)| buffer.write(0, &contents(i)).unwrap());
            assert!((0..).zip(&buffers).all(|(i, buffer)| buffer.read(64).unwrap() == contents(i)));
        }
    }
}

//! Takes memory from the driver, of the types that the policy chose.

use std::sync::Arc;

use ash::vk;
use gpu_allocator::vulkan::{
    self, Allocation, AllocationCreateDesc, AllocationScheme, AllocatorCreateDesc,
};
use gpu_allocator::{AllocationError, AllocationSizes, MemoryLocation};
use heapwise_backend::{BackendError, BackendResult, DeviceInfo};
use parking_lot::Mutex;

use crate::policy::{BLOCK_BYTES, Purpose, block_for, memory_types};

/// The largest `nonCoherentAtomSize` that Vulkan allows. Buffers start and end on multiples of
/// it, so that flushing one never touches another.
pub const ATOM_BYTES: u64 = 256;

/// The memory of one device.
pub struct Allocator {
    state: Mutex<State>,
    /// The memory types of each [`Purpose`], best first.
    types: [Vec<u32>; 4],
    memory: vk::PhysicalDeviceMemoryProperties,
    // Declared last, to outlive the blocks.
    pub(crate) handles: Handles,
}

/// The device that an allocator serves.
pub struct Handles {
    /// Its instance.
    pub instance: ash::Instance,
    /// Its hardware.
    pub physical: vk::PhysicalDevice,
    /// The open device.
    pub device: ash::Device,
    /// The queue families that use the buffers, if there are several.
    pub families: Vec<u32>,
    /// Whether it has Vulkan 1.1 and `VK_EXT_memory_budget`.
    pub has_budget: bool,
    /// Held until all the memory has been freed.
    pub owner: Option<Arc<dyn Send + Sync>>,
}

struct State {
    /// One for each of [`BLOCK_BYTES`].
    blocks: Vec<vulkan::Allocator>,
    /// The bytes of the buffers in each heap.
    held: [u64; vk::MAX_MEMORY_HEAPS],
}

/// The memory of one buffer.
#[derive(Default)]
pub(super) struct Grant {
    pub allocation: Allocation,
    pub heap: usize,
    /// The allocator that it came from.
    blocks: usize,
}

impl Allocator {
    /// Follows the upload policy of `info`.
    ///
    /// # Safety
    /// The handles must belong together, and stay valid until the allocator is dropped.
    pub unsafe fn new(handles: Handles, info: &DeviceInfo) -> BackendResult<Arc<Self>> {
        // SAFETY: The caller answers for the handles.
        let memory =
            unsafe { handles.instance.get_physical_device_memory_properties(handles.physical) };
        let blocks = BLOCK_BYTES.into_iter().map(|bytes| {
            vulkan::Allocator::new(&AllocatorCreateDesc {
                instance: handles.instance.clone(),
                device: handles.device.clone(),
                physical_device: handles.physical,
                debug_settings: Default::default(),
                buffer_device_address: false,
                allocation_sizes: AllocationSizes::new(bytes, bytes),
            })
        });
        let blocks = blocks.collect::<Result<_, _>>().map_err(refusal)?;
        let types = [Purpose::Tensor, Purpose::Staging, Purpose::Readback, Purpose::HostTensor]
            .map(|purpose| memory_types(&memory, info, purpose));
        let state = Mutex::new(State { blocks, held: Default::default() });
        Ok(Arc::new(Self { state, types, memory, handles }))
    }

    /// What the driver's budget for this process leaves of a heap, if it has one.
    pub fn free_bytes(&self, heap: usize) -> Option<u64> {
        let Handles { instance, physical, has_budget: true, .. } = &self.handles else {
            return None;
        };
        let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
        // SAFETY: The device has Vulkan 1.1 and the extension of the chained structure.
        unsafe { instance.get_physical_device_memory_properties2(*physical, &mut all) };
        Some(budgets.heap_budget.get(heap)?.saturating_sub(budgets.heap_usage[heap]))
    }

    /// How many allocations of the driver it holds.
    pub fn allocation_count(&self) -> usize {
        self.state.lock().blocks.iter().map(|blocks| blocks.generate_report().blocks.len()).sum()
    }

    /// Finds memory for a buffer of this device.
    pub(super) fn allocate(&self, buffer: vk::Buffer, purpose: Purpose) -> BackendResult<Grant> {
        // SAFETY: The buffer is alive and belongs to this device.
        let needs = unsafe { self.handles.device.get_buffer_memory_requirements(buffer) };
        let mut state = self.state.lock();
        let mut error = AllocationError::NoCompatibleMemoryTypeFound;
        let types = self.types[purpose as usize].iter();
        for &kind in types.filter(|&kind| needs.memory_type_bits & (1 << kind) != 0) {
            let heap = self.memory.memory_types[kind as usize].heap_index as usize;
            // Some drivers grant more than a heap holds, and page the rest in and out.
            if state.held[heap] + needs.size > self.memory.memory_heaps[heap].size {
                error = AllocationError::OutOfMemory;
                continue;
            }
            let shared = block_for(needs.size, state.held[heap]);
            let shared = shared.map(|blocks| (blocks, AllocationScheme::GpuAllocatorManaged));
            // The exact size may fit where a new block does not.
            let own = (0, AllocationScheme::DedicatedBuffer(buffer));
            for (blocks, allocation_scheme) in shared.into_iter().chain([own]) {
                let request = AllocationCreateDesc {
                    name: "",
                    // With one bit, and no location, gpu-allocator has no say in the type.
                    requirements: needs
                        .memory_type_bits(1 << kind)
                        .alignment(needs.alignment.max(ATOM_BYTES)),
                    location: MemoryLocation::Unknown,
                    linear: true,
                    allocation_scheme,
                };
                match state.blocks[blocks].allocate(&request) {
                    Ok(allocation) => {
                        state.held[heap] += allocation.size();
                        return Ok(Grant { allocation, heap, blocks });
                    }
                    Err(refused) => error = refused,
                }
            }
        }
        Err(refusal(error))
    }

    pub(super) fn free(&self, Grant { allocation, heap, blocks }: Grant) {
        let mut state = self.state.lock();
        state.held[heap] -= allocation.size();
        // It fails only on an allocation that is not its own.
        let _ = state.blocks[blocks].free(allocation);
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

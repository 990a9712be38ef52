//! Tensors in memory of a chosen Vulkan type, which wgpu uses but does not own.

use std::sync::{Arc, Weak};

use ash::{ext, vk};
use heapwise_backend::{BackendResult, Buffer, DeviceInfo, Residency};
use heapwise_vulkan_memory::{Allocator, BoundBuffer, Handles, Purpose};
use parking_lot::Mutex;
use wgpu::hal::{api::Vulkan, vulkan};

use super::DeviceBuffer;
use super::buffer::{TENSOR_USES, descriptor};
use crate::platform::Gpu;

/// The memory behind an imported buffer.
pub struct Imported(Arc<BoundBuffer>);

impl Imported {
    /// Writes in place if the memory is mapped, and else gives `None`.
    ///
    /// # Safety
    /// Neither the device nor another thread may be using the buffer.
    pub unsafe fn write(&self, offset: u64, bytes: &[u8]) -> Option<BackendResult<()>> {
        // SAFETY: The caller answers for it.
        self.0.is_mapped().then(|| unsafe { self.0.write(offset, bytes) })
    }
}

/// Makes the tensors of one device.
pub struct Importer {
    allocator: Arc<Allocator>,
    in_host_memory: Mutex<Vec<Weak<DeviceBuffer>>>,
    // Declared last, to outlive the allocator. Each imported buffer holds the device too.
    device: wgpu::Device,
}

impl Importer {
    /// `None` if the device is not a Vulkan one.
    pub fn new(gpu: &Gpu, info: &DeviceInfo) -> BackendResult<Option<Self>> {
        // SAFETY: The device is not destroyed through its handle.
        let Some(device) = (unsafe { gpu.device.as_hal::<Vulkan>() }) else { return Ok(None) };
        let instance = device.shared_instance();
        let handles = Handles {
            instance: instance.raw_instance().clone(),
            physical: device.raw_physical_device(),
            device: device.raw_device().clone(),
            families: Vec::new(),
            has_budget: instance.instance_api_version() >= vk::API_VERSION_1_1
                && device.enabled_device_extensions().contains(&ext::memory_budget::NAME),
            // wgpu frees a buffer under its own locks, which is no place to close the device.
            owner: None,
        };
        // SAFETY: The handles are those of one device. It outlives `self` and every buffer, which
        // are all that hold the allocator.
        let allocator = unsafe { Allocator::new(handles, info) }?;
        Ok(Some(Self { allocator, in_host_memory: Mutex::default(), device: gpu.device.clone() }))
    }

    pub fn allocate(&self, gpu: &Gpu, bytes: u64, residency: Residency) -> BackendResult<Buffer> {
        let is_host = residency == Residency::Host;
        let purpose = if is_host { Purpose::HostTensor } else { Purpose::Tensor };
        let bound = Arc::new(BoundBuffer::new(&self.allocator, bytes, purpose)?);
        let (raw, held) = (bound.raw, bound.clone());
        // SAFETY: The buffer is this device's, has this size and these uses, and lives until wgpu
        // lets go of it. It is not zeroed, but the engine reads only what it has written.
        let raw = gpu.make(|_| unsafe {
            let lent = vulkan::Buffer::from_raw_externally_owned(raw, Box::new(|| drop(held)));
            self.device.create_buffer_from_hal::<Vulkan>(lent, &descriptor(bytes, TENSOR_USES))
        })?;
        let buffer = DeviceBuffer::wrap(raw, Some(Imported(bound.clone())));
        if is_host {
            let mut known = self.in_host_memory.lock();
            known.retain(|buffer| buffer.strong_count() > 0);
            known.push(Arc::downgrade(&buffer));
        }
        // SAFETY: The handle holds the buffer, and a wait shows the host all of `host_buffers`.
        Ok(unsafe { bound.locate(Buffer::new(bytes, buffer)) })
    }

    /// The tensors in host memory, which the CPU may read after a wait.
    pub fn host_buffers(&self) -> Vec<Arc<DeviceBuffer>> {
        self.in_host_memory.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn free_bytes(&self, heap: usize) -> Option<u64> {
        self.allocator.free_bytes(heap)
    }
}

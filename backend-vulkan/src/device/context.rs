//! The logical device, which every other Vulkan object keeps alive.

use std::ops::Deref;
use std::sync::Arc;

use ash::{khr, vk};
use heapwise_backend::BackendResult;
use heapwise_vulkan_memory::During;

use super::Adapter;
use super::features::{FeatureChain, Features};

/// An open logical device.
pub struct Context {
    raw: ash::Device,
    pub adapter: Adapter,
    pub features: Features,
    /// Whether an application owns it.
    is_foreign: bool,
}

impl Context {
    /// Opens the device. It must have offered `features`.
    pub fn open(adapter: Adapter, features: Features) -> BackendResult<Arc<Self>> {
        let request = |family| {
            let is_shared = family == adapter.queues.copies.family;
            let count = 1 + if is_shared { adapter.queues.copies.index as usize } else { 0 };
            let info = vk::DeviceQueueCreateInfo::default().queue_family_index(family);
            info.queue_priorities(&[1.0; 2][..count])
        };
        let queues: Vec<_> = adapter.queues.families().into_iter().map(request).collect();
        // A device that lists this extension must be opened with it.
        let subset = Some(khr::portability_subset::NAME).filter(|name| adapter.has(name));
        let extensions: Vec<_> =
            features.extensions.iter().chain(&subset).map(|name| name.as_ptr()).collect();
        let mut chain = FeatureChain::enabling(&features);
        let mut enabled = chain.link(adapter.version(), &features.extensions);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut enabled);
        // SAFETY: The queue family, extensions and features are those that the device reported.
        let raw = unsafe { adapter.instance.raw.create_device(adapter.raw, &info, None) }
            .during("vkCreateDevice")?;
        Ok(Arc::new(Self { raw, adapter, features, is_foreign: false }))
    }

    /// # Safety
    /// The device must be the adapter's, have its queues and `features`, and outlive this.
    pub unsafe fn foreign(raw: ash::Device, adapter: Adapter, features: Features) -> Arc<Self> {
        Arc::new(Self { raw, adapter, features, is_foreign: true })
    }
}

impl Deref for Context {
    type Target = ash::Device;

    fn deref(&self) -> &ash::Device {
        &self.raw
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_foreign {
            return;
        }
        // SAFETY: Every child object holds the context, so none is left, and the queue waited for
        // its work when it was dropped.
        unsafe { self.raw.destroy_device(None) };
    }
}

//! A device that an application has opened.

use std::sync::Arc;

use ash::vk;
use heapwise_backend::{BackendError, BackendResult, DeviceInfo, DeviceOptions, KernelSet};

use super::instance::{API_VERSION, Instance};
use super::queues::{QueueId, Queues};
use super::{Adapter, Context};

/// An application's Vulkan objects.
#[derive(Clone)]
#[non_exhaustive]
pub struct Application {
    entry: ash::Entry,
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    device: ash::Device,
    /// The version that the instance was made for: 1.1, which is the default, or later.
    pub api_version: u32,
    /// The family and the index of a queue that can compute. The default is the first of both.
    pub queue: (u32, u32),
    /// Whether the device was opened with every feature that heapwise can use and the GPU offers.
    /// The manual lists them. Without them, which is the default, the portable kernels run.
    pub has_all_features: bool,
}

impl Application {
    /// The objects, with the defaults for the rest.
    pub fn new(
        entry: &ash::Entry,
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
        device: &ash::Device,
    ) -> Self {
        Self {
            entry: entry.clone(),
            instance: instance.clone(),
            physical,
            device: device.clone(),
            api_version: vk::API_VERSION_1_1,
            queue: (0, 0),
            has_all_features: false,
        }
    }

    /// # Safety
    /// The fields must be true, and the objects must outlive the context.
    pub(crate) unsafe fn context(
        &self,
        options: &DeviceOptions,
    ) -> BackendResult<(Arc<Context>, DeviceInfo)> {
        let (entry, raw) = (self.entry.clone(), self.instance.clone());
        let instance = Instance { entry, raw, version: self.api_version.min(API_VERSION) };
        let mut adapter = Adapter::new(&instance, self.physical).ok_or_else(|| {
            BackendError::Unavailable("it needs Vulkan 1.1 and WebGPU's compute limits".into())
        })?;
        let main = QueueId { family: self.queue.0, index: self.queue.1 };
        adapter.queues = Queues { main, copies: main };
        let mut options = options.clone();
        if !self.has_all_features {
            options.kernels = KernelSet::Portable;
        }
        let (info, features) = adapter.describe(0, &options);
        // SAFETY: The caller answers for it.
        Ok((unsafe { Context::foreign(self.device.clone(), adapter, features) }, info))
    }
}

//! Finds and opens devices.

use heapwise_backend::{Backend, BackendError, BackendResult};
use heapwise_core::{Device, DeviceInfo, DeviceKind, DeviceOptions, Error, Result};

use crate::backends;

/// The devices of one backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendDevices {
    /// `cuda`, `vulkan`, `wgpu` or `cpu`.
    pub backend: &'static str,
    /// Its devices, the best first, or why it has none and the remedy.
    pub devices: Result<Vec<DeviceInfo>, String>,
}

/// Lists the devices of every backend, without opening them.
pub fn devices() -> Vec<BackendDevices> {
    let list = |backend| {
        let devices = pollster::block_on(backends::list(backend));
        BackendDevices { backend, devices: devices.map_err(|error| error.to_string()) }
    };
    backends::NAMES.map(list).into()
}

/// Opens a backend with no engine on it, as the conformance suite needs.
#[doc(hidden)]
pub fn open_backend(
    backend: &str,
    index: usize,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    pollster::block_on(backends::open(backend, index, options))
}

/// The ways to open a [`Device`]. Each call opens a new one, whose tensors mix with no other's.
pub trait OpenDevice: Sized + sealed::Sealed {
    /// Opens the best real GPU, or else the CPU. It never picks a software driver.
    fn auto() -> Result<Self> {
        Self::open("auto", &DeviceOptions::default())
    }

    /// Opens the CPU.
    fn cpu() -> Result<Self> {
        Self::open("cpu", &DeviceOptions::default())
    }

    /// Opens `auto`, a backend's best device, such as `vulkan`, or one by index, such as `cuda:1`.
    /// Naming a backend also accepts a software driver.
    fn open(name: &str, options: &DeviceOptions) -> Result<Self> {
        pollster::block_on(Self::open_async(name, options))
    }

    /// As [`open`](Self::open). It yields only on the web, and blocks elsewhere.
    fn open_async(name: &str, options: &DeviceOptions) -> impl Future<Output = Result<Self>>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Device {}
}

impl OpenDevice for Device {
    async fn open_async(name: &str, options: &DeviceOptions) -> Result<Self> {
        if name == "auto" {
            return best(options).await;
        }
        let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
        let index = index.parse().map_err(|_| {
            Error::unavailable(name, "a number must follow the colon, as in `vulkan:1`")
        })?;
        open(name, backend, index, options).await
    }
}

async fn open(name: &str, backend: &str, index: usize, options: &DeviceOptions) -> Result<Device> {
    let opened = open_patiently(backend, index, options).await;
    let device =
        Device::from_backend(opened.map_err(|error| Error::unavailable(name, error))?, options)?;
    // A browser cannot block until it has another device.
    if cfg!(target_family = "wasm") {
        return Ok(device);
    }
    let (backend, options) = (backend.to_owned(), options.clone());
    Ok(device.reopened_by(move || pollster::block_on(open_patiently(&backend, index, &options))))
}

/// Tries twice, since a refusal of memory or a reset may be over by then.
async fn open_patiently(
    backend: &str,
    index: usize,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    match backends::open(backend, index, options).await {
        Err(error) if !matches!(error, BackendError::Unavailable(_)) => {
            backends::open(backend, index, options).await
        }
        outcome => outcome,
    }
}

/// The kinds of GPU worth choosing, the best first.
const REAL_GPUS: [DeviceKind; 3] =
    [DeviceKind::Discrete, DeviceKind::OtherGpu, DeviceKind::Integrated];

/// Opens the first GPU that works, by kind and then by backend.
async fn best(options: &DeviceOptions) -> Result<Device> {
    backends::refuse_after_fork("auto").map_err(|error| Error::unavailable("auto", error))?;
    // Loading a driver is slow, so a backend is listed only when those before it have nothing.
    let mut listed = backends::NAMES.map(|_| None);
    for kind in REAL_GPUS {
        for (backend, devices) in backends::NAMES.into_iter().zip(&mut listed) {
            if devices.is_none() {
                *devices = Some(backends::list(backend).await.unwrap_or_default());
            }
            for info in devices.iter().flatten().filter(|info| info.kind == kind) {
                if let Ok(device) = open(&info.id(), backend, info.index, options).await {
                    return Ok(device);
                }
            }
        }
    }
    open("cpu", "cpu", 0, options).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str) -> String {
        Device::open(name, &DeviceOptions::default()).unwrap_err().to_string()
    }

    #[test]
    fn auto_never_picks_a_software_driver() {
        assert_ne!(Device::auto().unwrap().info().kind, DeviceKind::Software);
    }

    #[test]
    fn a_wrong_name_says_what_is_wrong() {
        let expected =
            "cannot open metal: there is no such backend; use auto, cuda, vulkan, wgpu, cpu";
        assert_eq!(refusal("metal"), expected);
        assert!(refusal("cpu:first").contains("a number must follow the colon"));
        assert!(refusal("cpu:1").starts_with("cannot open cpu:1: "));
    }

    #[test]
    fn every_backend_has_devices_or_a_reason() {
        let listed = devices();
        assert_eq!(listed.iter().map(|entry| entry.backend).collect::<Vec<_>>(), backends::NAMES);
        for BackendDevices { backend, devices } in listed {
            match devices {
                Ok(devices) => assert_eq!(devices[0].id(), format!("{backend}:0")),
                Err(reason) => assert!(backend != "cpu" && !reason.is_empty()),
            }
        }
    }
}

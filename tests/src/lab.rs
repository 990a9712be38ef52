//! The backends that a run opens, and the devices that cases make on them.

use std::sync::{Arc, OnceLock};

use heapwise_backend::{Backend, BackendResult};
use heapwise_core::{Device, DeviceInfo, DeviceOptions, KernelSet, Tiles};
use parking_lot::Mutex;

use crate::Optional;
use crate::case::{Case, Outcome};
use crate::wrappers::{Discrete, Faults, Guard, Shared};

type Open = dyn Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync;

/// Opens the backend once for each setting that it sees, and gives every case a fresh device.
pub struct Lab {
    /// What the modes of the op tables start from.
    pub table_options: DeviceOptions,
    /// The parts that the backend declares it does not have.
    pub lacks: Vec<Optional>,
    open: Box<Open>,
    has_worst_arithmetic: OnceLock<bool>,
    opened: Mutex<Vec<(DeviceOptions, Arc<dyn Backend>)>>,
}

impl Lab {
    /// Fails if the backend does not open with the default options.
    pub fn new(
        open: impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
        table_options: DeviceOptions,
        lacks: &[Optional],
    ) -> BackendResult<Self> {
        let lab = Self {
            table_options,
            lacks: lacks.into(),
            open: Box::new(open),
            has_worst_arithmetic: OnceLock::new(),
            opened: Mutex::default(),
        };
        lab.backend(&DeviceOptions::default())?;
        Ok(lab)
    }

    /// Whether the option of that name has an effect. A backend that then fails to open has it,
    /// so that its cases fail.
    pub fn has_worst_arithmetic(&self) -> bool {
        *self.has_worst_arithmetic.get_or_init(|| {
            let mut options = DeviceOptions::default();
            options.worst_arithmetic = true;
            self.backend(&options).ok().is_none_or(|backend| {
                backend.describe().features.iter().any(|own| own == DeviceInfo::WORST_ARITHMETIC)
            })
        })
    }

    /// Whether the case's mode means anything on this backend.
    pub fn has_mode_of(&self, case: &Case) -> bool {
        !case.is_worst() || self.has_worst_arithmetic()
    }

    /// A device with the default options, which queues work as it does for a user.
    pub fn device(&self) -> Outcome<Device> {
        self.device_with(|_| ())
    }

    /// The same, with the options that `adjust` sets.
    pub fn device_with(&self, adjust: impl FnOnce(&mut DeviceOptions)) -> Outcome<Device> {
        let mut options = DeviceOptions::default();
        adjust(&mut options);
        Ok(Device::from_backend(Box::new(Shared(self.backend(&options)?)), &options)?)
    }

    /// A device whose every run is watched by a [`Guard`].
    pub fn guarded_device(&self, options: &DeviceOptions) -> Outcome<Device> {
        // The guard would take a trial's runs for the case's own.
        let mut options = options.clone();
        if options.tiles == Tiles::Measured {
            options.tiles = Tiles::Nth(0);
        }
        Ok(Device::from_backend(Box::new(Guard::new(self.backend(&options)?)?), &options)?)
    }

    /// A device that calls itself a discrete GPU.
    pub fn discrete_device(
        &self,
        options: &DeviceOptions,
        reads_host_memory: bool,
    ) -> Outcome<Device> {
        let backend = Discrete::new(self.backend(options)?, reads_host_memory);
        Ok(Device::from_backend(Box::new(backend), options)?)
    }

    /// A device that meets the faults planted in `faults`.
    pub fn faulty_device(&self, faults: &Faults, options: &DeviceOptions) -> Outcome<Device> {
        Ok(faults.device(self.backend(options)?, options)?)
    }

    /// A device on a backend of its own, which closes when the device is dropped.
    pub fn unshared_device(&self) -> Outcome<Device> {
        let mut options = DeviceOptions::default();
        options.worst_arithmetic = self.table_options.worst_arithmetic;
        Ok(Device::from_backend((self.open)(&options)?, &options)?)
    }

    fn backend(&self, options: &DeviceOptions) -> BackendResult<Arc<dyn Backend>> {
        // The engine applies the other options itself.
        let mut seen = DeviceOptions::default();
        seen.upload = options.upload;
        seen.worst_arithmetic = options.worst_arithmetic || self.table_options.worst_arithmetic;
        if options.kernels == KernelSet::Portable {
            seen.kernels = KernelSet::Portable;
        }
        let mut opened = self.opened.lock();
        if let Some((_, backend)) = opened.iter().find(|(options, _)| *options == seen) {
            return Ok(backend.clone());
        }
        let backend = Arc::<dyn Backend>::from((self.open)(&seen)?);
        opened.push((seen, backend.clone()));
        Ok(backend)
    }
}

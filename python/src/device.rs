//! Devices.

use std::hash::{DefaultHasher, Hash, Hasher};

use heapwise::{DeviceOptions, OpenDevice};
use pyo3::prelude::*;

use crate::error::Result;

/// An open CPU or GPU. Each call opens a new one, whose tensors mix with no other's.
#[pyclass(module = "heapwise", frozen, eq)]
#[derive(PartialEq)]
pub struct Device(pub heapwise::Device);

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name = "auto", *, budget = None, max_buffer = None, no_cuda_graphs = false))]
    fn new(
        py: Python<'_>,
        name: &str,
        budget: Option<u64>,
        max_buffer: Option<u64>,
        no_cuda_graphs: bool,
    ) -> Result<Self> {
        let mut options = DeviceOptions::default();
        (options.budget, options.max_buffer) = (budget, max_buffer);
        options.no_cuda_graphs = no_cuda_graphs;
        Ok(Self(py.detach(|| heapwise::Device::open(name, &options))?))
    }

    /// The name that opens it, such as `vulkan:0`.
    #[getter]
    fn id(&self) -> String {
        self.0.info().id()
    }

    /// The bytes that its tensors hold.
    #[getter]
    fn bytes_in_use(&self, py: Python<'_>) -> u64 {
        let memory = py.detach(|| self.0.memory());
        memory.device.in_use + memory.host.in_use
    }

    /// Blocks until all queued work has finished.
    fn wait(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.wait())?)
    }

    /// Gives the driver back the memory of dropped tensors.
    fn trim(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.trim())?)
    }

    /// Opens a lost device again, and restores the tensors that came from files.
    fn recover(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.recover())?)
    }

    fn _dlpack(&self, py: Python<'_>) -> (Option<(i32, i32)>, Option<isize>) {
        py.detach(|| (self.0.dlpack_device(), self.0.dlpack_stream()))
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.id().hash(&mut hasher);
        hasher.finish()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The id, name, kind and bytes of each device.
#[pyfunction]
pub fn devices(py: Python<'_>) -> Vec<(String, String, String, Option<u64>)> {
    let listed = py.detach(heapwise::devices).into_iter();
    let describe = |info: heapwise::DeviceInfo| {
        let bytes = info.capacity(heapwise::Residency::Device);
        (info.id(), info.name, info.kind.to_string(), bytes)
    };
    listed.flat_map(|backend| backend.devices.unwrap_or_default()).map(describe).collect()
}

//! Devices.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use heapwise::{Counters, DeviceOptions, KernelTime, MemoryUse, OpenDevice};
use pyo3::prelude::*;

use crate::error::Result;
use crate::gil::Unlock;

/// An open CPU or GPU. Each call opens a new one, whose tensors mix with no other's.
#[pyclass(module = "heapwise", frozen, eq)]
#[derive(PartialEq)]
pub struct Device(pub heapwise::Device);

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name = "auto", *, budget = None, max_buffer = None, threads = None, no_cuda_graphs = false, no_host_overflow = false))]
    fn new(
        py: Python<'_>,
        name: &str,
        budget: Option<u64>,
        max_buffer: Option<u64>,
        threads: Option<std::num::NonZeroUsize>,
        no_cuda_graphs: bool,
        no_host_overflow: bool,
    ) -> Result<Self> {
        let mut options = DeviceOptions::default();
        (options.budget, options.max_buffer) = (budget, max_buffer);
        options.threads = threads;
        options.no_cuda_graphs = no_cuda_graphs;
        options.no_host_overflow = no_host_overflow;
        options.interrupt = Some(crate::gil::interrupt());
        Ok(Self(py.unlocked(|| heapwise::Device::open(name, &options))?))
    }

    /// The name that opens it, such as `vulkan:0`.
    #[getter]
    fn id(&self) -> String {
        self.0.info().id()
    }

    /// The bytes that its tensors and compiled functions hold.
    #[getter]
    fn bytes_in_use(&self, py: Python<'_>) -> u64 {
        let memory = py.unlocked(|| self.0.memory());
        memory.device.in_use + memory.host.in_use
    }

    /// The bytes that it holds, by "device" and "host" residency, each as "in_use", "cached" for
    /// reuse, and the "peak" of their sum. Its "capacity" and what is "available" are there if known.
    fn memory(&self, py: Python<'_>) -> HashMap<&'static str, HashMap<&'static str, u64>> {
        let memory = py.unlocked(|| self.0.memory());
        let figures = |own: MemoryUse| {
            let held = [("in_use", own.in_use), ("cached", own.cached), ("peak", own.peak)];
            let limits = [("capacity", own.capacity), ("available", own.available())];
            held.into_iter()
                .chain(limits.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))))
                .collect()
        };
        HashMap::from([("device", figures(memory.device)), ("host", figures(memory.host))])
    }

    /// What it has done since it was opened.
    fn counters(&self) -> HashMap<&'static str, u64> {
        let Counters {
            allocations, kernels, plans_prepared, uploaded_bytes, downloaded_bytes, ..
        } = self.0.counters();
        HashMap::from([
            ("allocations", allocations),
            ("kernels", kernels),
            ("plans_prepared", plans_prepared),
            ("uploaded_bytes", uploaded_bytes),
            ("downloaded_bytes", downloaded_bytes),
        ])
    }

    fn _start_profile(&self, py: Python<'_>) {
        py.unlocked(|| self.0.start_profile());
    }

    fn _finish_profile(&self, py: Python<'_>) -> Vec<(&str, String, &str, f64, f64)> {
        let row = |KernelTime { step, inputs, kernel, start, duration, .. }| {
            (step, inputs, kernel, start.as_secs_f64(), duration.as_secs_f64())
        };
        py.unlocked(|| self.0.finish_profile()).into_iter().map(row).collect()
    }

    /// Blocks until all queued work has finished.
    fn wait(&self, py: Python<'_>) -> Result<()> {
        Ok(py.unlocked(|| self.0.wait())?)
    }

    /// Gives back the memory of dropped tensors, and the kernels that no compiled function uses.
    fn trim(&self, py: Python<'_>) -> Result<()> {
        Ok(py.unlocked(|| self.0.trim())?)
    }

    /// Opens a lost device again, and restores the tensors that came from files.
    fn recover(&self, py: Python<'_>) -> Result<()> {
        Ok(py.unlocked(|| self.0.recover())?)
    }

    fn _dlpack(&self, py: Python<'_>) -> (Option<(i32, i32)>, Option<isize>) {
        py.unlocked(|| (self.0.dlpack_device(), self.0.dlpack_stream()))
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.id().hash(&mut hasher);
        hasher.finish()
    }

    /// A copy is the same device, and a pickle is whichever its id stands for.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (String,))> {
        Ok((py.import("heapwise")?.getattr("device")?, (self.id(),)))
    }

    fn __copy__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __deepcopy__(this: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        this
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The `N` of `cuda:N` for a CUDA ordinal, unless that GPU is too old.
#[pyfunction]
pub fn cuda_index(py: Python<'_>, ordinal: i32) -> Result<Option<usize>> {
    Ok(py.unlocked(|| heapwise::interop::cuda::index_of(ordinal))?)
}

/// Says where pip may have put NVIDIA's libraries.
#[pyfunction]
pub fn search_packages(folders: Vec<std::path::PathBuf>) {
    heapwise::interop::cuda::search_python_packages(folders);
}

/// The id, name, kind and bytes of each device.
#[pyfunction]
pub fn devices(py: Python<'_>) -> Vec<(String, String, String, Option<u64>)> {
    let listed = py.unlocked(heapwise::devices).into_iter();
    let describe = |info: heapwise::DeviceInfo| {
        let bytes = info.capacity(heapwise::Residency::Device);
        (info.id(), info.name, info.kind.to_string(), bytes)
    };
    listed.flat_map(|backend| backend.devices.unwrap_or_default()).map(describe).collect()
}

//! Reads tensors while the device goes on working.

use heapwise::{DType, Element, f16};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::device::Device;
use crate::error::Result;
use crate::gil::{self, Unlock};
use crate::tensor::Given;
use crate::trace;

/// The copy and the dtypes of its tensors, until it is dropped.
#[pyclass(module = "heapwise._native", frozen)]
pub struct Readback(Mutex<Option<(heapwise::Readback, Vec<DType>)>>);

impl Drop for Readback {
    /// Dropping a copy may wait for its device.
    fn drop(&mut self) {
        let copy = self.0.get_mut().take();
        Python::try_attach(|py| py.unlocked(|| drop(copy)));
    }
}

impl Readback {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut heapwise::Readback, &mut Vec<DType>) -> heapwise::Result<T> + Send,
    ) -> Result<T> {
        if trace::is_active() {
            let problem = "a compiled function cannot use a Readback; read what it returns";
            return Err(PyValueError::new_err(problem).into());
        }
        py.unlocked(|| {
            let mut held = gil::lock(&self.0)?;
            let (copy, dtypes) = held.as_mut().expect("only `drop` takes it");
            Ok(call(copy, dtypes)?)
        })
    }
}

#[pymethods]
impl Readback {
    #[new]
    fn new(device: &Device) -> Self {
        Self(Mutex::new(Some((heapwise::Readback::new(&device.0), Vec::new()))))
    }

    fn start(&self, py: Python<'_>, tensors: Vec<Given>) -> Result<()> {
        self.with(py, move |copy, dtypes| {
            *dtypes = tensors.iter().map(|x| x.0.dtype()).collect();
            copy.start(&Vec::from_iter(tensors.iter().map(|x| &x.0)))
        })
    }

    fn wait<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyByteArray>>> {
        let arrived = self.with(py, |copy, dtypes| {
            copy.wait()?;
            let read = |(index, dtype): (usize, &DType)| match dtype {
                DType::F16 => bytes(copy, index, f16::to_ne_bytes),
                DType::I32 => bytes(copy, index, i32::to_ne_bytes),
                DType::I64 => bytes(copy, index, i64::to_ne_bytes),
                DType::U32 => bytes(copy, index, u32::to_ne_bytes),
                DType::I16 => bytes(copy, index, i16::to_ne_bytes),
                DType::U16 => bytes(copy, index, u16::to_ne_bytes),
                DType::I8 => bytes(copy, index, i8::to_ne_bytes),
                DType::U8 => bytes(copy, index, u8::to_ne_bytes),
                DType::Bool => bytes(copy, index, |flag: bool| [u8::from(flag)]),
                // The package converts what NumPy lacks.
                _ => bytes(copy, index, f32::to_ne_bytes),
            };
            dtypes.iter().enumerate().map(read).collect::<heapwise::Result<Vec<_>>>()
        })?;
        Ok(arrived.iter().map(|own| PyByteArray::new(py, own)).collect())
    }
}

fn bytes<T: Element, const N: usize>(
    copy: &heapwise::Readback,
    index: usize,
    of: impl Fn(T) -> [u8; N],
) -> heapwise::Result<Vec<u8>> {
    Ok(copy.get(index)?.iter().flat_map(|&element| of(element)).collect())
}

//! A tensor, and the calls that make one or see it another way.

use std::sync::Arc;

use heapwise::{DType, Slice};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyTuple};

use crate::cell::Cell;
use crate::device::Device;
use crate::error::{Result, unknown};
use crate::gil::Unlock;
use crate::length::{Extent, Shape, placeholder};
use crate::ops::{Number, Operand, with_number, with_operand};
use crate::trace;

#[pyclass(module = "heapwise._native", frozen)]
pub struct Tensor(pub Arc<Cell>);

impl From<heapwise::Tensor> for Tensor {
    fn from(tensor: heapwise::Tensor) -> Self {
        Self(Cell::new(tensor))
    }
}

impl Drop for Tensor {
    /// Dropping a tensor may wait for its device.
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 1 {
            let tensor = self.0.value.lock().take();
            Python::try_attach(|py| py.unlocked(|| drop(tensor)));
        }
    }
}

/// A tensor as an argument to read.
pub struct Given(pub heapwise::Tensor);

impl<'py> FromPyObject<'_, 'py> for Given {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<Tensor>()?.get().0.read(object.py())?))
    }
}

/// A tensor as an argument to write, or to tell from others.
pub struct Handle(pub Arc<Cell>);

impl<'py> FromPyObject<'_, 'py> for Handle {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<Tensor>()?.get().0.clone()))
    }
}

/// Makes a tensor without the GIL.
pub fn make(
    py: Python<'_>,
    op: impl FnOnce() -> heapwise::Result<heapwise::Tensor> + Send,
) -> Result<Tensor> {
    Ok(py.unlocked(op)?.into())
}

pub fn dtype(name: &str) -> Result<DType> {
    use DType::*;
    let mut all =
        [F32, F16, BF16, I32, I64, U32, I16, U16, I8, U8, Bool].iter().chain(DType::QUANTIZED);
    all.find(|dtype| dtype.name() == name).copied().ok_or_else(|| unknown("dtype", name))
}

/// An index, `(start, stop, step)`, or `(start, stop)` of lengths that may be symbolic.
struct Cut(Slice);

impl<'py> FromPyObject<'_, 'py> for Cut {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let Ok(range) = object.cast::<PyTuple>() else {
            let symbolic = placeholder(object)?.map(|index| Ok(index.into()));
            return symbolic
                .unwrap_or_else(|| object.extract::<isize>().map(Slice::from))
                .map(Self);
        };
        if range.len() == 2 {
            let (Extent(start), Extent(stop)) = range.extract()?;
            return Ok(Self((start..stop).into()));
        }
        let (start, stop, step) = range.extract()?;
        Ok(Self(Slice::new(start, stop, step)))
    }
}

fn slices(cuts: Vec<Cut>) -> Vec<Slice> {
    cuts.into_iter().map(|cut| cut.0).collect()
}

impl Tensor {
    fn map(
        &self,
        py: Python<'_>,
        op: impl FnOnce(&heapwise::Tensor) -> heapwise::Result<heapwise::Tensor> + Send,
    ) -> Result<Self> {
        let x = self.0.read(py)?;
        make(py, move || op(&x))
    }
}

#[pymethods]
impl Tensor {
    #[staticmethod]
    fn from_bytes(
        py: Python<'_>,
        device: &Device,
        kind: &str,
        shape: Vec<usize>,
        bytes: &Bound<'_, PyBytes>,
    ) -> Result<Self> {
        let (dtype, bytes) = (dtype(kind)?, bytes.as_bytes());
        make(py, || heapwise::Tensor::from_bytes(&device.0, dtype, &shape, bytes))
    }

    /// Its floats, packed on the host.
    fn quantize(&self, py: Python<'_>, kind: &str) -> Result<Self> {
        let dtype = dtype(kind)?;
        self.map(py, |x| {
            heapwise::Tensor::quantize(x.device(), dtype, x.shape(), (x.dtype(), &x.to_bytes()?))
        })
    }

    /// Takes a NumPy array in C order, whose memory it reads in place.
    #[staticmethod]
    fn from_array(
        py: Python<'_>,
        device: &Device,
        kind: &str,
        array: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        let (dtype, interface) = (dtype(kind)?, array.getattr("__array_interface__")?);
        let shape: Vec<usize> = interface.get_item("shape")?.extract()?;
        let (address, _): (usize, bool) = interface.get_item("data")?.extract()?;
        let length: usize = array.getattr("nbytes")?.extract()?;
        if !interface.get_item("strides")?.is_none() {
            return Err(PyValueError::new_err("the array is not in C order").into());
        }
        let start = std::ptr::with_exposed_provenance::<u8>(address);
        let bytes = match length {
            0 => &[],
            // SAFETY: an array with no strides in its interface is so many bytes from that address.
            // The caller holds it, and NumPy resizes no array that another object refers to.
            _ => unsafe { std::slice::from_raw_parts(start, length) },
        };
        make(py, || heapwise::Tensor::from_bytes(&device.0, dtype, &shape, bytes))
    }

    #[staticmethod]
    fn full(
        py: Python<'_>,
        device: &Device,
        kind: &str,
        shape: Shape,
        value: Number,
    ) -> Result<Self> {
        let dtype = dtype(kind)?;
        make(
            py,
            || with_number!(value => heapwise::Tensor::full(&device.0, dtype, &shape.0, value)),
        )
    }

    #[staticmethod]
    fn eye(
        py: Python<'_>,
        device: &Device,
        kind: &str,
        shape: [Extent; 2],
        k: isize,
    ) -> Result<Self> {
        let dtype = dtype(kind)?;
        make(py, || heapwise::Tensor::eye(&device.0, dtype, shape.map(|own| own.0), k))
    }

    #[staticmethod]
    fn arange(py: Python<'_>, device: &Device, kind: &str, numbers: [Number; 3]) -> Result<Self> {
        use Number::Integer;
        let (device, dtype) = (&device.0, dtype(kind)?);
        make(py, || match (numbers, numbers.map(Number::length)) {
            ([Integer(start), Integer(stop), Integer(step)], _) => {
                heapwise::Tensor::arange(device, dtype, start, stop, step)
            }
            (_, [Some(start), Some(stop), Some(step)]) => {
                heapwise::Tensor::arange(device, dtype, start, stop, step)
            }
            _ => {
                let [start, stop, step] = numbers.map(Number::float);
                heapwise::Tensor::arange(device, dtype, start, stop, step)
            }
        })
    }

    #[staticmethod]
    fn linspace(
        py: Python<'_>,
        device: &Device,
        kind: &str,
        ends: [f64; 2],
        count: usize,
    ) -> Result<Self> {
        let dtype = dtype(kind)?;
        make(py, || heapwise::Tensor::linspace(&device.0, dtype, ends[0], ends[1], count))
    }

    /// In a trace, a symbolic length is a placeholder.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        let shadow = trace::dynamic_shadow(py, &self.0)?;
        let shape = shadow.as_ref().unwrap_or(&self.0).peek(py, |x| x.shape().to_vec())?;
        Ok(PyTuple::new(py, shape)?)
    }

    #[getter]
    fn ndim(&self, py: Python<'_>) -> PyResult<usize> {
        self.0.peek(py, heapwise::Tensor::rank)
    }

    #[getter]
    fn is_view(&self, py: Python<'_>) -> PyResult<bool> {
        self.0.peek(py, heapwise::Tensor::is_view)
    }

    #[getter]
    fn kind(&self, py: Python<'_>) -> PyResult<&'static str> {
        self.0.peek(py, |x| x.dtype().name())
    }

    #[getter]
    fn device(&self, py: Python<'_>) -> PyResult<Device> {
        self.0.peek(py, |x| Device(x.device().clone()))
    }

    #[getter]
    fn id(&self) -> u64 {
        self.0.id
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyByteArray>> {
        let x = self.0.read(py)?;
        let bytes = py.unlocked(|| x.to_bytes())?;
        let fill = |array: &mut [u8]| {
            array.copy_from_slice(&bytes);
            Ok(())
        };
        Ok(PyByteArray::new_with(py, bytes.len(), fill)?)
    }

    fn assign(&self, py: Python<'_>, cuts: Vec<Cut>, value: Operand) -> Result<()> {
        self.0.write(py, |x| with_operand!(value => x.assign(&slices(cuts)[..], value)))
    }

    fn assign_strided(
        &self,
        py: Python<'_>,
        strides: Vec<usize>,
        offset: usize,
        values: Given,
    ) -> Result<()> {
        self.0.write(py, |x| x.assign_strided(&strides, offset, &values.0))
    }

    /// Takes the values of another tensor, of the same shape and dtype.
    fn replace(&self, py: Python<'_>, other: Given) -> Result<()> {
        self.0.write(py, |x| {
            *x = other.0;
            Ok(())
        })
    }

    fn alias(&self, py: Python<'_>) -> Result<Self> {
        Ok(self.0.read(py)?.into())
    }

    fn ignoring_bad_indices(&self, py: Python<'_>) -> Result<Self> {
        self.map(py, |x| Ok(x.clone().ignoring_bad_indices()))
    }

    fn slice(&self, py: Python<'_>, cuts: Vec<Cut>) -> Result<Self> {
        self.map(py, |x| x.slice(&slices(cuts)[..]))
    }

    fn astype(&self, py: Python<'_>, kind: &str) -> Result<Self> {
        let dtype = dtype(kind)?;
        self.map(py, |x| x.astype(dtype))
    }

    fn to_device(&self, py: Python<'_>, device: &Device) -> Result<Self> {
        self.map(py, |x| x.to_device(&device.0))
    }

    fn reshape(&self, py: Python<'_>, shape: Shape) -> Result<Self> {
        self.map(py, |x| x.reshape(&shape.0))
    }

    fn as_strided(
        &self,
        py: Python<'_>,
        shape: Vec<usize>,
        strides: Vec<usize>,
        offset: usize,
    ) -> Result<Self> {
        self.map(py, |x| x.as_strided(&shape, &strides, offset))
    }

    fn broadcast_to(&self, py: Python<'_>, shape: Shape) -> Result<Self> {
        self.map(py, |x| x.broadcast_to(&shape.0))
    }

    fn permute_dims(&self, py: Python<'_>, axes: Vec<isize>) -> Result<Self> {
        self.map(py, |x| x.permute_dims(&axes))
    }

    fn expand_dims(&self, py: Python<'_>, axis: isize) -> Result<Self> {
        self.map(py, |x| x.expand_dims(axis))
    }

    fn squeeze(&self, py: Python<'_>, axes: Vec<isize>) -> Result<Self> {
        self.map(py, |x| x.squeeze(&axes[..]))
    }

    fn flip(&self, py: Python<'_>, axes: Vec<isize>) -> Result<Self> {
        self.map(py, |x| x.flip(&axes[..]))
    }

    fn roll(&self, py: Python<'_>, shift: isize, axis: isize) -> Result<Self> {
        self.map(py, |x| x.roll(shift, axis))
    }

    fn repeat(&self, py: Python<'_>, count: Extent, axis: isize) -> Result<Self> {
        self.map(py, |x| x.repeat(count.0, axis))
    }

    fn tile(&self, py: Python<'_>, counts: Shape) -> Result<Self> {
        self.map(py, |x| x.tile(&counts.0))
    }

    fn triangle(&self, py: Python<'_>, is_lower: bool, k: isize) -> Result<Self> {
        self.map(py, |x| if is_lower { x.tril(k) } else { x.triu(k) })
    }

    fn pad(
        &self,
        py: Python<'_>,
        margins: Vec<[Extent; 2]>,
        mode: &str,
        value: Number,
    ) -> Result<Self> {
        let margins = Vec::from_iter(margins.into_iter().map(|pair| pair.map(|own| own.0)));
        match mode {
            "constant" => self.map(py, |x| with_number!(value => x.pad(&margins, value))),
            "edge" => self.map(py, |x| x.pad_edge(&margins)),
            "reflect" => self.map(py, |x| x.pad_reflect(&margins)),
            _ => Err(unknown("mode", mode)),
        }
    }

    fn matmul(&self, py: Python<'_>, other: Given) -> Result<Self> {
        self.map(py, move |x| x.matmul(&other.0))
    }

    fn cumulative(&self, py: Python<'_>, is_sum: bool, axis: isize) -> Result<Self> {
        self.map(py, |x| if is_sum { x.cumulative_sum(axis) } else { x.cumulative_prod(axis) })
    }

    fn sort(
        &self,
        py: Python<'_>,
        gives_indices: bool,
        axis: isize,
        descending: bool,
    ) -> Result<Self> {
        self.map(py, |x| {
            if gives_indices { x.argsort(axis, descending) } else { x.sort(axis, descending) }
        })
    }

    fn searchsorted(&self, py: Python<'_>, values: Given, right: bool) -> Result<Self> {
        self.map(py, move |x| x.searchsorted(&values.0, right))
    }

    fn dft(&self, py: Python<'_>, axis: isize, is_inverse: bool) -> Result<Self> {
        self.map(py, |x| x.dft(axis, is_inverse))
    }

    fn top_k(&self, py: Python<'_>, k: usize, axis: isize) -> Result<(Self, Self)> {
        let x = self.0.read(py)?;
        let (values, indices) = py.unlocked(|| x.top_k(k, axis))?;
        Ok((values.into(), indices.into()))
    }
}

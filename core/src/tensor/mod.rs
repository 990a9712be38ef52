//! Tensors.

mod data;
mod display;
pub(crate) mod error_flag;
mod foreign;
mod host;
mod packers;
mod quantize;
#[cfg(not(target_family = "wasm"))]
mod relocate;

use std::fmt;

pub(crate) use data::Data;

use heapwise_backend::Layout;
use heapwise_graph::{Type, check};

use crate::memory::{Placement, Storage};
use crate::runtime::OpContext;
use crate::{DType, Device, Length, Residency, Result};

/// An array of up to 8 axes on one device.
///
/// A tensor is a value. Clones and views share its memory and are cheap, and a write through `&mut`
/// first makes a copy if another tensor could see it. One that is larger than the device's largest
/// buffer is held in shards, which every op handles.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) dtype: DType,
    /// Where the elements are in `data`.
    pub(crate) layout: Layout,
    pub(crate) data: Data,
    /// Whether the indices that it was made with were good. See [`error_flag`].
    pub(crate) error_flag: Option<Data>,
    pub(crate) device: Device,
}

impl Tensor {
    /// All of `data`, in row-major order.
    pub(crate) fn dense(device: &Device, shape: &[usize], data: Data) -> Self {
        let dtype = data.dtype();
        Self { dtype, layout: Layout::dense(shape), data, error_flag: None, device: device.plain() }
    }

    /// A new tensor with undefined contents.
    pub(crate) fn allocate(
        context: &OpContext<'_>,
        placement: Placement,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        context.check(check::shape(shape))?;
        context.check(check::blocks(dtype, &Layout::dense(shape)))?;
        let device = context.device;
        let bytes = dtype.bytes(shape.iter().product());
        let storage = device.place(placement.of_new(device, bytes), |limits, residency| {
            Storage::new(
                device,
                device.sharding(limits, residency, dtype, shape)?,
                shape,
                placement,
            )
        });
        let storage = storage.map_err(|fault| context.failed(fault))?;
        Ok(Self::dense(device, shape, Data::Stored(storage)))
    }

    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        // An empty view touches nothing, wherever it was cut from.
        Self {
            layout: if layout.is_empty() { Layout::dense(&layout.shape) } else { layout },
            ..self.clone()
        }
    }

    pub(crate) fn ty(&self) -> Type {
        match &self.data {
            Data::Stored(_) => Type::fixed(self.dtype, self.shape()),
            Data::Traced(traced) => traced.ty.clone(),
        }
    }

    /// The length of one axis, in a form that can be computed with even if it is symbolic.
    pub fn length(&self, axis: isize) -> Result<Length> {
        let operands = [self];
        Ok(self.shape()[OpContext::packed("length", &operands)?.axis(self.rank(), axis)?].into())
    }

    /// The length of each axis. That of a [dynamic](crate::Dynamic) one is a placeholder.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The memory that holds it now. It may move, unless [`Device::with_residency`] made it.
    pub fn residency(&self) -> Residency {
        self.data.storage().map_or(Residency::Device, |storage| storage.pin().sharding.residency)
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        match self.data {
            Data::Stored(_) => self.layout.len(),
            Data::Traced(_) => {
                self.shape().iter().fold(Length::from(1), |count, &length| count * length).get()
            }
        }
    }

    /// The bytes that its elements take when they lie in row-major order.
    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(Length::from(self.len()).specialize())
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// Whether it shows only a part of its memory, or shows it in another order. A program copies
    /// such an argument on each run.
    pub fn is_view(&self) -> bool {
        self.data.storage().is_some_and(|storage| !self.layout.is_whole(storage.len))
    }

    /// Whether it is another library's bools, in which any byte but 0 is true.
    pub(crate) fn has_loose_bools(&self) -> bool {
        self.dtype == DType::Bool && self.data.storage().is_some_and(|own| own.is_imported())
    }

    /// The number of buffers that hold it, or the tensor that it is a view of.
    pub fn shard_count(&self) -> usize {
        self.data.storage().map_or(1, |storage| storage.pin().sharding.count())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {})", self.ty(), self.device)
    }
}

//! Tensors.

mod data;
mod display;
pub(crate) mod doubt;
mod foreign;
mod host;
mod packers;
mod quantize;
#[cfg(not(target_family = "wasm"))]
mod relocate;

use std::fmt;

pub(crate) use data::Data;

use crate::error::Fault;
use crate::memory::{Placement, Storage};
use crate::runtime::Site;
use crate::{DType, Device, Residency, Result};
use heapwise_backend::{Layout, View};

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
    /// Whether the indices that it was made with were good. See [`doubt`].
    pub(crate) doubt: Option<Data>,
    pub(crate) device: Device,
}

impl Tensor {
    /// All of `data`, in row-major order.
    pub(crate) fn dense(device: &Device, shape: &[usize], data: Data) -> Self {
        let dtype = data.sharding().dtype;
        Self {
            dtype,
            layout: Layout::dense(shape),
            data,
            doubt: None,
            device: device.with_residency(Residency::Device),
        }
    }

    /// A new tensor with undefined contents.
    pub(crate) fn allocate(
        site: &Site<'_>,
        placement: Placement,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        site.require_shape(shape)?;
        site.require_blocks(dtype, &Layout::dense(shape))?;
        let device = site.device;
        let within = |residency| {
            device.retry_smaller(|max_buffer| {
                Storage::new(device, device.sharding(residency, dtype, shape, max_buffer)?)
            })
        };
        let storage = match placement {
            Placement::In(residency) => within(residency),
            Placement::Overflow { reserve } => {
                let bytes = dtype.bytes(shape.iter().product());
                let available = device.pool(Residency::Device).usage().available();
                let fits = available.is_none_or(|room| room >= bytes.saturating_add(reserve));
                match fits.then(|| within(Residency::Device)) {
                    None | Some(Err(Fault::Refused { .. } | Fault::OverBudget { .. })) => {
                        within(Residency::Host)
                    }
                    Some(outcome) => outcome,
                }
            }
        };
        let storage = storage.map_err(|fault| site.failed(fault))?;
        Ok(Self::dense(device, shape, Data::Stored(storage)))
    }

    /// The tensor as a kernel's operand, given the graph's value for its data.
    pub(crate) fn view(&self, slot: usize) -> View {
        View { slot, dtype: self.dtype, layout: self.layout.clone() }
    }

    /// The length of each axis.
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

    /// The memory that holds it. See [`Device::with_residency`].
    pub fn residency(&self) -> Residency {
        self.data.sharding().residency
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// The bytes that its elements take when they lie in row-major order.
    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(self.len())
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// Whether it shows only a part of its memory, or shows it in another order. A program copies
    /// such an argument on each run.
    pub fn is_view(&self) -> bool {
        !self.layout.is_whole(self.data.sharding().len)
    }

    /// Whether it is another library's bools, in which any byte but 0 is true.
    pub(crate) fn has_loose_bools(&self) -> bool {
        self.dtype == DType::Bool && self.data.storage().is_some_and(|own| own.is_imported())
    }

    /// The number of buffers that hold it, or the tensor that it is a view of.
    pub fn shard_count(&self) -> usize {
        self.data.sharding().count()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} on {})", self.dtype, self.shape(), self.device)
    }
}

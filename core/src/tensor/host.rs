//! Moves tensors between the host and a device.

use heapwise_backend::Layout;
use heapwise_compiler::Pace;

use heapwise_graph::check;

use super::Tensor;
use crate::error::Fault;
use crate::memory::transfer::{read, upload, upload_pieces};
use crate::memory::{Placement, Shards};
use crate::runtime::OpContext;
use crate::{Bytes, DType, Device, Element, Result};

impl Tensor {
    /// Uploads elements in row-major order.
    pub fn from_slice<T: Element>(
        device: &Device,
        elements: &[T],
        shape: &[usize],
    ) -> Result<Self> {
        let context = OpContext::making("from_slice", device, T::DTYPE, shape);
        context.check(check::shape(shape))?;
        require_count(&context, shape, elements.len())?;
        create(&context, device.placement(), T::DTYPE, shape, |shards| {
            upload(device, shards, bytemuck::cast_slice(elements))
        })
    }

    /// Uploads little-endian elements, or quantised blocks, in row-major order, from bytes of any
    /// alignment.
    pub fn from_bytes(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<Self> {
        let context = OpContext::making("from_bytes", device, dtype, shape);
        require_bytes(&context, dtype, shape, bytes)?;
        let is_valid = dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        context.require(
            is_valid,
            "a bool is the byte 0 or 1; load the bytes as u8, and convert them",
        )?;
        create(&context, device.placement(), dtype, shape, |shards| upload(device, shards, bytes))
    }

    /// Uploads elements as they are made, so the host never holds them all. `fill` gets each piece
    /// in row-major order, with the index of its first element. The cuts differ between devices.
    pub fn from_pieces<T: Element>(
        device: &Device,
        shape: &[usize],
        mut fill: impl FnMut(usize, &mut [T]),
    ) -> Result<Self> {
        let context = OpContext::making("from_pieces", device, T::DTYPE, shape);
        create(&context, device.placement(), T::DTYPE, shape, |shards| {
            upload_pieces(device, shards, |first, piece| {
                fill(first, piece);
                Ok(())
            })
        })
    }

    /// Uploads new values for every element, into the tensor's own memory unless that is shared.
    pub fn write<T: Element>(&mut self, elements: &[T]) -> Result<()> {
        let operands = [&*self];
        let context = OpContext::new("write", &operands)?;
        self.require_element::<T>(&context)?;
        require_count(&context, self.shape(), elements.len())?;
        let (storage, bytes) = (self.data.stored(&context)?, bytemuck::cast_slice(elements));
        let fill = |shards: &Shards| upload(&self.device, shards, bytes);
        if self.data.is_exclusive() && self.layout.is_whole(storage.len) && !storage.is_lost() {
            fill(&storage.pin()).map_err(|fault| context.failed(fault))?;
            self.error_flag = None;
            return Ok(());
        }
        *self = create(&context, storage.placement, self.dtype, self.shape(), fill)?;
        Ok(())
    }

    /// Blocks until the tensor is computed, and gives its elements in row-major order.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        pollster::block_on(self.to_vec_async())
    }

    /// Gives the elements in row-major order. It yields only on the web, and blocks elsewhere.
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        let operands = [self];
        let context = OpContext::new("to_vec", &operands)?;
        self.require_element::<T>(&context)?;
        self.fetch(&context).await
    }

    /// Blocks until the tensor is computed, and gives what [`from_bytes`](Self::from_bytes) takes.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let operands = [self];
        pollster::block_on(self.fetch(&OpContext::packed("to_bytes", &operands)?))
    }

    /// `T` is the tensor's own type, or `u8`.
    async fn fetch<T: Element>(&self, context: &OpContext<'_>) -> Result<Vec<T>> {
        self.data.stored(context)?;
        let dense = match self.has_loose_bools() {
            true => self.convert(context.op, DType::Bool)?,
            false => self.contiguous()?,
        };
        self.check_error_flag().await.map_err(|fault| context.failed(fault))?;
        download(&dense, &dense.data.stored(context)?.pin())
            .await
            .map_err(|fault| context.failed(fault))
    }

    pub(crate) fn require_element<T: Element>(&self, context: &OpContext<'_>) -> Result<()> {
        context.require(
            self.dtype == T::DTYPE,
            format_args!(
                "the tensor holds {}, not {}; convert with `astype`",
                self.dtype,
                T::DTYPE
            ),
        )
    }
}

pub(super) fn require_bytes(
    context: &OpContext<'_>,
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
) -> Result<()> {
    context.check(check::shape(shape))?;
    context.check(check::blocks(dtype, &Layout::dense(shape)))?;
    let (wanted, given) = (dtype.bytes(shape.iter().product()), bytes.len() as u64);
    context.require(given == wanted, format_args!("that shape takes {wanted} bytes, not {given}"))
}

fn require_count(context: &OpContext<'_>, shape: &[usize], given: usize) -> Result<()> {
    let wanted = shape.iter().product::<usize>();
    context
        .require(given == wanted, format_args!("that shape takes {wanted} elements, not {given}"))
}

pub(super) fn create(
    context: &OpContext<'_>,
    placement: Placement,
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&Shards) -> Result<(), Fault>,
) -> Result<Tensor> {
    let tensor = Tensor::allocate(context, placement, dtype, shape)?;
    if let Some(checkpoint) = &context.device.0.checkpoint {
        let flops = Pace::flops_of_bytes(tensor.bytes());
        checkpoint.admit(flops, true).map_err(|error| context.failed(error))?;
    }
    fill(&tensor.data.stored(context)?.pin()).map_err(|fault| context.failed(fault))?;
    Ok(tensor)
}

async fn download<T: Element>(tensor: &Tensor, shards: &Shards) -> Result<Vec<T>, Fault> {
    let refused = |()| Fault::HostRefused(Bytes(tensor.bytes()));
    let count = usize::try_from(tensor.bytes() / size_of::<T>() as u64).unwrap_or(usize::MAX);
    let mut elements: Vec<T::Stored> = bytemuck::try_zeroed_vec(count).map_err(refused)?;
    read(&tensor.device, shards, &tensor.layout, bytemuck::cast_slice_mut(&mut elements)).await?;
    Ok(T::from_stored(elements))
}

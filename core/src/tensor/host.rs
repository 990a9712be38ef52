//! Moves tensors between the host and a device.

use heapwise_backend::{Backend, Buffer, Layout};

use super::Tensor;
use crate::error::Fault;
use crate::memory::{Placement, Sharding, Storage};
use crate::runtime::{Site, spans};
use crate::{Bytes, DType, Device, Element, Result};

/// The most bytes that [`Tensor::from_pieces`] holds on the host.
const PIECE_BYTES: usize = 4 << 20;

impl Tensor {
    /// Uploads elements in row-major order.
    pub fn from_slice<T: Element>(
        device: &Device,
        elements: &[T],
        shape: &[usize],
    ) -> Result<Self> {
        let site = Site::making("from_slice", device, T::DTYPE, shape);
        site.require_shape(shape)?;
        require_count(&site, shape, elements.len())?;
        create(&site, device.placement(), T::DTYPE, shape, |storage| {
            upload(device, storage, bytemuck::cast_slice(elements))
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
        let site = Site::making("from_bytes", device, dtype, shape);
        require_bytes(&site, dtype, shape, bytes)?;
        let is_valid = dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        site.require(
            is_valid,
            "a bool is the byte 0 or 1; load the bytes as u8, and convert them",
        )?;
        create(&site, device.placement(), dtype, shape, |storage| upload(device, storage, bytes))
    }

    /// Uploads elements as they are made, so the host never holds them all. `fill` gets each piece
    /// in row-major order, with the index of its first element. The cuts differ between devices.
    pub fn from_pieces<T: Element>(
        device: &Device,
        shape: &[usize],
        mut fill: impl FnMut(usize, &mut [T]),
    ) -> Result<Self> {
        let site = Site::making("from_pieces", device, T::DTYPE, shape);
        create(&site, device.placement(), T::DTYPE, shape, |storage| {
            upload_pieces(device, storage, |first, piece| {
                fill(first, piece);
                Ok(())
            })
        })
    }

    /// Uploads new values for every element, into the tensor's own memory unless that is shared.
    pub fn write<T: Element>(&mut self, elements: &[T]) -> Result<()> {
        let operands = [&*self];
        let site = Site::new("write", &operands)?;
        self.require_element::<T>(&site)?;
        require_count(&site, self.shape(), elements.len())?;
        let (storage, bytes) = (self.data.stored(&site)?, bytemuck::cast_slice(elements));
        let fill = |storage: &Storage| upload(&self.device, storage, bytes);
        if self.data.is_exclusive()
            && self.layout.is_whole(storage.sharding.len)
            && !storage.is_lost()
        {
            fill(storage).map_err(|fault| site.failed(fault))?;
            self.doubt = None;
            return Ok(());
        }
        *self = create(&site, Placement::In(self.residency()), self.dtype, self.shape(), fill)?;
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
        let site = Site::new("to_vec", &operands)?;
        self.require_element::<T>(&site)?;
        self.fetch(&site).await
    }

    /// Blocks until the tensor is computed, and gives what [`from_bytes`](Self::from_bytes) takes.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let operands = [self];
        pollster::block_on(self.fetch(&Site::packed("to_bytes", &operands)?))
    }

    /// `T` is the tensor's own type, or `u8`.
    async fn fetch<T: Element>(&self, site: &Site<'_>) -> Result<Vec<T>> {
        self.data.stored(site)?;
        let dense = match self.has_loose_bools() {
            true => self.convert(site.op, DType::Bool)?,
            false => self.contiguous()?,
        };
        self.settle_doubt().await.map_err(|fault| site.failed(fault))?;
        download(&dense, dense.data.stored(site)?).await.map_err(|fault| site.failed(fault))
    }

    pub(crate) fn require_element<T: Element>(&self, site: &Site<'_>) -> Result<()> {
        site.require(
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
    site: &Site<'_>,
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
) -> Result<()> {
    site.require_shape(shape)?;
    site.require_blocks(dtype, &Layout::dense(shape))?;
    let (wanted, given) = (dtype.bytes(shape.iter().product()), bytes.len() as u64);
    site.require(given == wanted, format_args!("that shape takes {wanted} bytes, not {given}"))
}

fn require_count(site: &Site<'_>, shape: &[usize], given: usize) -> Result<()> {
    let wanted = shape.iter().product::<usize>();
    site.require(given == wanted, format_args!("that shape takes {wanted} elements, not {given}"))
}

pub(super) fn create(
    site: &Site<'_>,
    placement: Placement,
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&Storage) -> Result<(), Fault>,
) -> Result<Tensor> {
    let tensor = Tensor::allocate(site, placement, dtype, shape)?;
    if let Some(checkpoint) = &site.device.0.checkpoint {
        let flops = crate::passes::Pace::flops_of_bytes(tensor.bytes());
        checkpoint.admit(flops, true).map_err(|error| site.failed(error))?;
    }
    fill(tensor.data.stored(site)?).map_err(|fault| site.failed(fault))?;
    Ok(tensor)
}

fn upload(device: &Device, storage: &Storage, bytes: &[u8]) -> Result<(), Fault> {
    let shard_bytes = storage.sharding.dtype.bytes(storage.sharding.shard_len) as usize;
    let mut shards = bytes.chunks(shard_bytes).enumerate();
    shards.try_for_each(|(shard, bytes)| write(device, storage.buffer(shard), 0, bytes))
}

/// Asks `fill` for each piece, by its first element. `T` is the storage's own type, or `u8`.
pub(super) fn upload_pieces<T: Element>(
    device: &Device,
    storage: &Storage,
    mut fill: impl FnMut(usize, &mut [T]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let Sharding { len, shard_len, dtype, .. } = storage.sharding;
    // An even number of blocks is whole words.
    let piece_len = 2 * dtype.fitting(PIECE_BYTES / 2);
    let items = |elements| dtype.bytes(elements) as usize / size_of::<T>();
    let mut host = vec![T::zeroed(); items(piece_len.min(len))];
    for (shard, start) in (0..len).step_by(shard_len).enumerate() {
        let end = len.min(start + shard_len);
        for first in (start..end).step_by(piece_len) {
            let piece = &mut host[..items(piece_len.min(end - first))];
            fill(first, piece)?;
            write(
                device,
                storage.buffer(shard),
                dtype.bytes(first - start),
                bytemuck::cast_slice(piece),
            )?;
        }
    }
    Ok(())
}

fn write(device: &Device, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
    device.with_free_memory(|| device.0.backend.write(buffer, offset, bytes))?;
    device.count(|counters| {
        counters.uploads += 1;
        counters.uploaded_bytes += bytes.len() as u64;
    });
    Ok(())
}

async fn download<T: Element>(tensor: &Tensor, storage: &Storage) -> Result<Vec<T>, Fault> {
    let refused = |()| Fault::HostRefused(Bytes(tensor.bytes()));
    let count = usize::try_from(tensor.bytes() / size_of::<T>() as u64).unwrap_or(usize::MAX);
    let mut elements: Vec<T::Stored> = bytemuck::try_zeroed_vec(count).map_err(refused)?;
    read(&tensor.device, storage, &tensor.layout, bytemuck::cast_slice_mut(&mut elements)).await?;
    Ok(T::from_stored(elements))
}

/// Fills `left` with the bytes of a contiguous layout.
pub(super) async fn read(
    device: &Device,
    storage: &Storage,
    layout: &Layout,
    mut left: &mut [u8],
) -> Result<(), Fault> {
    let mut lane = device.0.lanes.lock().pop().unwrap_or_default();
    let mut spans = spans(storage, layout).peekable();
    while spans.peek().is_some() {
        lane.clear();
        while let Some(span) = spans.next_if(|span| lane.has_room(span)) {
            lane.add(span);
        }
        lane.start(device)?;
        lane.ready().await;
        lane.finish(|bytes| {
            if let Some(place) = left.split_off_mut(..bytes.len()) {
                place.copy_from_slice(bytes);
            }
        })?;
    }
    device.0.lanes.lock().push(lane);
    Ok(())
}
